"""Overrides a script's own settings for experiment trackers, so that no run reaches a server.

memfit switches each tracker off with variables (job/trackers.rs), but an argument wins over those,
and a script can change them. Here the calls that start a run are given arguments that win in turn.

A name that a library lacks is skipped: versions differ, and `wandb` may be only a folder of logs.
"""

from __future__ import annotations

import functools
import inspect
import os
from typing import Any, Callable, Dict

from .. import settings
from . import HeldBack

_Arguments = Dict[str, Any]


def _edit_arguments(owner: Any, name: str, edit: Callable[[_Arguments], None]) -> None:
    """Let `edit` change the arguments of each call, by name. It is shown the defaults too."""
    found = inspect.getattr_static(owner, name, None)
    real = found.__func__ if isinstance(found, classmethod) else found
    if not inspect.isfunction(real):
        return
    signature = inspect.signature(real)

    @functools.wraps(real)
    def call(*arguments: Any, **options: Any) -> Any:
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()
        edit(bound.arguments)
        return real(*bound.args, **bound.kwargs)

    setattr(owner, name, classmethod(call) if isinstance(found, classmethod) else call)


def _force(owner: Any, name: str, **values: Any) -> None:
    """Give each call these arguments. One that the function doesn't take is ignored."""
    _edit_arguments(owner, name, lambda given: given.update(values))


def _skip(owner: Any, name: str, result: Any = None) -> None:
    if hasattr(owner, name):
        setattr(owner, name, lambda *arguments, **options: result)


def _refuse(owner: Any, name: str, call: str) -> None:
    def refuse(given: _Arguments) -> None:
        raise HeldBack(call)

    _edit_arguments(owner, name, refuse)


def guard_wandb(wandb: Any) -> None:
    _force(wandb, "init", mode="disabled")
    _skip(wandb, "login", True)
    # These ignore the mode. An agent would use up the runs of a real sweep.
    _refuse(wandb, "sweep", "wandb.sweep()")
    _refuse(wandb, "agent", "wandb.agent()")


def guard_swanlab(swanlab: Any) -> None:
    _force(swanlab, "init", mode="disabled")
    _skip(swanlab, "login", True)


def guard_neptune(neptune: Any) -> None:
    def debug_unless_reading(given: _Arguments) -> None:
        if given.get("mode") != "read-only":
            # Debug mode has no run to resume, so it starts a new one.
            given.update(mode="debug", with_id=None)

    for name in ("Run", "Project", "Model", "ModelVersion"):
        _edit_arguments(getattr(neptune, name, None), "__init__", debug_unless_reading)


def guard_clearml(clearml: Any) -> None:
    task = getattr(clearml, "Task", None)
    if hasattr(task, "set_offline"):
        _force(task, "set_offline", offline_mode=True)
        clearml.Task.set_offline(True)
        _force(task, "init", output_uri=False, continue_last_task=False)
        # These would copy the weights, and some of their uses fail offline.
        _skip(task, "update_output_model")
        _skip(clearml.OutputModel, "update_weights")
        _skip(clearml.OutputModel, "update_weights_package")


def guard_comet(comet: Any) -> None:
    _force(getattr(comet, "Experiment", None), "__init__", disabled=True)
    _force(comet, "start", online=False)
    _skip(comet, "login")
    _refuse(getattr(comet, "Optimizer", None), "__init__", "comet_ml.Optimizer()")


def guard_trackio(trackio: Any) -> None:
    def stay_local(given: _Arguments) -> None:
        for name in ("space_id", "server_url", "dataset_id", "bucket_id", "webhook_url"):
            given[name] = None
            os.environ.pop(f"TRACKIO_{name.upper()}", None)

    _edit_arguments(trackio, "init", stay_local)
    _edit_arguments(trackio, "alert", stay_local)
    _skip(trackio, "sync")
    _skip(trackio, "freeze")


def _mlflow_store(*arguments: Any, **options: Any) -> str:
    return os.path.join(settings.SCRATCH, "mlruns")


def guard_mlflow_tracking(module: Any) -> None:
    """Every client finds its store through these, whatever URI it was given."""
    module.get_tracking_uri = module._resolve_tracking_uri = _mlflow_store
    # It also sets the variable that the script's children read.
    _edit_arguments(module, "set_tracking_uri", lambda given: given.update(uri=_mlflow_store()))


def guard_mlflow_registry(module: Any) -> None:
    module._resolve_registry_uri = _mlflow_store


def guard_mlflow_artifacts(module: Any) -> None:
    _force(module.FileStore, "create_experiment", artifact_location=None)


def guard_mlflow_ids(fluent: Any) -> None:
    """The ID of a run or experiment on the user's server is replaced by a new or default one."""

    def is_missing(kind: str, identifier: Any) -> bool:
        if not identifier:
            return False
        try:
            getattr(fluent.MlflowClient(), f"get_{kind}")(str(identifier))
        except fluent.MlflowException:
            return True
        return False

    def start_run(given: _Arguments) -> None:
        for kind in ("run", "experiment"):
            variable = f"MLFLOW_{kind.upper()}_ID"
            if is_missing(kind, os.environ.get(variable)):
                del os.environ[variable]
            for name in (f"{kind}_id", f"parent_{kind}_id"):
                if is_missing(kind, given.get(name)):
                    given[name] = None

    def set_experiment(given: _Arguments) -> None:
        if is_missing("experiment", given.get("experiment_id")):
            given.update(experiment_name=str(given["experiment_id"]), experiment_id=None)

    _edit_arguments(fluent, "start_run", start_run)
    _edit_arguments(fluent, "set_experiment", set_experiment)
