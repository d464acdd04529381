import json
import math
import operator
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from . import _native
from ._mapping import Mapping, device_of
from ._types import WIRE_NAMES, Array, Shape, ShapeLike, dtype_of, packed, shape_of, type_code

if TYPE_CHECKING:
    from ._client import Client


class Allocation:
    """What a buffer, its views and its exported tensors all keep alive."""

    def __init__(self, client: "Client", handle: str, owned: bool) -> None:
        self.client, self.handle = client, handle
        self.mappings: weakref.WeakSet[Mapping] = weakref.WeakSet()
        if owned:
            weakref.finalize(self, _native.buffer_drop, client._connection, handle).atexit = False


class Buffer:
    """Device memory, or a view of part of it, from Client.buffer, zeros or find_buffer.

    One with no name is freed when it, its views and its exported tensors are all gone.
    """

    def __init__(self, allocation: Allocation, code: int, shape: Shape, offset: int = 0) -> None:
        self._allocation, self._code = allocation, code
        self.handle, self.type = allocation.handle, WIRE_NAMES[code]
        self.shape, self.size, self.offset = shape, math.prod(shape), offset
        self._argument = code, shape, self.handle, offset

    def __repr__(self) -> str:
        return f"<kjit.Buffer {self.handle!r} of {self.type} {self.shape}>"

    def __array__(self, *args: object, **named: object) -> NoReturn:
        raise TypeError("a buffer lives on the device; read() copies it to a NumPy array")

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self._code)

    def view(self, shape: ShapeLike, offset: int = 0) -> "Buffer":
        """The same memory in another shape, from `offset` elements in."""
        extents, offset = shape_of(shape), operator.index(offset)
        if not 0 <= offset <= self.size - math.prod(extents):
            raise ValueError(f"{extents} at offset {offset} does not fit in {self.shape}")
        return Buffer(self._allocation, self._code, extents, self.offset + offset)

    def read(self, into: Array | None = None) -> Array:
        """Copies the elements to a new array, or `into` one of the same shape and type."""
        into = np.empty(self.shape, self.dtype) if into is None else into
        copy = self._copy(packed(into), reads=True)
        if not np.may_share_memory(into, copy):
            np.copyto(into, copy)
        return into

    def write(self, array: Array) -> None:
        """Copies from an array of the same shape and type."""
        self._copy(packed(array), reads=False)

    def accept(self) -> None:
        """Allows the use of a buffer that an unfinished job has tainted."""
        self._allocation.client.call("buffer.accept", buffer=self.handle)

    def free(self) -> None:
        """Frees the whole buffer now."""
        if self._allocation.mappings:
            raise BufferError("tensors exported from this buffer still use it; delete them first")
        self._allocation.client.call("buffer.free", buffer=self.handle)

    def __dlpack_device__(self) -> tuple[int, int]:
        with self._export() as (_, place):
            return device_of(place)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Waits for the client's jobs, so the tensor is ready on every stream."""
        versioned = max_version is not None and max_version[0] >= 1
        with self._export() as (descriptor, place):
            device, read_only = device_of(place), place["readonly"]
            if copy or (dl_device is not None and tuple(dl_device) != device):
                raise BufferError("a buffer is exported in place, on its device; read() copies it")
            if read_only and not versioned:
                raise BufferError("the buffer is read-only, which DLPack can say only from 1.0")
            mapping = Mapping(descriptor, place, self._allocation)
        self._allocation.mappings.add(mapping)
        element_size = place["bytes"] // max(math.prod(place["shape"]), 1)
        address = mapping.address + place["offset"] + self.offset * element_size
        return _native.dlpack(
            mapping, address, device, self._code, self.shape, versioned, read_only
        )

    @contextmanager
    def _export(self) -> Iterator[tuple[int, dict[str, Any]]]:
        descriptor, reply = _native.buffer_export(self._allocation.client._connection, self.handle)
        try:
            place = json.loads(reply)
            if place["type"] != self.type or math.prod(place["shape"]) < self.offset + self.size:
                raise BufferError(f"{self.handle!r} now names another buffer; find it again")
            yield descriptor, place
        finally:
            os.close(descriptor)

    def _copy(self, array: Array, reads: bool) -> Array:
        if array.shape != self.shape:
            raise ValueError(f"the array's shape is {array.shape}, and the buffer's {self.shape}")
        connection, code = self._allocation.client._connection, type_code(array.dtype)
        _native.buffer_copy(connection, self.handle, self.offset, code, array, reads)
        return array
