"""NumPy's types and shapes as the library's."""

import operator
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._native import TYPES

Array = NDArray[Any]
Shape = tuple[int, ...]
ShapeLike = SupportsIndex | Sequence[SupportsIndex]

WIRE_NAMES = {code: wire for code, wire, _ in TYPES}
_NUMPY_NAMES = {code: name for code, _, name in TYPES}
_CODES = {name: code for code, *names in TYPES for name in names}
_CODES["bool"] = _CODES["u8"]


def type_code(kind: DTypeLike) -> int:
    """A string is kjit's name before it is NumPy's: "i8" has 8 bits."""
    name = kind if isinstance(kind, str) and kind in _CODES else np.dtype(kind).name
    if name not in _CODES:
        raise TypeError(
            f"kjit has no element type for {np.dtype(kind)}; convert the array with astype(), or "
            "pass its bytes with view(numpy.uint8)"
        )
    return _CODES[name]


@cache
def dtype_of(code: int) -> np.dtype[Any]:
    name = _NUMPY_NAMES[code]
    return np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def shape_of(shape: ShapeLike) -> Shape:
    extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if any(extent < 0 for extent in extents):
        raise ValueError(f"the shape {extents} has a negative extent")
    return extents


def packed(contents: ArrayLike) -> Array:
    """The array itself if it is row-major and in this machine's byte order, or else a copy."""
    array = np.asanyarray(contents)
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError("a kernel would ignore this array's mask; pass its filled() values")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")
