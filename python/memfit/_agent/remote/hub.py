"""Lets the job carry on as if its changes to the Hugging Face Hub had been made.

The Hub's safety doesn't depend on the names here: `hub_requests` checks every request.
"""

from __future__ import annotations

import functools
import inspect
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any
from urllib.parse import quote

from .. import settings
from . import HeldBack
from .hub_requests import mention

#: Methods named like this aren't run at all, so they need no connection, token or repository. Any
#: other method runs until it sends a request that would change something.
_CHANGES = (
    "accept_", "add_", "assign_", "batch_", "cancel_", "change_", "comment_", "copy_", "create_",
    "delete_", "disable_", "duplicate_", "edit_", "enable_", "grant_", "hide_", "like", "merge_",
    "move_", "pause_", "permanently_", "preupload_", "reject_", "rename_", "request_", "rerun_",
    "restart_", "resume_", "run_job", "run_uv_job", "scale_", "set_", "super_squash", "suspend_",
    "sync_", "trigger_", "unassign_", "unlike", "update_", "upload_",
)  # fmt: skip
_COMMITS = (
    "create_commit", "delete_file", "delete_files", "delete_folder", "upload_file", "upload_folder",
)  # fmt: skip
#: The owner of a new repository, since asking for the user's name needs a connection and a token.
_NAME = "memfit-trial"
_COMMIT = "0" * 40


class _Placeholder(str):
    """The result of a change that wasn't made, such as a job. It is each of its own attributes."""

    #: So that a loop which waits for a job ends.
    stage = "COMPLETED"

    def __getattr__(self, name: str) -> _Placeholder:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: Any, **options: Any) -> _Placeholder:
        return self

    def __iter__(self) -> Iterator[str]:
        return iter(())


def guard_api(module: Any) -> None:
    for name, real in list(vars(module.HfApi).items()):
        if inspect.isfunction(real) and not name.startswith("_") and name != "run_as_future":
            setattr(module.HfApi, name, _guarded(module, name, real))
            # The module's functions are methods that it has already bound to one instance.
            if inspect.ismethod(getattr(module, name, None)):
                setattr(module, name, getattr(getattr(module, name).__self__, name))


def _guarded(module: Any, name: str, real: Any) -> Any:
    @functools.wraps(real)
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        given: dict[str, Any] = {}
        is_change = name.startswith(_CHANGES)
        if is_change:
            given = inspect.signature(real).bind_partial(self, *arguments, **options).arguments
        if name == "sync_bucket":
            # It downloads too. A saved plan's uploads go through `batch_bucket_files`.
            is_change = str(given.get("dest")).startswith("hf://")
        # The Hub knows nothing of a job that wasn't started, so it isn't asked about one.
        values = (*arguments, *options.values())
        if not is_change and not any(isinstance(value, _Placeholder) for value in values):
            try:
                return real(self, *arguments, **options)
            except HeldBack:
                return _Placeholder(_NAME)
        mention()
        result = _result(module, name, self.endpoint, given)
        if not given.get("run_as_future"):
            return result
        future: Future[Any] = Future()
        future.set_result(result)
        return future

    return method


def _result(module: Any, name: str, endpoint: str, given: dict[str, Any]) -> Any:
    if name != "create_repo" and name not in _COMMITS:
        return _Placeholder(_NAME)
    repository, kind = given["repo_id"], given.get("repo_type")
    owner = "" if "/" in repository else f"{_NAME}/"
    section = "" if kind in (None, "model") else f"{kind}s/"
    url = f"{endpoint}/{section}{owner}{repository}"
    if name == "create_repo":
        for created in (repository, f"{owner}{repository}"):
            os.makedirs(_marker(created), exist_ok=True)
        return module.RepoUrl(url, endpoint=endpoint)
    takes_endpoint = "_endpoint" in module.CommitInfo.__dataclass_fields__
    return module.CommitInfo(
        commit_url=f"{url}/commit/{_COMMIT}",
        commit_message=given.get("commit_message") or "",
        commit_description="",
        oid=_COMMIT,
        **({"_endpoint": endpoint} if takes_endpoint else {}),
    )


def _marker(repository: object) -> str:
    """A path that exists once any of the job's processes believes that it made the repository."""
    return os.path.join(settings.SCRATCH, "remote", "hub", "_" + quote(str(repository), safe=""))


def guard_cards(module: Any) -> None:
    """A push first asks for the new repository's card, and expects only the card to be missing."""
    real = module.RepoCard.load.__func__

    @functools.wraps(real)
    def load(cls: Any, repo_id_or_path: Any, *arguments: Any, **options: Any) -> Any:
        if os.path.exists(_marker(repo_id_or_path)):
            missing = sys.modules["huggingface_hub.utils"].EntryNotFoundError
            raise missing(f"{repo_id_or_path} has no README.md")
        return real(cls, repo_id_or_path, *arguments, **options)

    module.RepoCard.load = classmethod(load)
    module.RepoCard.validate = _do_nothing  # It posts the card to the Hub.


def _do_nothing(*arguments: Any, **options: Any) -> None:
    mention()


def guard_git(module: Any) -> None:
    """Before its version 1, the library could also push commits and tags with git."""
    module.Repository.git_push = _do_nothing
    real = module.run_subprocess

    @functools.wraps(real)
    def run(command: Any, *arguments: Any, **options: Any) -> Any:
        words = command.split() if isinstance(command, str) else list(command)
        if words[:2] != ["git", "push"]:
            return real(command, *arguments, **options)
        mention()
        return subprocess.CompletedProcess(command, 0, "", "")

    module.run_subprocess = run


def guard_datasets(module: Any) -> None:
    """Pushing a data set reads the new repository back, which would fail."""
    for name in ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict"):
        if hasattr(getattr(module, name, None), "push_to_hub"):
            getattr(module, name).push_to_hub = _do_nothing
