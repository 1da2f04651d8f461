"""Unmodified Transformers, Diffusers and timm, with weights that are left out."""

import os
import subprocess
from pathlib import Path

import pytest

from support import MIB, PYTHON, python_in
from weights import checkpoints

JOBS = Path(__file__).parent / "jobs"
SMALL_LLAMA = {
    **checkpoints.LLAMA_70B,
    "hidden_size": 1024,
    "intermediate_size": 2048,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "vocab_size": 2048,
}
LOADING = """
    import torch, transformers
    for name in {}:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, device_map="cuda")
        model(torch.ones(1, 8, dtype=torch.long, device="cuda"))
        print(type(model.model.layers[1].mlp.up_proj).__name__, torch.cuda.memory_allocated())
"""


def test_transformers_loads_sharded_and_quantized_checkpoints(user):
    user.hub.add("org/plain", checkpoints.llama(SMALL_LLAMA, 8 * MIB))
    user.hub.add("org/nf4", checkpoints.llama_in_4_bits(SMALL_LLAMA, 8 * MIB))
    result = user.virtual(LOADING.format(["org/plain", "org/nf4"]))
    assert result.out.split()[::2] == ["Linear", "Linear4bit"]
    assert "org/nf4" in result.caveats()["weights_left_out"] and user.hub.sent < MIB


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    saved = tmp_path_factory.mktemp("pipeline")
    subprocess.run([python_in("torch-2-5"), JOBS / "save_pipeline.py", saved], check=True)
    return {str(path.relative_to(saved)): path.read_bytes() for path in saved.rglob("*.*")}


@pytest.mark.full
@pytest.mark.parametrize("venv", ["main", "torch-2-5"])
def test_transformers_and_diffusers_load_without_weights(user, venv, pipeline):
    user.python = PYTHON if venv == "main" else python_in(venv)
    user.hub.add("org/pipeline", pipeline)
    user.hub.add("org/plain", checkpoints.llama(SMALL_LLAMA, 8 * MIB))
    job = f"""{LOADING.format(["org/plain"])}
    import diffusers
    diffusers.DDPMPipeline.from_pretrained("org/pipeline").to("cuda")
    print(torch.cuda.max_memory_allocated())
    """
    online = user.virtual(job)
    assert online.caveats()["weights_left_out"].count("\n") == 2
    assert user.hub.sent < 2 * MIB and user.has_no_placeholder()
    if venv == "main":
        assert user.virtual(job, HF_HUB_OFFLINE="1").out == online.out


@pytest.mark.full
@pytest.mark.long
def test_models_from_the_hub_have_the_same_peaks_without_their_weights(user):
    job = [PYTHON, JOBS / "from_the_hub.py"]
    env = {"HF_HOME": str(user.home), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    without = user.memfit("run", "--gpu", "h100", "--", *job, env=env, code=0)
    assert without.caveats()["weights_left_out"].count("\n") == 5 and user.stored() < 20 * MIB
    subprocess.run([*job, "real"], env={**os.environ, **env}, check=True)
    whole = user.memfit("run", "--gpu", "h100", "--download", "--", *job, env=env, code=0)
    assert "weights_left_out" not in whole.caveats()
    assert without.printed_json() == whole.printed_json() and len(whole.printed_json()) == 5
    for figure in ("peak_allocated_bytes", "peak_total_bytes"):
        assert without.json["gpus"][0][figure] == whole.json["gpus"][0][figure]
