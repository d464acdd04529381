import json
import math
import os
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._buffer import Allocation, Buffer
from ._error import Error
from ._job import Job
from ._types import Array, Shape, ShapeLike, dtype_of, packed, shape_of, type_code
from ._values import plain


class Client:
    """A connection to the daemon. Threads may share it, and then take turns."""

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        """With no `socket`, uses $KJIT_SOCKET, or else the user's default."""
        self._connection = _native.connect(*([] if socket is None else [os.fsencode(socket)]))
        self._posted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind:
            self._posted = False  # its error would hide this one
        self.close()

    def close(self) -> None:
        """Waits for posted jobs, raises the error of one, and frees the unnamed buffers."""
        try:
            if self._posted:
                self.sync()
        except Error as error:
            if error.kind != "disconnected":
                raise
        finally:
            _native.close(self._connection)

    def call(self, method: str, /, **params: Any) -> dict[str, Any]:
        """Any method of the protocol."""
        return dict(json.loads(_native.call(self._connection, method, json.dumps(plain(params)))))

    def sync(self) -> None:
        """Waits for every job sent so far, and raises the error of a posted one."""
        self.call("sync")

    def job(self, **keys: Any) -> Job:
        """Any job of the protocol, such as job(steps=[...], repeat=100)."""
        return Job(self, {key: value for key, value in keys.items() if value is not None})

    def kernel(self, source: str | Path, entry: str, **keys: Any) -> Job:
        """CUDA C++, or a Path to it. `keys` are a job's, such as type, block and defines."""
        if isinstance(source, Path):
            folders = [source.absolute().parent, *keys.get("include_dirs", [])]
            keys = {"source_name": source.name, **keys, "include_dirs": folders}
            source = source.read_text("utf-8", "replace")
        return self.job(source=source, entry=entry, **keys)

    def template(self, name: str, **keys: Any) -> Job:
        """One of the daemon's templates, such as "dot"."""
        return self.job(template=name, **keys)

    def buffer(self, contents: ArrayLike, **options: Any) -> Buffer:
        """Copies an array to the device. `options` are name, readonly and device."""
        array = packed(contents)
        return self._create(type_code(array.dtype), array.shape, array, options)

    def zeros(self, shape: ShapeLike, dtype: DTypeLike, **options: Any) -> Buffer:
        """A buffer of zeros, with the same options."""
        extents = shape_of(shape)
        return self._create(type_code(dtype), extents, extents, options)

    def find_buffer(self, name: str) -> Buffer:
        """A buffer that any client made with this name."""
        for entry in self.call("buffer.list")["buffers"]:
            if entry["buffer"] == name:
                allocation = Allocation(self, name, owned=False)
                return Buffer(allocation, type_code(entry["type"]), tuple(entry["shape"]))
        raise Error("not_found", f"there is no buffer called {name!r}", "buffer")

    def host_array(self, shape: ShapeLike, dtype: DTypeLike) -> Array:
        """Zeros in memory shared with the daemon, which the GPU copies directly. Slow to make."""
        extents, element = shape_of(shape), dtype_of(type_code(dtype))
        memory = _native.host_alloc(self._connection, math.prod(extents) * element.itemsize)
        return np.ndarray(extents, element, memory)

    def _create(
        self, code: int, shape: Shape, contents: Array | Shape, options: dict[str, Any]
    ) -> Buffer:
        handle = _native.buffer_create(self._connection, code, contents, json.dumps(plain(options)))
        return Buffer(Allocation(self, handle, owned="name" not in options), code, shape)

    def _template_outputs(self) -> dict[str, list[str]]:
        return {each["name"]: each["outputs"] for each in self.call("templates")["templates"]}
