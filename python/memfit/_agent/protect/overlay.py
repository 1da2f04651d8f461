"""Calls into the preloaded library. Where it isn't loaded, each of these does nothing."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any


def _call(name: str, *arguments: Any) -> int | None:
    import ctypes

    function = getattr(ctypes.CDLL(None), f"memfit_{name}", None)
    return None if function is None else int(function(*arguments))


def join_trial() -> None:
    """Move a warm trial from its server's view to its own."""
    if _call("join_trial") == 0:
        raise OSError("the trial's view of the disk can't be opened")


def is_discarded(path: str | os.PathLike[str]) -> bool:
    """Whether what is written at this path stays in the view."""
    return bool(_call("is_discarded", os.fsencode(path)))


@contextlib.contextmanager
def downloading() -> Iterator[None]:
    """The files that this thread makes inside are kept, unless it ends with an error."""
    is_complete = False
    _call("begin_download")
    try:
        yield
        is_complete = True
    finally:
        _call("end_download", is_complete)
