"""What runs inside the user's job: pure Python 3.8+, standard library only.

memfit unpacks this package as `_memfit_agent` for each job, so imports here are relative. Nothing
here imports a framework: each part waits for the job to do so (see `imports`).
"""

from __future__ import annotations

import importlib
import os

from . import events, ranks, settings

_started = False


def start() -> None:
    """Install the parts that this job asked for. Each is a module with an `install()`."""
    global _started
    # A memfit inside another's job puts a second sitecustomize on the path.
    if settings.EVENTS is None or _started:
        return
    _started = True
    ranks.introduce()
    os.register_at_fork(after_in_child=ranks.introduce)
    parts: dict[str, bool] = {
        "failures": True,
        "devices": True,
        "steps": True,
        "ranks": True,
        "breakdown": settings.BREAKDOWN is not None,
        "protect": settings.DRY,
        "remote": settings.DRY,
        "trace": settings.TRACE,
        "values": settings.VIRTUAL,
        "libraries": settings.VIRTUAL,
    }
    for name, wanted in parts.items():
        if wanted:
            with events.reporting_faults(name):
                importlib.import_module(f".{name}", __name__).install()
