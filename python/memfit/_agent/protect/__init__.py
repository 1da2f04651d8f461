"""Makes a dry job cost the user nothing, though it may be killed at any instant.

Python's file functions are given a copy-on-write view of the disk. A change that could harm, or
that belongs to a checkpoint, goes to the scratch folder, where the whole job sees it and nobody
else does. docs/protection.md has the rules as users see them.

    journal   what the job's processes know in common
    view      where a path really is
    rules     which names belong to checkpoints; `callers` judges who is asking
    shadow    moving a path from the real disk to the scratch folder
    changes   writing, removing and renaming
    calls     the replacements for `open` and for `os`; `folders` has those that list
    native    libraries that reach files without those functions
    indirect  weights that are turned into bytes first, and written later
    commands  `rm`, `mv` and the like when the job runs them; `tools` has their stand-ins
    hollow    saving weights that exist only on the virtual GPU
"""

from __future__ import annotations

import importlib
from typing import Any

from .. import imports, settings
from . import calls, commands, journal

# Loaded only when needed: the agent has no cached bytecode, so each module costs start-up time.
_GUARDS = {
    "h5py": "native.guard_h5py",
    "numpy": "native.guard_numpy",
    "pickle": "native.guard_pickle",
    "safetensors": "native.guard_safetensors",
    "safetensors.torch": "native.guard_safetensors_bytes",
    "sentencepiece": "native.guard_sentencepiece",
    "subprocess": "commands.guard_subprocess",
    "tokenizers": "native.guard_tokenizers",
    "torch": "native.guard_torch",
    "torch.serialization": "native.guard_torch_save",
}
_VIRTUAL_GUARDS = {
    "safetensors.torch": "hollow.guard_safetensors",
    "torch.distributed.checkpoint.filesystem": "hollow.guard_distributed_checkpoints",
    "torch.serialization": "hollow.guard_torch_archives",
}


def begin() -> None:
    """Take up the scratch folder in the settings. A warm trial calls this again, once forked."""
    journal.begin()
    commands.begin()


def install() -> None:
    begin()
    calls.install()
    for guards in (_GUARDS, _VIRTUAL_GUARDS if settings.VIRTUAL else {}):
        for library, guard in guards.items():
            _await(library, *guard.split("."))


def _await(library: str, part: str, function: str) -> None:
    def guard(module: Any) -> None:
        getattr(importlib.import_module(f".{part}", __name__), function)(module)

    imports.when_imported(library, guard)
