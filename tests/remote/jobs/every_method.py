"""Calls each public method of HfApi, and writes what came of it. Usage: every_method.py MODE FILE

MODE is "real", "dry" or "unwrapped", which calls the methods beneath memfit's wrappers.
Before each call it requests /calling/NAME, so that the server's record shows who sent what.
"""

import inspect
import itertools
import json
import os
import sys
import urllib.request
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import HfApi, constants

ENDPOINT = os.environ["HF_ENDPOINT"]
# No variable sets these.
constants.INFERENCE_ENDPOINTS_ENDPOINT = hub.hf_api.INFERENCE_ENDPOINTS_ENDPOINT = f"{ENDPOINT}/v2"
constants.INFERENCE_CATALOG_ENDPOINT = f"{ENDPOINT}/api/catalog"
constants.DATASETS_SERVER_ENDPOINT = ENDPOINT
if hub.__version__.startswith("0."):
    import requests

    class ToLoopback(requests.adapters.HTTPAdapter):
        """Some of this version's methods have the Hub's address written into them."""

        def send(self, request, **options):
            request.url = ENDPOINT + request.path_url
            return super().send(request, **{**options, "proxies": {}})

    session = requests.Session()
    session.mount("https://", ToLoopback())
    hub.configure_http_backend(lambda: session)

Path("folder").mkdir(exist_ok=True)
Path("folder/a.txt").write_text("a")
BY_NAME = {
    "command": ["true"], "discussion_num": 1, "files": [("a.txt", "b.txt")],
    "folder_path": "folder", "labels": {"a": "b"}, "paths": ["a.txt"], "sleep_time": 1,
    "path_or_fileobj": b"a", "repo_type": "model", "new_status": "closed", "item_type": "model",
    "url": f"{ENDPOINT}/me/it/resolve/main/a.txt", "script": "folder/a.txt", "mount_path": "/data",
    "operations": [hub.CommitOperationDelete("a.txt")], "delete_patterns": ["a.txt"],
    "additions": [hub.CommitOperationAdd("a.txt", b"a")], "watched": [], "lfs_files": [],
    "source": "folder", "volumes": [],
}  # fmt: skip
BY_METHOD = {
    "batch_bucket_files": {"delete": ["a.txt"]},
    "create_webhook": {"url": ENDPOINT},
    "run_as_future": {"fn": int},
    "sync_bucket": {"source": "folder", "dest": "hf://buckets/me/it"},
    "wait_for_job": {"timeout": 0},
    "wait_for_space": {"timeout": 0},
}


def arguments_for(name):
    found = {}
    for parameter in list(inspect.signature(getattr(HfApi, name)).parameters.values())[1:]:
        is_rest = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not is_rest:
            usual = "me/it" if parameter.name.endswith(("_id", "_slug")) else "it"
            found[parameter.name] = BY_NAME.get(parameter.name, usual)
    return {**found, **BY_METHOD.get(name, {})}


names = [name for name, it in vars(HfApi).items() if inspect.isfunction(it) and name[0] != "_"]
if sys.argv[1] == "unwrapped":
    for name in set(names) - {"run_as_future"}:
        setattr(HfApi, name, getattr(HfApi, name).__wrapped__)
if sys.argv[1] != "dry":
    # Its threads would retry for ever.
    names = [name for name in names if name != "upload_large_folder"]

errors = {}
for name in names:
    urllib.request.urlopen(f"{ENDPOINT}/calling/{name}").close()
    errors[name] = None
    try:
        result = getattr(HfApi(token="hf_test"), name)(**arguments_for(name))
        if inspect.isgenerator(result):
            list(itertools.islice(result, 1))
    except Exception as error:
        errors[name] = f"{type(error).__name__}: {str(error)[:200]}"
Path(sys.argv[2]).write_text(json.dumps(errors))
