"""Makes the file calls in a list, and prints what each gave. Usage: file_calls.py LIST"""

import os
import shutil
import sys
import zlib
from pathlib import Path

TOP = os.getcwd()


def put(mode):
    def write(path, text):
        with open(path, mode) as file:
            file.write(text)

    return write


def look(name, _):
    for folder, folders, files in os.walk(os.path.join(TOP, name)):
        folders.sort()
        assert sorted(os.listdir(folder)) == sorted(folders + files)
        for path in sorted(Path(folder, name) for name in folders + files):
            link = os.readlink(path) if path.is_symlink() else None
            is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
            content = zlib.crc32(path.read_bytes()) if is_readable else os.path.isdir(path)
            print(path.relative_to(TOP), oct(path.lstat().st_mode), link, content)


def enter(path, _):
    os.chdir(path)
    print(os.getcwd()[len(TOP) :])


def chmod_by_descriptor(path, mode):
    descriptor = os.open(path, os.O_RDONLY)
    os.chmod(descriptor, int(mode, 8))
    os.close(descriptor)


CALLS = {
    "start": lambda name, _: os.chdir(os.path.join(TOP, name)),
    "look": look,
    "write": put("w"),
    "append": put("a"),
    "update": put("r+"),
    "create": put("x"),
    "truncate": lambda path, _: os.truncate(path, 3),
    "mkdir": lambda path, _: os.mkdir(path),
    "rmdir": lambda path, _: os.rmdir(path),
    "unlink": lambda path, _: os.unlink(path),
    "rename": os.replace,
    "copy": shutil.copy2,
    "link": lambda old, new: os.link(old, new, follow_symlinks=False),
    "symlink": os.symlink,
    "chmod": chmod_by_descriptor,
    "enter": enter,
    "resolve": lambda path, _: print(os.path.realpath(path)[len(TOP) :]),
    "remove_all": lambda path, _: shutil.rmtree(path, ignore_errors=True),
    "glob": lambda path, _: print(sorted(os.listdir(path))),
}

for line in Path(sys.argv[1]).read_text().splitlines():
    call, first, second = line.split()
    print(line)
    try:
        CALLS[call](first, second)
    except OSError as error:
        print("error", error.errno)
