"""The tasks, the most valuable first. A name's first word is its part."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Callable

from . import comparisons, machine
from .session import Outcome, Session


@dataclass(frozen=True)
class Task:
    name: str
    run: Callable[[Session], Outcome]
    #: Its time limit, besides what it takes to start PyTorch and CUDA `starts` times in a row.
    seconds: float = 60
    starts: int = 3
    #: It isn't started with less time left than this.
    least_seconds: float = 20
    packages: tuple[str, ...] = ()
    needs_memfit: bool = False

    def is_in(self, names: list[str]) -> bool:
        return self.name in names or self.name.partition("/")[0] in names


def job(
    name: str,
    arguments: str,
    *packages: str,
    allocator: str | None = None,
    source: str | None = None,
) -> Task:
    run = partial(comparisons.job, arguments=arguments, allocator=allocator, source=source)
    return Task(f"jobs/{name}", run, 60 + 30 * bool(packages), packages=packages)


def cnn(model: str, batch: int, optimizer: str) -> Task:
    arguments = f"small_images model={model} batch={batch} optimizer={optimizer}"
    return job(f"{model}-fp32", arguments, "torchvision")


def convolutions(name: str, benchmark: bool, count: int) -> Task:
    run = partial(comparisons.convolutions, benchmark=benchmark, count=count)
    return Task(f"convolutions/{name}", run, 50, 1, least_seconds=30)


#: Every run starts with these. The first import of PyTorch can take minutes on a network disk.
STATUS = Task("status", machine.status)
VERSIONS = Task("versions", machine.versions, 180)
CARD = Task("card", machine.card, 50, 2, needs_memfit=True)

FLASH_GPT = "textbook_gpt batch=4 dtype=fp16 flash=1 native=1"
TASKS = [
    Task("driver/eager", machine.driver, 30, 2, needs_memfit=True),
    job("gpt-fp32", "textbook_gpt batch=2"),
    convolutions("heuristic", False, 384),
    Task("oom", comparisons.oom, needs_memfit=True),
    Task("operators", partial(comparisons.operators, count=24), 70, 1, least_seconds=40),
    cnn("vgg16", 200, "SGD"),
    Task("nccl/two", partial(comparisons.nccl, every_card=False), 60, least_seconds=30),
    job("llama-3b-bf16", "one_sft_step model=llama3.2-3b seq=1024 checkpoint=1", "transformers"),
    convolutions("benchmark", True, 128),
    Task("search", comparisons.search, 120, 10, least_seconds=60, needs_memfit=True),
    job("resnet50-amp", "vision_amp model=resnet50 batch=64", "torchvision"),
    job("gpt-flash-listed-card", FLASH_GPT, source="table"),
    cnn("mobilenet_v2", 300, "Adam"),
    job("gpt-flash-expandable", FLASH_GPT, allocator="expandable_segments:True"),
    job("gpt2-amp", "text_amp model=gpt2 batch=4 seq=512", "transformers"),
    job("loss-layer", "layer op=linear_cross_entropy rows=4096 width=2048 vocab=32000 dtype=fp16"),
    cnn("regnet_x_400mf", 300, "AdamW"),
    Task("driver/compiled", partial(machine.driver, compiled=True), 70, needs_memfit=True),
    job("resnet18-benchmark", "timm_train model=resnet18 batch=64 size=224 layout=nhwc", "timm"),
    job("vit-fp16", "vit model=vit_b_16 batch=16 precision=16-mixed", "torchvision"),
    job("attention", "attention width=64 seq=4096"),
    Task("nccl/all", partial(comparisons.nccl, every_card=True), 90, least_seconds=45),
]
EVERY_TASK = [STATUS, VERSIONS, CARD, *TASKS]
