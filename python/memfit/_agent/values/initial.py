"""Saves most of the time that goes into random weights on the CPU, which the GPU will never read.

A large weight repeats a block of real random numbers. That touches every page, so the RAM is the
same, and a model that stays on the CPU still has weights of the right distribution.
"""

from __future__ import annotations

import functools
import hashlib
import os
from typing import Any, Callable

from .. import settings

#: A prime, so that no two rows of a matrix are alike.
_BLOCK = 65_521
#: People choose seeds below this, and PyTorch doesn't.
_CHOSEN_SEEDS = 1 << 32


def hasten(torch: Any) -> None:
    # In a warm start this is the server's folder, which all the trials of a search share.
    folder = settings.SCRATCH
    for name in ("normal_", "uniform_"):
        setattr(torch.nn.Parameter, name, _hastened(torch, getattr(torch.Tensor, name), folder))


def _hastened(torch: Any, draw: Any, folder: str) -> Any:
    @functools.wraps(draw)
    def fill(weight: Any, *arguments: Any, **options: Any) -> Any:
        is_plain = type(weight) is torch.nn.Parameter and weight.is_cpu and weight.is_contiguous()
        is_large = is_plain and weight.numel() >= 4 * _BLOCK
        if not is_large or options.get("generator") or torch.is_grad_enabled():
            return draw(weight, *arguments, **options)
        if torch.initial_seed() >= _CHOSEN_SEEDS:
            return _repeat(weight, lambda block: draw(block, *arguments, **options))
        # Under a seed, the data that is drawn afterwards depends on where the generator stops. So
        # the first trial draws every number, and notes the place for the others.
        before = bytes(torch.get_rng_state().tolist())
        call = f"{draw.__name__} {weight.dtype} {weight.numel()}".encode()
        note = os.path.join(folder, f"generator-{hashlib.sha256(before + call).hexdigest()}")
        descriptor = os.open(note, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            after = os.read(descriptor, len(before))
            if len(after) == len(before):
                _repeat(weight, lambda block: draw(block, *arguments, **options))
                torch.set_rng_state(torch.frombuffer(bytearray(after), dtype=torch.uint8))
            else:
                draw(weight, *arguments, **options)
                os.pwrite(descriptor, bytes(torch.get_rng_state().tolist()), 0)
        finally:
            os.close(descriptor)
        return weight

    return fill


def _repeat(weight: Any, draw: Callable[[Any], Any]) -> Any:
    flat = weight.detach().view(-1)
    block = draw(flat[:_BLOCK])
    whole, rest = divmod(len(flat), _BLOCK)
    flat[_BLOCK : whole * _BLOCK].view(-1, _BLOCK).copy_(block)
    flat[whole * _BLOCK :].copy_(block[:rest])
    return weight
