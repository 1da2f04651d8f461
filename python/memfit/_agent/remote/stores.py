"""Holds back writes to fsspec's remote stores (s3://, gs:// and the like).

What the job writes goes to the scratch folder, where it can be opened again by its name. Listings
go on showing the real store.
"""

from __future__ import annotations

import functools
import os
import shutil
from typing import Any
from urllib.parse import quote

from .. import events, settings

# These are local, or pass their writes on to another file system, which is guarded in its turn.
_LOCAL = frozenset(
    ("abstract", "asyncwrapper", "blockcache", "cached", "dir", "file", "filecache", "local",
     "memory", "simplecache", "tar", "zip")
)  # fmt: skip
_IGNORED = (
    "copy", "cp_file", "makedirs", "mkdir", "put", "put_file", "rm", "rm_file", "rmdir",
    "touch",
)  # fmt: skip


def guard_fsspec(spec: Any) -> None:
    factory = type(spec.AbstractFileSystem)
    real = factory.__call__

    # Asynchronous stores bind their methods to each instance, so the instance is what is changed.
    @functools.wraps(real)
    def make(cls: Any, *arguments: Any, **options: Any) -> Any:
        store = real(cls, *arguments, **options)
        protocol = store.protocol if isinstance(store.protocol, str) else store.protocol[0]
        if protocol not in _LOCAL and not isinstance(getattr(store.open, "__self__", 0), _Guard):
            _Guard(store, protocol).install()
        return store

    factory.__call__ = make


class _Guard:
    def __init__(self, store: Any, protocol: str) -> None:
        self._store = store
        self._protocol = protocol
        self._real_open = store.open

    def install(self) -> None:
        store = self._store
        store.open, store.pipe, store.pipe_file = self._open, self._pipe, self._pipe
        for name in _IGNORED:
            setattr(store, name, self._ignore)
        store.mv = self._move
        store.exists = functools.partial(self._is_saved_or, store.exists)
        store.isfile = functools.partial(self._is_saved_or, store.isfile)

    def _kept(self, path: Any) -> str:
        parts = self._store._strip_protocol(path).split("/")
        # The prefix keeps a part such as ".." from leading out of the scratch folder.
        names = ["_" + quote(part, safe="") for part in parts]
        return os.path.join(settings.SCRATCH, "remote", "stores", self._protocol, *names)

    def _to_write(self, path: Any) -> str:
        self._ignore()
        kept = self._kept(path)
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        return kept

    def _ignore(self, *arguments: Any, **options: Any) -> None:
        events.caveat("writes_discarded", f"nothing was changed on {self._protocol}://")

    def _is_saved_or(self, real: Any, path: Any, *arguments: Any, **options: Any) -> Any:
        return os.path.isfile(self._kept(path)) or real(path, *arguments, **options)

    def _open(self, path: Any, mode: str = "rb", *arguments: Any, **options: Any) -> Any:
        if not set(mode).isdisjoint("wax+"):
            return open(self._to_write(path), mode, encoding=options.get("encoding"))
        if os.path.isfile(self._kept(path)):
            return open(self._kept(path), mode, encoding=options.get("encoding"))
        return self._real_open(path, mode, *arguments, **options)

    def _pipe(self, path: Any, value: Any = None, *arguments: Any, **options: Any) -> None:
        for name, data in (path if isinstance(path, dict) else {path: value}).items():
            with open(self._to_write(name), "wb") as file:
                file.write(data)

    def _move(self, path1: Any, path2: Any, *arguments: Any, **options: Any) -> None:
        self._ignore()
        if isinstance(path1, (str, os.PathLike)) and os.path.exists(self._kept(path1)):
            shutil.move(self._kept(path1), self._to_write(path2))
