"""Runs a script up to where it first needs its size, so that trials share what comes before.

It is paused when it reads the size from its arguments, from what argparse made of them, or from
MEMFIT_BATCH, and also before it makes a model, a batch or a CUDA context. Each trial is a fork from
there, with its own size. Until then those places hold no number, so a read that we miss fails.
"""

from __future__ import annotations

import argparse
import os
import random
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any, Callable

from .. import values
from ..patch import Original, Patch
from ..steps import batches
from . import safety

_LOSS = "Each trial prepares its data again, which is slower."
_PARSING = Patch("argparse", uses=["ArgumentParser"], critical=True, loss=_LOSS)
_TORCH = Patch("torch", critical=True, loss=_LOSS)
_VARIABLES = Patch("os", critical=True, loss=_LOSS)

_VARIABLE = "MEMFIT_BATCH"
_UNKNOWN = "<size unknown>"

#: The number that only argparse gets for the size.
_stand_in = ""
#: Returns only in a trial, with that trial's words. None once it has been called.
_serve: Callable[[], list[str]] | None = None
_pid = 0
_words: list[str] = []
#: What argparse has made of the stand-in, and is held back: a namespace, a name and a value.
_held: list[tuple[argparse.Namespace, str, Any]] = []


def arm(words: list[str], stand_in: str, serve: Callable[[], list[str]]) -> list[str]:
    """Have the script call `serve` at its pause. Gives the words to run it with."""
    global _stand_in, _serve, _pid
    _stand_in, _serve, _pid = stand_in, serve, os.getpid()
    for name in {"argv", "orig_argv"} & vars(sys).keys():
        vars(sys)[name] = _Arguments(vars(sys)[name])
    os.environ[_VARIABLE] = _UNKNOWN
    safety.keep_cuda_forkable()
    for one in (_PARSING, _TORCH, _VARIABLES):
        one.install()
    values.before_first_use.append(_pause)
    batches.listeners.insert(0, lambda *_: _pause())
    _words[:] = words
    return [word.replace(stand_in, _UNKNOWN) for word in words]


def _pause() -> None:
    global _serve
    serve, _serve = _serve, None
    if serve is None:
        return
    if os.getpid() != _pid or threading.current_thread() is not threading.main_thread():
        os.kill(_pid, 9)  # Only the script's own thread can be forked.
        os._exit(1)
    # Python gives a fork new random numbers, whatever the script's seed.
    state = random.getstate()
    words = serve()
    random.setstate(state)
    if os.environ.get(_VARIABLE) == _UNKNOWN:
        del os.environ[_VARIABLE]
    for old, new in zip(_words, words):
        size = re.fullmatch(re.escape(old).replace(_stand_in, r"(\d+)"), new)
        if _stand_in in old and size:
            return _fill_in(size[1])


def _fill_in(size: str) -> None:
    for words in (sys.argv, getattr(sys, "orig_argv", [])):
        words[:] = [word.replace(_UNKNOWN, size) for word in words]
    for namespace, name, value in _held:
        namespace.__class__ = argparse.Namespace
        vars(namespace)[name] = type(value)(str(value).replace(_stand_in, size))


class _Arguments(list):  # type: ignore[type-arg]
    """A `sys.argv` that pauses the script when it would give the size."""

    def __getitem__(self, index: Any) -> Any:
        if _serve and _UNKNOWN in str(super().__getitem__(index)):
            _pause()
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        if any(_UNKNOWN in str(word) for word in super().__iter__()):
            _pause()
        return super().__iter__()


def _is_held(namespace: argparse.Namespace, name: str) -> bool:
    return any(one is namespace and held == name for one, held, _ in _held)


class _Namespace(argparse.Namespace):
    """It pauses the script at a read of what is held back, or of all that it has."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("__dict__", "__reduce_ex__") or _is_held(self, name):
            _pause()
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_held(self, name):
            _pause()
        object.__setattr__(self, name, value)


def _only_stores(parser: argparse.ArgumentParser, name: str) -> bool:
    """Whether parsing did no more with this option's text than to convert it, and keep it."""
    actions = [one for one in getattr(parser, "_actions", ()) if one.dest == name]
    is_plain = [type(one).__name__ == "_StoreAction" for one in actions]
    return any(is_plain) and all(is_plain) and all(one.type in (None, int, str) for one in actions)


@_PARSING.wrap("ArgumentParser.parse_known_args(args, namespace)")
def _parse(original: Original, parser: Any, args: Any = None, namespace: Any = None) -> Any:
    if _serve is None or args is not None or namespace is not None:
        return original(parser, args, namespace)
    words = [one.replace(_UNKNOWN, _stand_in) for one in list.__getitem__(sys.argv, slice(1, None))]
    # Choices would reject the stand-in, and the script's own converters could keep it.
    if any(one.choices and one.type is int for one in getattr(parser, "_actions", ())):
        return original(parser, args, namespace)
    parsed, rest = original(parser, words, None)
    found = {name: one for name, one in vars(parsed).items() if _stand_in in str(one)}
    is_plain = all(
        type(one) in (int, str) and _only_stores(parser, name) for name, one in found.items()
    )
    is_left_over = any(_stand_in in word for word in rest)
    if is_left_over or not is_plain or len(found) != sum(_stand_in in word for word in words):
        os._exit(1)  # The script has had the stand-in, so its trials start from the top.
    _held.extend((parsed, name, one) for name, one in found.items())
    if found:
        vars(parsed).update(dict.fromkeys(found, _UNKNOWN))
        parsed.__class__ = _Namespace
    return parsed, rest


class _Listed(str):
    """The variable's name, as one gets it by going through them all."""


@_VARIABLES.wrap("environ.__class__.__iter__")
def _list_variables(original: Original, variables: Any) -> Iterator[Any]:
    return (_Listed(name) if _serve and name == _VARIABLE else name for name in original(variables))


@_VARIABLES.wrap("environ.__class__.__getitem__")
def _read_variable(original: Original, variables: Any, name: Any) -> Any:
    # Libraries go through all the variables as they load, and may as well get no size.
    if name == _VARIABLE and type(name) is not _Listed:
        _pause()
    return original(variables, name)


@_TORCH.wrap("cuda._lazy_init")
@_TORCH.wrap("utils.data.DataLoader.__iter__")
def _pause_first(original: Original, *args: Any, **kwargs: Any) -> Any:
    _pause()
    return original(*args, **kwargs)
