"""The files that a paused script has open, of which each trial needs its own."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
from typing import NamedTuple

from . import Unsafe


class OpenFile(NamedTuple):
    descriptor: int
    path: str
    flags: int
    offset: int


def held() -> set[int | bytes]:
    """This process's descriptors, and its mappings of shared memory that it can write."""
    with open("/proc/self/maps", "rb") as maps:
        # tqdm makes one of multiprocessing's locks for its bars.
        shared = [line for line in maps if line.split()[1] == b"rw-s" and b"/sem." not in line]
    return {*shared, *_descriptors()}


def _descriptors() -> set[int]:
    found = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        # One of them was for the listing itself.
        with contextlib.suppress(OSError):
            os.fstat(descriptor)
            found.add(descriptor)
    return found


def opened_since(before: set[int | bytes]) -> list[OpenFile]:
    """Raises `Unsafe` if trials would share memory or a file that has no name."""
    files = []
    for descriptor in held() - before:
        if isinstance(descriptor, bytes):
            raise Unsafe("the script has shared memory")
        status, path = os.fstat(descriptor), os.readlink(f"/proc/self/fd/{descriptor}")
        if stat.S_ISCHR(status.st_mode):
            continue
        if path.startswith(("pipe:", "socket:")):
            # A finished pool leaves these. A trial that uses one fails, and starts from the top.
            files.append(OpenFile(descriptor, os.devnull, os.O_PATH, 0))
            continue
        if not (stat.S_ISREG(status.st_mode) and os.path.exists(path)):
            raise Unsafe(f"the script has {path} open")
        flags, offset = fcntl.fcntl(descriptor, fcntl.F_GETFL), os.lseek(descriptor, 0, os.SEEK_CUR)
        files.append(OpenFile(descriptor, path, flags & (os.O_ACCMODE | os.O_APPEND), offset))
    return files


def reopen(files: list[OpenFile]) -> None:
    """In a trial, which has its own view of the disk."""
    for descriptor, path, flags, offset in files:
        opened = os.open(path, flags)
        if offset:
            os.lseek(opened, offset, os.SEEK_SET)
        os.dup2(opened, descriptor, os.get_inheritable(descriptor))
        os.close(opened)
