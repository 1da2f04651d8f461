"""Answers memfit, and forks. Requests and replies are lines of JSON on standard input, a socket.

`prepare` names a script, and gets `ready`, `renew` (start another server) or `cold` with a reason.
`fork` then starts a trial, and gets the id of its keeper: the parent that reports how it ends.
With `pause_at`, the server runs the script too, and answers from inside it: see `head_start`.
"""

from __future__ import annotations

import ast
import contextlib
import gc
import importlib
import json
import os
import struct
import sys
import time
from collections.abc import Iterator
from typing import Any

from .. import events, faults, native, ranks, settings, steps, user_code
from ..libraries import compile_caches
from ..protect import overlay
from . import Unsafe, first_imports, later_imports, open_files, safety
from .script import Script

_PR_SET_CHILD_SUBREAPER = 36
#: A shorter head start isn't worth the trial that checks it.
_LEAST_SECONDS_SHARED = 2.0


def serve() -> Script:
    """Returns in a trial, or to run a script that is to be paused."""
    return _Server().serve()


class _Server:
    def __init__(self) -> None:
        self.socket = os.dup(0)
        self.requests = os.fdopen(self.socket, "rb", buffering=0)
        _redirect(os.devnull, os.O_RDONLY, 0)
        self.prepared: dict[str, Any] = {}
        self.dependencies = later_imports.Dependencies()
        self.wants_log = False
        #: Why later imports can't be made ahead.
        self.why_not_ahead: str | None = None
        #: The files that the script has open, once it is paused.
        self.paused_with: list[open_files.OpenFile] | None = None

    def serve(self) -> Script:
        while True:
            line = self.requests.readline()
            if not line:
                os._exit(0)
            request = json.loads(line)
            if request["do"] != "prepare":
                if self.fork(request):
                    return Script(request["words"])
                continue
            answer = self.prepare(request)
            if "ready" in answer and request["pause_at"] and self.paused_with is None:
                return self._to_be_paused(request, answer)
            self.reply(answer)

    def _to_be_paused(self, request: dict[str, Any], answer: dict[str, Any]) -> Script:
        from . import head_start

        before, started = open_files.held(), time.monotonic()

        def pause() -> list[str]:
            try:
                if time.monotonic() - started < _LEAST_SECONDS_SHARED:
                    raise Unsafe(f"{user_code.users_line()} comes first, and may need the size")
                # Otherwise a later collection could close a file that is listed as open.
                gc.collect()
                safety.check_pause()
                self.paused_with = open_files.opened_since(before)
            except Unsafe as reason:
                self.reply({"cold": str(reason)})
                os._exit(0)
            self.reply(answer)
            return self.serve().words

        return Script(head_start.arm(request["words"], request["pause_at"], pause))

    def reply(self, answer: dict[str, Any]) -> None:
        os.write(self.socket, json.dumps(answer).encode() + b"\n")

    def prepare(self, request: dict[str, Any]) -> dict[str, Any]:
        script, before = Script(request["words"]), self.prepared
        try:
            if not before:
                sys.path[: len(script.first_path())] = script.first_path()
                sys.argv[:] = script.arguments()
            statements = first_imports.statements(script.source())
            now = {**request, "start": [*script.first_path(), *map(ast.dump, statements)]}
            changed = {key for key in before if before[key] != now[key]} - {"words"}
            if not before:
                with safety.importing(set()), _collecting_once():
                    first_imports.run(statements)
            elif "start" in changed or self._is_stale(changed):
                return {"renew": None}
            elif self.why_not_ahead and "torch" not in sys.modules:
                raise Unsafe(self.why_not_ahead)
        except Unsafe as reason:
            return {"cold": str(reason)}
        except Exception as error:
            fault = faults.Fault.of(error, "Trials start cold, which is slower.")
            fault.send()
            return {"cold": f"memfit's own code failed with {fault.message}"}
        self.wants_log |= not self.why_not_ahead and bool(changed or not before)
        self.prepared = now
        return {"ready": "for_one" if self.wants_log else "for_several"}

    def _is_stale(self, changed: set[str]) -> bool:
        """Whether what was imported may be right only for the previous card or variant."""
        depends_on_card = "card" in changed and safety.has_seen_the_card()
        has_run_code = self.dependencies.script_imports_late or self.paused_with is not None
        return depends_on_card or ("variant" in changed and has_run_code)

    def fork(self, request: dict[str, Any]) -> bool:
        """Returns True in the trial, and False in the server."""
        log = os.path.join(settings.SCRATCH, "imports") if self.wants_log else None
        self.wants_log = False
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
            _fork_from_keeper(reports)
            os.close(alive)
            with faults.guard("A warm trial couldn't start.", fatal=True):
                _become_trial(request["variables"])
                if self.paused_with is None:
                    _draw_seeds()
                else:
                    open_files.reopen(self.paused_with)
                self.dependencies.watch_for_changes()
                if log:
                    later_imports.write_log(log)
            return True
        os.close(alive)
        if log:
            self._import_ahead_in_a_fork(log, ended)
        os.close(ended)
        return False

    def _import_ahead_in_a_fork(self, log: str, ended: int) -> None:
        """Imports can't be undone, so a fork makes them, and takes over only if all went well."""
        reader, writer = os.pipe()
        if os.fork() == 0:
            os.close(reader)
            try:
                later_imports.follow(log, ended, self.dependencies)
            except BaseException as reason:
                os.write(writer, str(reason).encode(errors="replace") or b"an import failed")
                os._exit(0)
            os.write(writer, b"\0")
            os.close(writer)
            return
        os.close(writer)
        answer = os.read(reader, 4096)
        os.close(reader)
        if answer == b"\0":
            os._exit(0)
        self.why_not_ahead = answer.decode(errors="replace") or "an import ended its process"


@contextlib.contextmanager
def _collecting_once() -> Iterator[None]:
    """Imports make little garbage, and looking for it takes a tenth of their time."""
    thresholds, never = gc.get_threshold(), (0, 1, 1)
    gc.set_threshold(*never)
    yield
    gc.collect()
    if gc.get_threshold() == never:
        gc.set_threshold(*thresholds)


def _redirect(path: str, flags: int, *descriptors: int) -> None:
    opened = os.open(path, flags)
    for descriptor in descriptors:
        os.dup2(opened, descriptor)
    os.close(opened)


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _fork_from_keeper(reports: int) -> None:
    """Forks, and returns in the child. The parent adopts orphans, and reports as job/keeper.rs."""
    os.setsid()
    native.function("prctl")(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    trial = os.fork()
    if trial == 0:
        os.setpgid(0, 0)
        os.close(reports)
        return
    with contextlib.suppress(OSError):
        while True:
            pid, status, _ = os.wait4(-1, 0)
            os.write(reports, struct.pack("3q", pid == trial, status, 0))
    os.close(reports)  # Exiting would close it only after freeing the whole heap.
    os._exit(0)


def _become_trial(variables: dict[str, str]) -> None:
    with open(settings.EVENTS or os.devnull, encoding="utf-8") as file:
        sent_on_import = [line.strip() for line in file if '"event": "hello"' not in line]
    os.environ.update(variables)
    importlib.reload(settings)
    overlay.join_trial()
    ranks.say_hello()
    events.append(settings.EVENTS or os.devnull, "\n".join(sent_on_import))
    compile_caches.redirect()
    steps.begin()


def _draw_seeds() -> None:
    """As each cold start would have."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
