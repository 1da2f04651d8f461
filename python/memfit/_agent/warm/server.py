"""Answers memfit, and forks. Requests and replies are lines of JSON on standard input, a socket.

`prepare` names a script, and gets `ready`, `renew` (start another server) or `cold` with a reason.
`fork` then starts a trial, and gets the id of the process that keeps it.
"""

from __future__ import annotations

import ast
import contextlib
import ctypes
import importlib
import json
import os
import struct
import sys
from typing import Any

from .. import events, libraries, ranks, settings, steps
from ..protect import overlay
from . import Unsafe, follower, opening, safety
from .script import Script

_PR_SET_CHILD_SUBREAPER = 36


def serve() -> Script:
    """Returns only in a trial."""
    server = _Server()
    while True:
        line = server.requests.readline()
        if not line:
            os._exit(0)
        request = json.loads(line)
        if request["do"] == "prepare":
            server.reply(server.prepare(request))
        elif server.fork(request):
            return Script(request["words"])


class _Server:
    def __init__(self) -> None:
        self.socket = os.dup(0)
        self.requests = os.fdopen(self.socket, "rb", buffering=0)
        _redirect(os.devnull, os.O_RDONLY, 0)
        self.prepared: dict[str, Any] = {}
        self.lessons = follower.Lessons()
        self.wants_to_follow = False
        #: Why later imports can't be made ahead.
        self.objection: str | None = None

    def reply(self, answer: dict[str, Any]) -> None:
        os.write(self.socket, json.dumps(answer).encode() + b"\n")

    def prepare(self, request: dict[str, Any]) -> dict[str, Any]:
        script, before = Script(request["words"]), self.prepared
        try:
            if not before:
                sys.path[: len(script.first_path())] = script.first_path()
                sys.argv[:] = script.arguments()
            statements = opening.statements(script.source())
            now = {**request, "start": [*script.first_path(), *map(ast.dump, statements)]}
            changed = {key for key in before if before[key] != now[key]} - {"words"}
            if not before:
                with safety.importing(set()):
                    opening.run(statements)
            elif "start" in changed or self._is_bound(changed):
                return {"renew": None}
            elif self.objection and "torch" not in sys.modules:
                raise Unsafe(self.objection)
        except Unsafe as reason:
            return {"cold": str(reason)}
        self.wants_to_follow |= not self.objection and bool(changed or not before)
        self.prepared = now
        return {"ready": "for_one" if self.wants_to_follow else "for_several"}

    def _is_bound(self, changed: set[str]) -> bool:
        """Whether what was imported may hold for the last card or variant alone."""
        is_bound_to_card = "card" in changed and safety.has_seen_the_card()
        return is_bound_to_card or ("variant" in changed and self.lessons.has_chosen)

    def fork(self, request: dict[str, Any]) -> bool:
        """Says whether this process is now the trial."""
        log = os.path.join(settings.SCRATCH, "imports") if self.wants_to_follow else None
        self.wants_to_follow = False
        if log:
            os.close(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
        _reap()
        ended, alive = os.pipe()
        keeper = os.fork()
        if keeper == 0:
            os.close(ended)
            reports = os.open(request["reports"], os.O_WRONLY)
            _redirect(request["output"], os.O_WRONLY, 1, 2)
            self.reply({"keeper": os.getpid()})
            self.requests.close()
            _keep(reports)
            os.close(alive)
            _become_trial(request["variables"])
            self.lessons.object_to_other_variables()
            if log:
                follower.write_log(log)
            return True
        os.close(alive)
        if log:
            self._hand_over_to_a_follower(log, ended)
        os.close(ended)
        return False

    def _hand_over_to_a_follower(self, log: str, ended: int) -> None:
        """Imports can't be undone, so a fork makes them, and takes over only if all went well."""
        hearing, saying = os.pipe()
        if os.fork() == 0:
            os.close(hearing)
            try:
                follower.follow(log, ended, self.lessons)
            except BaseException as reason:
                os.write(saying, str(reason).encode(errors="replace") or b"an import failed")
                os._exit(0)
            os.write(saying, b"\0")
            os.close(saying)
            return
        os.close(saying)
        said = os.read(hearing, 4096)
        os.close(hearing)
        if said == b"\0":
            os._exit(0)
        self.objection = said.decode(errors="replace") or "an import ended its process"


def _redirect(path: str, flags: int, *descriptors: int) -> None:
    opened = os.open(path, flags)
    for descriptor in descriptors:
        os.dup2(opened, descriptor)
    os.close(opened)


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _keep(reports: int) -> None:
    """Forks, and returns in the child. The parent adopts orphans, and reports as job/keeper.rs."""
    os.setsid()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    trial = os.fork()
    if trial == 0:
        os.setpgid(0, 0)
        os.close(reports)
        return
    with contextlib.suppress(OSError):
        while True:
            pid, status, _ = os.wait4(-1, 0)
            os.write(reports, struct.pack("3q", pid == trial, status, 0))
    os._exit(0)


def _become_trial(variables: dict[str, str]) -> None:
    with open(settings.EVENTS or os.devnull) as file:
        said_on_import = [line.strip() for line in file if '"event": "hello"' not in line]
    os.environ.update(variables)
    importlib.reload(settings)
    overlay.join_trial()
    ranks.introduce()
    events.append(settings.EVENTS or os.devnull, "\n".join(said_on_import))
    for part in (libraries, steps):
        part.begin()
    # Each cold start would have drawn seeds of its own.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
