"""Python's values as a job's: in its JSON, or as the tuples that the extension takes."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from . import _native
from ._buffer import Buffer
from ._types import WIRE_NAMES, Array, packed, type_code

MOST_AXES = 8
NUMBERS = int, float, np.integer, np.floating

_seen_types: dict[np.dtype[Any], int] = {}


class _Described:
    def __init__(self, argument: str | bytes | Array) -> None:
        self._argument = argument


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


def as_json(value: Any) -> Any:
    """A value that becomes part of the job's description."""
    return _Described(json.dumps(plain(value)))


def convert(value: Any, written: bool, returning: list[tuple[Array, Array]]) -> Any:
    """A form that the extension takes. Enters a written array, and its copy, in `returning`."""
    if isinstance(value, np.ndarray):
        return _convert_array(value, written, returning)
    if isinstance(value, out):
        if not isinstance(value.array, np.ndarray):
            raise TypeError("kjit.out() takes a NumPy array; a buffer needs no marking")
        return out(_convert_array(value.array, True, returning))
    if isinstance(value, bytes | np.void):
        return _Described(value if isinstance(value, bytes) else value.tobytes())
    if isinstance(value, list | tuple | range) and (doubles := _as_doubles(value)) is not None:
        return _Described(doubles)
    if value is None or isinstance(value, list | tuple | range | Mapping):
        return as_json(value)
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int | float | str | Buffer | _Described):
        return value
    raise TypeError(
        f"a job's value cannot be of type {type(value).__name__}; pass a number, a NumPy array or "
        "a kjit.Buffer"
    )


def _as_doubles(items: Sequence[Any]) -> Array | None:
    """None unless they are evenly nested numbers that doubles hold exactly."""
    level = items
    for _ in range(MOST_AXES - 1):
        if not set(map(type, level)) <= {list, tuple, range}:
            break
        level = list(chain.from_iterable(level))
    if not level or not all(issubclass(kind, NUMBERS) for kind in set(map(type, level))):
        return None
    try:
        doubles = np.array(items, np.float64)
    except (OverflowError, ValueError):
        return None
    sizes = abs(doubles)
    return doubles if sizes.max() < 2**53 or not (sizes[sizes >= 2**53] < np.inf).any() else None


def _convert_array(array: Array, written: bool, returning: list[tuple[Array, Array]]) -> Array:
    copy = packed(array)
    if copy.dtype not in _seen_types:
        _seen_types[copy.dtype] = type_code(copy.dtype)
    if not written:
        return copy
    if not array.flags.writeable:
        raise ValueError(
            "a read-only array is given where the job may write; pass a copy, or declare the "
            "kernel's pointer const"
        )
    if any(np.shares_memory(array, earlier) for earlier, _ in returning):
        raise ValueError(
            "two arrays that the job may write overlap, so one copy would undo the other; "
            "declare the pointer that is only read const"
        )
    returning.append((array, copy))
    return copy


_native.recognize(np.ndarray, out, _seen_types)
