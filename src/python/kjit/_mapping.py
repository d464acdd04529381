"""Maps the slab that holds a buffer into this process: with the Driver API, or on sim with mmap."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p
from functools import cache
from typing import Any

import numpy as np

DLPACK_CPU, DLPACK_CUDA = 1, 2
CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = CU_MEM_LOCATION_TYPE_DEVICE = 1
CU_MEM_ACCESS_FLAGS_PROT_READ, CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 1, 3


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *args: object) -> None:
    if status := _driver()[function](*args):
        name = c_char_p(b"an unknown error")
        _driver().cuGetErrorName(status, byref(name))
        raise BufferError(f"cannot map the buffer: {function} gave {(name.value or b'').decode()}")


@cache
def _ordinal_of(uuid: str) -> int:
    """The daemon may see other GPUs than this process does, and in another order."""
    count, found = c_int(), ctypes.create_string_buffer(16)
    _call("cuInit", 0)
    _call("cuDeviceGetCount", byref(count))
    for ordinal in range(count.value):
        _call("cuDeviceGetUuid_v2", found, ordinal)
        if found.raw.hex() == uuid:
            return ordinal
    raise BufferError(f"the buffer's GPU, {uuid}, is hidden by this process's CUDA_VISIBLE_DEVICES")


@cache
def _primary_context(ordinal: int) -> c_void_p:
    """The one that PyTorch and CuPy use."""
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", byref(context), ordinal)
    return context


@contextmanager
def _current(ordinal: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(ordinal))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def device_of(place: dict[str, Any]) -> tuple[int, int]:
    """DLPack's name for the device in a reply to buffer.export."""
    return (DLPACK_CPU, 0) if place["simulated"] else (DLPACK_CUDA, _ordinal_of(place["uuid"]))


def _unmap(process: int, ordinal: int, undo: ExitStack, keep: object) -> None:
    if process == os.getpid():
        with _current(ordinal), undo:
            _driver().cuCtxSynchronize()  # a tensor may be deleted while kernels still use it


class Mapping:
    """The slab is at `address`, and `keep` is alive, until this is collected."""

    def __init__(self, descriptor: int, place: dict[str, Any], keep: object) -> None:
        if place["simulated"]:
            access = mmap.ACCESS_READ if place["readonly"] else mmap.ACCESS_WRITE
            pages = np.frombuffer(mmap.mmap(descriptor, place["slab_bytes"], access=access), "u1")
            self.address, self._keep = pages.ctypes.data, (pages, keep)
            return
        ordinal = _ordinal_of(place["uuid"])
        handle, address, size, zero = (
            c_uint64(),
            c_uint64(),
            c_uint64(place["slab_bytes"]),
            c_uint64(),
        )
        rights = (
            CU_MEM_ACCESS_FLAGS_PROT_READ
            if place["readonly"]
            else CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        )
        with _current(ordinal), ExitStack() as undo:
            kind = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
            _call("cuMemImportFromShareableHandle", byref(handle), c_void_p(descriptor), kind)
            undo.callback(_driver().cuMemRelease, handle)
            _call("cuMemAddressReserve", byref(address), size, zero, zero, zero)
            undo.callback(_driver().cuMemAddressFree, address, size)
            _call("cuMemMap", address, size, zero, handle, zero)
            undo.callback(_driver().cuMemUnmap, address, size)
            description = (c_int * 3)(CU_MEM_LOCATION_TYPE_DEVICE, ordinal, rights)
            _call("cuMemSetAccess", address, size, description, c_uint64(1))
            ending = weakref.finalize(self, _unmap, os.getpid(), ordinal, undo.pop_all(), keep)
        ending.atexit = False
        self.address = address.value
