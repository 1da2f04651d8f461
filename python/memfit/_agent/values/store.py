"""Which value each device storage holds. A storage that isn't listed holds an unknown one.

Storages are listed by the address of PyTorch's own object, under a weak reference. That keeps the
address from being used again but not the memory, so a reused block never inherits a value.

The virtual GPU has a mark for each entry, by which it tells the calls that we needn't see. It
removes the mark when such a call writes to the storage, so an entry counts only with its mark.
"""

from __future__ import annotations

import threading
from ctypes import c_size_t, c_uint32
from typing import Any

from .. import native
from ..patch.unpatched import torch
from .recipes import LARGE_BYTES, Trust, Value, View, keep, on_cpu

_address = torch._C._storage_address
_has_storage = torch._C._has_storage
_Parameter = torch.nn.Parameter
_Storage = torch.UntypedStorage

#: The marks, as in memfit-protocol's marks.rs.
_EXACT, _GUESSED, _SAMPLED, _UNWRITTEN = 1, 2, 4, 8
_VALUE = _EXACT | _GUESSED
_marks = native.quick("memfit_vgpu_marks", c_uint32, c_size_t)
#: Given an address, the marks to remove, and those to add.
_change_marks = native.quick("memfit_vgpu_change_marks", None, c_size_t, c_uint32, c_uint32)

_values: dict[int, Value] = {}
#: The address of every storage that we hold a weak reference to.
_watched: set[int] = set()
#: Storages whose value is never known: weights, and whatever a CUDA graph writes.
_always_unknown: set[int] = set()
#: Storages on the CPU that have no data, and so have their values here too: see `host`.
_without_data: set[int] = set()
#: For weights that are as they were loaded: a few of their true bytes.
_samples: dict[int, bytes] = {}
_sweep_at = 256
_lock = threading.RLock()


def _wrappers_count_as_owners() -> bool:
    tensor = torch.empty(1, device="cpu")
    tensor.untyped_storage()
    return bool(torch._C._storage_Use_Count(_address(tensor)) > 1)


# Autograd adds gradients in place only if their storage has one owner. In newer PyTorch a Python
# wrapper, once made, is an owner for good, so there we point one spare wrapper at each storage.
with on_cpu():
    _placeholder = torch.empty(1, device="cpu")
    _spare = _placeholder.untyped_storage() if _wrappers_count_as_owners() else None


def watch(tensor: Any) -> int:
    """Let the tensor's storage be listed, and give its size in bytes."""
    address = _address(tensor)
    with _lock:
        if len(_watched) >= _sweep_at:
            sweep()
        storage = tensor.untyped_storage() if _spare is None else _spare._set_cdata(address)
        try:
            if address not in _watched:
                _watched.add(storage._weak_ref())
            return int(storage.nbytes())
        finally:
            if _spare is not None:
                _spare._set_cdata(_address(_placeholder))


def sweep() -> None:
    """Drop the values of storages that have been freed."""
    global _sweep_at
    with _lock:
        for address in [address for address in _watched if _Storage._expired(address)]:
            _values.pop(address, None)
            _always_unknown.discard(address)
            _without_data.discard(address)
            _samples.pop(address, None)
            _watched.remove(address)
            _change_marks(address, _VALUE | _SAMPLED | _UNWRITTEN, 0)
            _Storage._free_weak_ref(address)
        _sweep_at = 2 * len(_watched) + 256


def is_weight(tensor: Any) -> bool:
    return isinstance(tensor, _Parameter) and bool(tensor.is_floating_point())


def get(tensor: Any) -> Value | None:
    """The value of a device tensor's storage. Whatever is being trained counts as unknown."""
    address = _address(tensor)
    value = _values.get(address)
    if value is None:
        return None
    if not _marks(address) & _VALUE:
        _values.pop(address, None)
        return None
    if tensor.requires_grad or is_weight(tensor):
        if is_weight(tensor):
            keep_unknown(tensor)
        return None
    return value


def put(tensor: Any, value: Value) -> None:
    """Set the value of a storage that has been passed to `watch`."""
    address = _address(tensor)
    if address not in _always_unknown:
        _values[address] = value
        _change_marks(address, _VALUE, _EXACT if value.trust <= Trust.FINITE else _GUESSED)


def forget(tensor: Any) -> None:
    if _has_storage(tensor) and _values.pop(_address(tensor), None):
        _change_marks(_address(tensor), _VALUE, 0)


def forget_each(tensors: list[Any]) -> None:
    _forget_contents(addresses(tensors))


def forget_all() -> None:
    _forget_contents([*_values, *_samples])


def _forget_contents(storages: list[int]) -> None:
    for address in storages:
        value, sample = _values.pop(address, None), _samples.pop(address, None)
        if value or sample:
            _change_marks(address, _VALUE | _SAMPLED, 0)


def keep_unknown(tensor: Any) -> None:
    """Make the storage's value unknown, whatever is written to it later."""
    if _has_storage(tensor):
        watch(tensor)
        _always_unknown.add(_address(tensor))
        forget(tensor)


def is_kept_unknown(tensor: Any) -> bool:
    return _address(tensor) in _always_unknown


def drop_data(tensor: Any) -> None:
    watch(tensor)
    _without_data.add(_address(tensor))
    _change_marks(_address(tensor), 0, _UNWRITTEN)


def restore_data(tensor: Any) -> None:
    _without_data.discard(_address(tensor))
    _change_marks(_address(tensor), _UNWRITTEN, 0)
    forget_each([tensor])


def lacks_data(tensor: Any) -> bool:
    """Whether it is a CPU tensor without data."""
    return bool(_without_data) and _has_storage(tensor) and _address(tensor) in _without_data


def is_virtual(tensor: Any) -> bool:
    """Whether its value is kept here, and not in its own bytes."""
    return tensor.is_cuda or lacks_data(tensor)


def addresses(tensors: list[Any]) -> list[int]:
    return list(map(_address, filter(_has_storage, tensors)))


def any_lacks_data(among: list[int] | None = None) -> bool:
    """Whether any of these storages does, or else any that is alive."""
    if among is not None:
        return not _without_data.isdisjoint(among)
    return not all(map(_Storage._expired, _without_data))


def sample(tensor: Any) -> bytes:
    """Empty unless the tensor is the whole of some weights that have a sample."""
    found = _samples.get(_address(tensor), b"") if _samples and _has_storage(tensor) else b""
    return found if found and _marks(_address(tensor)) & _SAMPLED and _is_whole(tensor) else b""


def set_sample(tensor: Any, content: bytes) -> None:
    if content and _is_whole(tensor):
        _samples[_address(tensor)] = content
        _change_marks(_address(tensor), 0, _SAMPLED)


def _is_whole(tensor: Any) -> bool:
    return bool(tensor.is_contiguous() and tensor.nbytes == watch(tensor))


def snapshot(tensor: Any) -> View:
    """A CPU tensor as it is now."""
    with on_cpu():
        copy = tensor.clone()
    value = Value(copy.nbytes, Trust.EXACT)
    if value.nbytes >= LARGE_BYTES:
        sweep()
    keep(value, copy.untyped_storage())
    return View.of(copy, value)
