"""Streams, messages and remote get/put of registered memory, on RDMA, shared memory and TCP.

    transport = weft.create_transport()
    worker = transport.create_worker()
    endpoint = worker.connect("10.0.0.2:4711").wait(timeout=5)
    key = endpoint.unpack_key(endpoint.recv().wait().bytes)
    endpoint.get(tensor, key).wait()  # Or `await`.

Start with create_transport and Endpoint. Weft logs to the logger "weft".
"""

# The compiled part finds these in sys.modules.
from weft import _asyncio, _courier, _errors, _tensors, _values  # noqa: F401

# isort: split
from weft import _core as _core
from weft._core import (
    Access,
    ConnectionRequest,
    Endpoint,
    GidType,
    Grant,
    Group,
    Invitation,
    LinkLayer,
    Listener,
    LocalSlice,
    MemoryHandle,
    MemoryKind,
    MemoryPool,
    Op,
    OperationKind,
    Path,
    PoolBuffer,
    PortState,
    RailState,
    RemoteKey,
    RemoteSlice,
    Transport,
    Worker,
    find_devices,
    join_at_root,
    join_by_addresses,
    join_by_all_gather,
    join_from_environment,
    list_devices,
    pack_keys,
    when_any,
)
from weft._errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    EndOfDataError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
    UnimplementedError,
)
from weft._options import DeviceFilter, LibfabricOptions, RdmaOptions, UcxOptions, VerbsOptions, create_transport
from weft._types import Data
from weft._values import Counters, Description, Device, Gid, Message, MessageInfo, Notice, OperationRecord, Rail, Stats

__version__ = _core.VERSION

__all__ = [
    "AbortedError",
    "Access",
    "AlreadyExistsError",
    "CancelledError",
    "ConnectionRequest",
    "Counters",
    "Data",
    "DataLossError",
    "DeadlineExceededError",
    "Description",
    "Device",
    "DeviceFilter",
    "EndOfDataError",
    "Endpoint",
    "Error",
    "FailedPreconditionError",
    "Gid",
    "GidType",
    "Grant",
    "Group",
    "InvalidArgumentError",
    "Invitation",
    "LibfabricOptions",
    "LinkLayer",
    "Listener",
    "LocalSlice",
    "MemoryHandle",
    "MemoryKind",
    "MemoryPool",
    "Message",
    "MessageInfo",
    "Notice",
    "Op",
    "OperationKind",
    "OperationRecord",
    "OutOfRangeError",
    "Path",
    "PermissionDeniedError",
    "PoolBuffer",
    "PortState",
    "Rail",
    "RailState",
    "RdmaOptions",
    "RemoteKey",
    "RemoteSlice",
    "ResourceExhaustedError",
    "Stats",
    "Transport",
    "UcxOptions",
    "UnavailableError",
    "UnimplementedError",
    "VerbsOptions",
    "Worker",
    "create_transport",
    "find_devices",
    "join_at_root",
    "join_by_addresses",
    "join_by_all_gather",
    "join_from_environment",
    "list_devices",
    "pack_keys",
    "when_any",
]
