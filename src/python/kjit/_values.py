"""Python's values as a job's: in its JSON, or as the tuples that the extension takes."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._buffer import Buffer
from ._types import (
    INOUT,
    INPUT,
    JSON,
    OUTPUT,
    UNTYPED,
    WIRE_NAMES,
    Array,
    native_code,
    packed,
    type_code,
)


class out:
    """Marks an array that is only written: it starts as zeros on the device, and is not sent."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array


def var(name: str) -> dict[str, str]:
    """A place in a job's description that each call fills with its keyword of this name."""
    return {"var": name}


def plain(value: Any, arrays: dict[str, Any] | None = None) -> Any:
    """The value as JSON has it. Arrays and buffers become vars, and are entered in `arrays`."""
    if isinstance(value, np.ndarray | out | Buffer | bytes | np.void) and arrays is not None:
        same = (name for name, known in arrays.items() if known is value)
        name = next(same, f"#{len(arrays)}")
        arrays[name] = value
        return var(name)
    if isinstance(value, Mapping):
        return {key: plain(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item, arrays) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, np.dtype | type):
        return WIRE_NAMES[type_code(value)]
    if isinstance(value, int) and abs(value) >= 2**53:
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, Buffer):
        return {"buffer": value.handle, "offset": value.offset, "shape": value.shape}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def encode(value: Any, written: bool, returning: list[tuple[Array, Array]]) -> Any:
    """Enters each array that the job will write in `returning`, beside the copy that travels."""
    if isinstance(value, np.ndarray):
        direction = INOUT if written else INPUT
    elif isinstance(value, int | float | str):
        return value
    elif isinstance(value, Buffer):
        return value._argument
    elif isinstance(value, out):
        value, direction = value.array, OUTPUT
    elif isinstance(value, bytes | np.void):
        return INPUT, UNTYPED, value if isinstance(value, bytes) else value.tobytes()
    elif isinstance(value, np.generic):
        return value.item()
    elif value is None or isinstance(value, list | tuple | range | Mapping):
        return JSON, json.dumps(plain(value))
    else:
        raise TypeError(
            f"a {type(value).__name__} cannot be a job's value; pass a number, a NumPy array or "
            "a kjit.Buffer"
        )
    array, flags, code = value, value.flags, native_code(value.dtype)
    if not (code and flags.c_contiguous and type(value) is np.ndarray):
        array = packed(value)
        code = native_code(array.dtype)
    if direction != INPUT:
        if not flags.writeable:
            raise ValueError(
                "a read-only array is given where the job may write; pass a copy, or declare the "
                "kernel's pointer const"
            )
        for earlier, _ in returning:
            if np.shares_memory(earlier, value):
                raise ValueError(
                    "two arrays that the job may write overlap, so one copy would undo the other; "
                    "declare the pointer that is only read const"
                )
        returning.append((value, array))
    return direction, code, array
