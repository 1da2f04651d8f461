"""Saves weights from the virtual GPU without their bytes, which mean nothing and may be many.

Only the copying to the host and the writing are left out. Whatever the caller does to gather or
convert the weights still runs, and loading allocates them in full, as zeros.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import mmap
import os
import struct
import sys
from typing import Any

from . import overlay

_ALWAYS_KEPT = 64 << 10
#: Tensors on the CPU may be data, so their values are kept until this much has been written.
_allowance = 256 << 20
_MARK = "hollow"


def _is_left_out(dtype: Any, device: Any, size: int) -> bool:
    global _allowance
    # Wide integers and booleans are ids, lengths and masks. Bytes can be quantized weights.
    is_weights = dtype.is_floating_point or str(dtype) in ("torch.uint8", "torch.int8")
    if size <= _ALWAYS_KEPT or not is_weights:
        return False
    if (device.type != "cpu" and dtype.is_floating_point) or size > _allowance:
        return True
    _allowance -= size
    return False


def _zeros(size: int) -> Any:
    """A tensor of bytes that takes no RAM, since private pages read as zeros until written."""
    torch = sys.modules["torch"]
    zeros = torch.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype=torch.uint8)
    zeros.untyped_storage().memfit_has_no_data = True
    return zeros


def patch_distributed_checkpoints(filesystem: Any) -> None:
    """These copy each tensor to the host before they save it, and may keep all the copies."""
    for loader in (filesystem._SerialCpuLoader, filesystem._OverlappingCpuLoader):
        loader.__init__ = _resolving_to_zeros(loader.__init__)


def _resolving_to_zeros(real: Any) -> Any:
    @functools.wraps(real)
    def start(self: Any, resolve_fun: Any, *arguments: Any, **options: Any) -> None:
        def resolve(item: Any) -> Any:
            tensor = resolve_fun(item)
            size = tensor.numel() * tensor.element_size()
            if tensor.is_cuda and _is_left_out(tensor.dtype, tensor.device, size):
                return _zeros(size).view(tensor.dtype).view(tensor.shape)
            return tensor

        real(self, resolve, *arguments, **options)

    return start


def patch_torch_archives(serialization: Any) -> None:
    state = getattr(serialization, "_serialization_tls", None)
    if state is None:
        return  # Before PyTorch 2.5, archives are written in full.
    real_open = serialization._open_zipfile_writer
    real_save, real_load = serialization._save, serialization._load

    @functools.wraps(real_open)
    def open_writer(destination: Any) -> Any:
        path = _path_of(destination)
        state.memfit_discarded = path is not None and overlay.is_discarded(path)
        state.memfit_kept = path is not None and not state.memfit_discarded
        return real_open(destination)

    @functools.wraps(real_save)
    def save(obj: Any, zip_file: Any, *arguments: Any, **options: Any) -> Any:
        if state.skip_data or vars(state).pop("memfit_kept", False):
            return real_save(obj, zip_file, *arguments, **options)
        try:
            return real_save(obj, _Writer(zip_file, state), *arguments, **options)
        finally:
            state.skip_data = state.memfit_discarded = False

    @functools.wraps(real_load)
    def load(zip_file: Any, *arguments: Any, **options: Any) -> Any:
        if zip_file.has_record(_MARK):
            zip_file, options["overall_storage"] = _Reader(zip_file), None
        return real_load(zip_file, *arguments, **options)

    serialization._open_zipfile_writer = open_writer
    serialization._save, serialization._load = save, load


def _path_of(destination: Any) -> Any:
    """None for a buffer, whose bytes might yet reach a real file."""
    if isinstance(destination, (str, os.PathLike)):
        return destination
    try:
        return f"/proc/self/fd/{destination.fileno()}"
    except (AttributeError, OSError, ValueError):
        return None


class _Writer:
    """Takes over the writing of storages, before PyTorch has copied them to the host.

    With `skip_data` set, PyTorch announces each storage and copies none. It is set only after the
    pickling, which it would change.
    """

    def __init__(self, archive: Any, state: Any) -> None:
        self._archive = archive
        self._state = state
        self._is_discarded = getattr(state, "memfit_discarded", False)
        self._marked = False

    def write_record(self, name: str, data: Any, size: int) -> None:
        self._archive.write_record(name, data, size)
        # The announcement has no storage in it, so that is read from the caller's variables.
        known = {"serialized_storages", "storage_dtypes"} <= sys._getframe(1).f_locals.keys()
        self._state.skip_data = known

    def write_record_metadata(self, name: str, size: int) -> None:
        saving = sys._getframe(1).f_locals
        storage = saving["serialized_storages"][name.partition("/")[2]]
        dtype = saving["storage_dtypes"].get(storage.data_ptr()) if size else None
        has_data = storage.device.type == "cpu" and not hasattr(storage, "memfit_has_no_data")
        is_real = has_data and not self._is_discarded
        if dtype is None or is_real or not _is_left_out(dtype, storage.device, size):
            self._archive.write_record(name, storage.cpu(), size)
            return
        # An empty record in its place: a hole would still fill a buffer in RAM, as Lightning's is.
        self._archive.write_record(name, b"", 0)
        self._archive.write_record(f"{_MARK}.{name}", b"", 0)
        if not self._marked:
            self._archive.write_record(_MARK, b"", 0)
            self._marked = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)


class _Reader:
    def __init__(self, archive: Any) -> None:
        self._archive = archive

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        if not self._archive.has_record(f"{_MARK}.{name}"):
            return self._archive.get_storage_from_record(name, size, kind)
        return _zeros(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)


def patch_safetensors(library: Any) -> None:
    real = library.save_file

    @functools.wraps(real)
    def save_file(tensors: Any, filename: Any, metadata: Any = None, **options: Any) -> None:
        is_discarded = overlay.is_discarded(filename)
        if not (is_discarded and _save_with_holes(library, tensors, filename, metadata)):
            real(tensors, filename, metadata, **options)

    library.save_file = save_file


def _save_with_holes(library: Any, tensors: Any, path: str, metadata: Any) -> bool:
    """Write a safetensors file with holes for its weights, or leave it to the library if False."""
    torch = sys.modules["torch"]
    is_valid = (
        isinstance(tensors, dict)
        and all(torch.is_tensor(tensor) for tensor in tensors.values())
        and all(each.layout == torch.strided and each.is_contiguous() for each in tensors.values())
        and all(len(names) == 1 for names in library._find_shared_tensors(tensors))
    )
    if not is_valid:
        return False  # The library has the words for what is wrong.
    sizes = {name: tensor.numel() * tensor.element_size() for name, tensor in tensors.items()}
    holes = {n for n, each in tensors.items() if _is_left_out(each.dtype, each.device, sizes[n])}
    if not holes:
        return False
    # From a sample with one element each, the library tells the order and the types' names.
    sample = {
        name: torch.empty(1, dtype=each.dtype, device="cpu") for name, each in tensors.items()
    }
    header = json.loads(_split(library.save(sample, metadata))[0])
    offset = 0
    for name in sorted(tensors, key=lambda name: header[name]["data_offsets"]):
        shape = list(tensors[name].shape)
        if shape:
            shape[-1] *= header[name]["shape"][0]  # Four-bit types count two to an element.
        header[name].update(shape=shape, data_offsets=[offset, offset + sizes[name]])
        offset += sizes[name]
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    # The library replaces a file, and doesn't write through its links or under its readers.
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "wb") as file:
        start = file.write(struct.pack("<Q", len(text)) + text)
        for name in tensors.keys() - holes:
            file.seek(start + header[name]["data_offsets"][0])
            file.write(_split(library.save({name: tensors[name]}))[1])
        file.truncate(start + offset)
    return True


def _split(serialized: bytes) -> tuple[bytes, bytes]:
    """A safetensors file's header and its data."""
    end = 8 + struct.unpack_from("<Q", serialized)[0]
    return serialized[8:end], serialized[end:]


def patch_copying(shutil: Any) -> None:
    """Python would write a copy's holes out as zeros, and a checkpoint is often copied."""
    real = shutil.copyfile

    @functools.wraps(real)
    def copyfile(src: Any, dst: Any, *, follow_symlinks: bool = True) -> Any:
        is_plain = follow_symlinks and os.path.isfile(src) and not os.path.isdir(dst)
        status = os.stat(src) if is_plain else None
        has_holes = status is not None and status.st_size > status.st_blocks * 512 + (1 << 20)
        if not has_holes or (os.path.exists(dst) and os.path.samefile(src, dst)):
            return real(src, dst, follow_symlinks=follow_symlinks)
        with open(src, "rb", buffering=0) as source, open(dst, "wb", buffering=0) as copy:
            _copy_data(source.fileno(), copy.fileno())
        return dst

    shutil.copyfile = copyfile


def _copy_data(source: int, copy: int) -> None:
    size, at = os.fstat(source).st_size, 0
    os.ftruncate(copy, size)
    while at < size:
        try:
            at = os.lseek(source, at, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(source, at, os.SEEK_HOLE)
        os.lseek(copy, at, os.SEEK_SET)
        at += os.sendfile(copy, source, at, end - at) or size
