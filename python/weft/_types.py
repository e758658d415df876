"""The types of arguments."""

import array
import mmap
from collections.abc import Iterable
from typing import Any, Protocol, SupportsIndex, TypeAlias


class SupportsBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class SupportsDlpack(Protocol):
    @property
    def __dlpack__(self) -> Any: ...


class SupportsToList(Protocol):
    def tolist(self) -> Any: ...


Data: TypeAlias = "bytes | bytearray | memoryview | mmap.mmap | array.array[Any] | SupportsBuffer | SupportsDlpack"
"""Contiguous memory: a LocalSlice, or anything with the buffer protocol or DLPack."""

Indices: TypeAlias = Iterable[SupportsIndex] | SupportsToList
"""Page numbers: a list, or an array or a tensor of integers."""

CudaStream: TypeAlias = Any
"""A stream of PyTorch, CuPy or cuda.core, or a cudaStream_t as an integer."""
