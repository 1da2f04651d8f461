"""Keeps a dry run from changing anything on a server. docs/remote.md has the rules for users.

hub           the Hugging Face Hub's calls, which report success without doing anything
hub_requests  the check on each request beneath those calls
stores        fsspec's remote stores
trackers      experiment trackers' settings inside a script
"""

from __future__ import annotations

from .. import imports

_GUARDS = {
    "clearml": "trackers.guard_clearml",
    "comet_ml": "trackers.guard_comet",
    "datasets.dataset_dict": "hub.guard_datasets",
    "fsspec.spec": "stores.guard_fsspec",
    "hf_xet": "hub_requests.guard_xet",
    "huggingface_hub.hf_api": "hub.guard_api",
    "huggingface_hub.repocard": "hub.guard_cards",
    "huggingface_hub.repository": "hub.guard_git",
    "huggingface_hub.utils._http": "hub_requests.guard_sessions",
    "mlflow.store.tracking.file_store": "trackers.guard_mlflow_artifacts",
    "mlflow.tracking._model_registry.utils": "trackers.guard_mlflow_registry",
    "mlflow.tracking._tracking_service.utils": "trackers.guard_mlflow_tracking",
    "mlflow.tracking.fluent": "trackers.guard_mlflow_ids",
    "neptune": "trackers.guard_neptune",
    "swanlab": "trackers.guard_swanlab",
    "trackio": "trackers.guard_trackio",
    "wandb": "trackers.guard_wandb",
}


class HeldBack(RuntimeError):
    """Raised in place of a call that could change a server, when no answer can be made up."""

    def __str__(self) -> str:
        return (
            f"memfit held back {self.args[0]}, since a dry run must not change a server or be "
            "billed. Skip this call when the variable MEMFIT_TRIAL is set."
        )


def install() -> None:
    imports.load_when_imported(__name__, _GUARDS)
