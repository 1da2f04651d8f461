"""The parts of a dry run's view of the disk that need the interpreter. The view itself is Rust.

downloads          tells the view which files are downloads, which are kept
save_without_data  saves weights that exist only on the virtual GPU
overlay            calls into the preloaded library
"""

from __future__ import annotations

from .. import imports, settings
from . import downloads

_VIRTUAL_PATCHES = {
    "safetensors.torch": "save_without_data.patch_safetensors",
    "shutil": "save_without_data.patch_copying",
    "torch.distributed.checkpoint.filesystem": "save_without_data.patch_distributed_checkpoints",
    "torch.serialization": "save_without_data.patch_torch_archives",
}


def install() -> None:
    downloads.install()
    if settings.VIRTUAL:
        imports.load_when_imported(__name__, _VIRTUAL_PATCHES)
