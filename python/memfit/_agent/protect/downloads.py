"""Marks what the usual download functions write, so that a search fetches it only once.

A download by any other means is discarded like any file, which costs only time.
"""

from __future__ import annotations

import functools
from typing import Any

from ..imports import when_imported
from . import overlay

_FUNCTIONS = {
    "datasets.utils.file_utils": ["get_from_cache"],
    "gdown.download": ["download"],
    "huggingface_hub._snapshot_download": ["snapshot_download"],
    "huggingface_hub.file_download": [
        "hf_hub_download",
        # It notes the commit that `main` stood for, which an offline run needs.
        "_cache_commit_hash_for_specific_revision",
    ],
    "kagglehub": ["competition_download", "dataset_download", "model_download"],
    "nltk.downloader": ["download"],
    "pooch.core": ["stream_download"],
    "tiktoken.load": ["read_file_cached"],
    "torch.hub": ["_get_cache_or_reload", "download_url_to_file"],
    "torchvision.datasets.utils": ["download_and_extract_archive", "download_url"],
    "urllib.request": ["urlretrieve"],
}


def install() -> None:
    for module in _FUNCTIONS:
        when_imported(module, _patch)


def _patch(module: Any) -> None:
    for name in _FUNCTIONS[module.__name__]:
        if hasattr(module, name):
            setattr(module, name, _marking(getattr(module, name)))


def _marking(real: Any) -> Any:
    @functools.wraps(real)
    def download(*arguments: Any, **options: Any) -> Any:
        with overlay.downloading():
            return real(*arguments, **options)

    return download
