"""Follows one operator's call: its results get a recipe, or become unknown."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

from .. import faults
from ..patch import unpatched
from ..patch.unpatched import torch
from . import counts, guesses, initialisation, recipes, selections, store, weights
from .operators import Call
from .recipes import Step, Target, Trust, Value, View, tensors_in

#: A chain of this many steps is computed, or dropped, so that it can't grow for ever.
_MAX_DEPTH = 128
#: Guessed floats are followed only in tensors this small: beams' scores, but not activations.
_SMALL = 4096
#: The most pieces that a storage is followed through while it is being filled.
_MAX_PARTS = 1024

#: True while a CUDA graph is being captured. Its kernels run at each replay, which we don't see.
capturing = False


def follow(call: Call, run: Callable[[], Any]) -> Any:
    """Run the device's kernel, and note what the tensors that it wrote now hold."""
    operator = call.operator
    # Inputs are looked up first, since the kernel may call other operators that change them.
    read = call.read() if operator.function else []
    written = call.written() if operator.written else []
    values = list(map(store.get, read))
    before = list(map(store.get, written)) if operator.function else []
    # Nearly every call of a model is this one: unknown numbers in, unknown numbers out.
    unknown = read and read[0].is_cuda and not any(values)
    seed = _seed(call, (written or read)[0]) if operator.random and operator.function else None

    result = run()

    if type(result) is torch.Tensor and (
        not written or (len(written) == 1 and written[0] is result)
    ):
        outputs = [result]
    else:
        given = set(map(id, written))
        outputs = written + [tensor for tensor in tensors_in([result]) if id(tensor) not in given]
    overwritten(outputs)
    if unknown and all(map(torch.is_floating_point, outputs)):
        return result
    if operator.function and outputs and not capturing:
        unpatched.shield_tensor_methods()
        _record(call, list(zip(read, values)), outputs, before, seed)
    return result


def fill(call: Call, run: Callable[[], Any]) -> Any:
    """A short cut for `zero_` and `fill_`, of which a backward pass makes hundreds."""
    tensor, *given = call.args
    number = given[0] if given else 0
    is_simple = type(number) in (int, float, bool) and not (capturing or call.kwargs)
    if not (is_simple and type(tensor) is torch.Tensor and is_plain(tensor)):
        return follow(call, run)
    nbytes = store.watch(tensor)
    if not (tensor.nbytes == nbytes and tensor.is_contiguous()):
        return follow(call, run)
    result = run() if nbytes else tensor
    store.forget_each([tensor])
    store.put(tensor, _constant(nbytes, tensor.dtype, number))
    return result


def _constant(nbytes: int, dtype: Any, number: Any) -> Value:
    value = Value(nbytes, Trust.EXACT)
    value.constant = (dtype, number or 0)
    return value


def overwritten(tensors: list[Any]) -> None:
    """Note that a kernel has written unknown values to these."""
    if capturing:
        for tensor in tensors:
            store.keep_unknown(tensor)
    store.forget_each(tensors)


def receive(tensor: Any, trust: Trust, function: Callable[..., Any], *inputs: View) -> None:
    """Note that another rank has sent the tensor what `function(*inputs)` gives on the CPU."""
    if capturing or not is_plain(tensor) or store.is_weight(tensor):
        overwritten([tensor])
        return
    nbytes, old = store.watch(tensor), store.get(tensor)
    if old is not None and (old.nbytes != nbytes or View.of(tensor, None).covers(nbytes)):
        old = None
    step = Step(function, inputs, {}, inputs, [Target(View.of(tensor, old), nbytes)])
    store.forget(tensor)
    _assign(tensor, step, 0, trust, None)


def _seed(call: Call, tensor: Any) -> int:
    """A seed that repeats when the device's generator does, as under activation checkpointing."""
    if capturing or not tensor.is_cuda:
        return 0
    generator = call["generator"] or torch.cuda.default_generators[tensor.device.index]
    # This fails if the job has given a CPU generator, and so would the kernel.
    offset = faults.for_job(generator.get_offset)
    return hash((generator.initial_seed(), offset)) & 0xFFFF_FFFF


def _record(
    call: Call,
    read: list[tuple[Any, Value | None]],
    outputs: list[Any],
    before: list[Value | None],
    seed: int | None,
) -> None:
    operator = call.operator
    trust = Trust.EXACT
    unknown: list[Any] = []
    real: list[Any] = []
    for tensor, value in read:
        if value is not None:
            trust = max(trust, trust_of(tensor, value))
        else:
            (unknown if store.is_virtual(tensor) else real).append(tensor)
    if unknown:
        floating = all(tensor.is_floating_point() or tensor.is_complex() for tensor in outputs)
        if floating and (trust <= Trust.FINITE or not _are_small(unknown + outputs)):
            return
        trust = Trust.GUESSED
    if not all(map(is_plain, outputs + [tensor for tensor, _ in read])):
        return
    if trust and not operator.linear:
        guesses.report_success(call, outputs)
        return
    if any(map(store.is_kept_unknown, outputs)):
        return
    if real and any(weights.is_from_host(one, outputs) for one in real):
        return
    if operator.random and initialisation.initialises(outputs[0]):
        return

    views = {
        id(tensor): View.of(tensor, value) if store.is_virtual(tensor) else store.snapshot(tensor)
        for tensor, value in read
    }
    old = before + [None] * (len(outputs) - len(before))
    targets = [_target(call, tensor, value) for tensor, value in zip(outputs, old)]
    guess = guesses.choose(call, views) if trust else None
    if guess is not None:
        # Of a pair of results, the values stay unknown and the indices are guessed.
        step = Step(guess.function, guess.inputs, {}, guess.inputs, targets[-1:])
        _assign(outputs[-1], step, 0, guess.trust, guess.bound)
    elif _is_constant(call, targets[0]):
        store.put(outputs[0], _constant(targets[0].nbytes, outputs[0].dtype, call["value"]))
    else:
        step = _step(
            call, views, dict(zip(map(id, outputs[: len(before)]), targets)), targets, seed
        )
        bound = guesses.bound(call, views, outputs[0]) if trust == Trust.GUESSED else None
        for index, tensor in enumerate(outputs):
            _assign(tensor, step, index, trust, bound)
        if step.depth > _MAX_DEPTH:
            _end_chain(outputs)
    value = store.get(outputs[-1]) if trust == Trust.GUESSED else None
    if value is not None and targets[-1].view.covers(value.nbytes):
        value.arbitrary = bool(guess) or guesses.is_arbitrary(call, views)
        value.is_count = guesses.is_count(call, views)
        value.pool = guesses.pool(call, views)
        value.facts = counts.of_result(call, views, targets[-1].view)


def trust_of(tensor: Any, value: Value | None) -> Trust:
    """The trust in one tensor's elements, which may lie in the exact part of a storage."""
    if value is None:
        return Trust.GUESSED
    return Trust.EXACT if value.parts and View.of(tensor, None) in value.parts else value.trust


def _are_small(tensors: list[Any]) -> bool:
    return all(tensor.numel() <= _SMALL and not store.is_weight(tensor) for tensor in tensors)


def is_plain(tensor: Any) -> bool:
    odd = tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    return tensor.layout == torch.strided and not odd and (tensor.is_cuda or tensor.is_cpu)


def _is_constant(call: Call, target: Target) -> bool:
    filling = call.operator.family in ("fill", "zero") and not torch.is_tensor(call["value"])
    return filling and target.view.covers(target.nbytes)


def _target(call: Call, tensor: Any, old: Value | None) -> Target:
    nbytes = store.watch(tensor)
    view = View.of(tensor, old)
    if old is not None and (
        old.nbytes != nbytes or (call.operator.replaced and view.covers(nbytes))
    ):
        view = view._replace(value=None)
    return Target(view, nbytes)


def _step(
    call: Call,
    views: dict[int, View],
    written: dict[int, Target],
    targets: list[Target],
    seed: int | None,
) -> Step:
    """The same call, for the CPU."""
    operator = call.operator
    inputs = list(views.values())
    if operator.family == "copy":
        return Step(lambda source: source, inputs, {}, inputs, targets)

    def describe(argument: Any, among: dict[int, Any]) -> Any:
        if id(argument) in among:
            return among[id(argument)]
        if type(argument) is torch.device:
            return torch.device("cpu")
        if isinstance(argument, list):
            return [describe(item, among) for item in argument]
        return argument

    described = [
        (name, describe(argument, written if name in operator.written else views))
        for name, argument in call.named()
        if name != "generator"
    ]
    # Arguments that follow the generator can only be passed by name.
    count = min(len(call.args), operator.positions.get("generator", len(call.args)))
    masks = selections.masks(call)
    guessed = {
        id(one): counts.most_hits(views[id(one)])
        for one in masks
        if trust_of(one, views[id(one)].value) == Trust.GUESSED
    }
    function = selections.function(call, guessed) if guessed else operator.function
    if seed is not None:
        function = functools.partial(_seeded, function, seed)
    # An operator that isn't known to be linear is priced as a product of matrices.
    work = 0
    if not operator.linear:
        sizes = [view.numel() for view in (*inputs, *(target.view for target in targets))]
        work = int(math.sqrt(math.prod(sorted(sizes)[-3:])))
    args = [argument for _, argument in described[:count]]
    return Step(function, args, dict(described[count:]), inputs, targets, work)


def _seeded(function: Any, seed: int, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs, generator=torch.Generator().manual_seed(seed))


def _assign(tensor: Any, step: Step, index: int, trust: Trust, bound: int | None) -> None:
    view, nbytes = step.targets[index]
    value = Value(nbytes, trust, step, index)
    if view.covers(nbytes):
        value.bound = bound
    else:
        # The rest of the storage stays as it was.
        old = view.value
        value.trust = max(trust, old.trust if old else Trust.GUESSED)
        if value.trust and not trust and nbytes <= recipes.MAX_BYTES:
            value.parts = (*(old.parts[-_MAX_PARTS:] if old else ()), view._replace(value=None))
            if _cover(value.parts, nbytes):
                value.trust, value.parts = Trust.EXACT, ()
        if value.trust and old is None and tensor.is_floating_point() and not value.parts:
            return
    store.put(tensor, value)


def _cover(parts: tuple[View, ...], nbytes: int) -> bool:
    """Whether the parts together reach every element of a storage."""
    dtype = parts[0].dtype
    size = nbytes // dtype.itemsize
    if any(part.dtype != dtype for part in parts) or sum(map(View.numel, parts)) < size:
        return False
    with recipes.on_cpu():
        reached = torch.zeros(size, dtype=torch.bool, device="cpu")
        for part in parts:
            reached.as_strided(part.shape, part.stride, part.offset).fill_(True)
        return bool(reached.all())


def _end_chain(outputs: list[Any]) -> None:
    """Compute these values now if that is cheap, and otherwise make them unknown."""
    for tensor in outputs:
        if recipes.compute(View.of(tensor, store.get(tensor)), recipes.MAX_WORK // 8) is None:
            store.forget(tensor)
