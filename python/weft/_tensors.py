"""What the frameworks need before their memory can be taken in place. It imports none of them."""

import functools
import operator
import os
import sys
from typing import Any

from weft._errors import InvalidArgumentError


def _move_unless_pinned(storage: Any, method: str, process: int, *arguments: object) -> object:
    # A forked child has its own copy of the memory, which no peer reaches.
    if os.getpid() == process and not _stays_in_place(storage, method):
        raise BufferError("Weft is using this tensor's memory: close its handle, or wait for its operation, first")
    return getattr(type(storage), method)(storage, *arguments)


def _stays_in_place(storage: Any, method: str) -> bool:
    """Sharing moves nothing that is already shared in the same way."""
    if method == "resize_" or not storage.is_shared():
        return False
    try:
        storage._get_shared_fd()
    except RuntimeError:
        return method == "_share_filename_cpu_"
    return method == "_share_fd_cpu_"


class _Pin:
    """While one lives, a storage's methods that would free its memory raise, as a bytearray's do.

    FSDP calls the first. The others copy a tensor to shared memory, for another process.
    """

    _MOVERS = "resize_", "_share_fd_cpu_", "_share_filename_cpu_"

    def __init__(self, storage: Any) -> None:
        self._storage = storage
        self._pins = vars(storage).setdefault("_weft_pins", set())
        self._pins.add(id(self))
        self._guard()

    def _guard(self) -> None:
        for method in self._MOVERS:
            setattr(self._storage, method, functools.partial(_move_unless_pinned, self._storage, method, os.getpid()))

    def __del__(self) -> None:
        self._pins.discard(id(self))
        if self._pins:
            return
        for method in self._MOVERS:
            vars(self._storage).pop(method, None)
        if self._pins:  # Another thread's has come meanwhile.
            self._guard()


def expose(data: Any) -> tuple[object, ...]:
    """For an object that gave no buffer, return a memoryview or a DLPack capsule, and what else must be kept."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.Tensor):
        return _expose_tensor(torch, data)
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(data, numpy.ndarray) and not data.dtype.hasobject:
        # The buffer protocol has no format for dates, or for the types of ml_dtypes.
        return (memoryview(data.view(f"V{data.itemsize}")),)
    if hasattr(data, "__dlpack__"):
        try:
            return (data.__dlpack__(max_version=(1, 0), copy=False),)
        except TypeError:
            return (data.__dlpack__(),)
    if isinstance(data, str):
        raise TypeError("Weft moves bytes, not text: use str.encode()")
    return (memoryview(data),)  # It raises the reason.


def _expose_tensor(torch: Any, tensor: Any) -> tuple[object, ...]:
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized or tensor.is_nested:
        raise InvalidArgumentError("the tensor is sparse, nested, quantized or meta, so it is not plain memory")
    if tensor.is_conj() or tensor.is_neg():
        raise InvalidArgumentError("the tensor's memory does not hold its values: use resolve_conj() and resolve_neg()")
    # This one keeps the storage even if the caller's is given another, as by `tensor.data = ...`.
    tensor = tensor.detach()
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise InvalidArgumentError(
            f"a {type(tensor).__name__} wraps its memory: give the tensor inside it, such as a DTensor's to_local()"
        )
    if tensor.is_cuda:
        # Weft's copies wait for no kernel, and the tensor may be the result of one that is still queued.
        torch.cuda.current_stream(tensor.device).synchronize()
    if tensor.element_size() == 1:
        tensor = tensor.view(torch.uint8)  # DLPack's codes for fp8 are recent.
    storage, end = tensor.untyped_storage(), tensor.storage_offset() * tensor.element_size() + tensor.nbytes
    if tensor.nbytes and tensor.is_contiguous() and end > storage.nbytes():
        raise InvalidArgumentError("the tensor's storage has been freed or shrunk")
    return torch.utils.dlpack.to_dlpack(tensor), _Pin(storage)


def stream_handle(stream: Any) -> int:
    """Return the cudaStream_t of a framework's stream."""
    if hasattr(stream, "__cuda_stream__"):
        return operator.index(stream.__cuda_stream__()[1])
    return operator.index(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
