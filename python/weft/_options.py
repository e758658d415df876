"""create_transport and its options. None stands for Weft's default."""

import dataclasses
import types
from collections.abc import Callable, Iterable, Mapping

from weft import _core, _courier
from weft._values import OperationRecord


def _names(names: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(names, str):
        return tuple(name for name in map(str.strip, names.split(",")) if name)
    return None if names is None else tuple(names)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceFilter:
    """Matches the active RDMA ports that meet every condition that is set."""

    names: str | Iterable[str] | None = None
    """Any of these, as a list or with commas."""
    port: int | None = None
    link_layer: _core.LinkLayer | None = None
    min_gbps: float | None = None
    numa_node: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", _names(self.names))


@dataclasses.dataclass(frozen=True, kw_only=True)
class RdmaOptions:
    """The settings of every queue pair, on UCX and verbs."""

    send_depth: int | None = None
    receive_depth: int | None = None
    inline_size: int | None = None
    retry_count: int | None = None
    ack_timeout: float | None = None
    traffic_class: int | None = None
    max_transfer_size: int | str | None = None
    max_rails: int | None = None
    """1 turns striping and fail-over off."""
    gid_index: int | None = None
    partition_key: int | None = None
    relaxed_ordering: bool | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class UcxOptions:
    """The settings of the UCX backend, but for the first, which holds on every backend."""

    shared_memory: bool | None = None
    """False keeps processes on one host from using shared memory."""
    force_native: bool | None = None
    config: Mapping[str, str] | None = None
    """UCX's own settings, without the "UCX_" prefix."""
    library: str | None = None
    """The path of libucp."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class VerbsOptions:
    """The settings of the verbs backend."""

    max_windows: int | None = None
    cpu_atomics: bool | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class LibfabricOptions:
    """The settings of the libfabric backend. Setting either makes "auto" try it first."""

    provider: str | None = None
    """Such as "efa", "cxi", "verbs" or "tcp"."""
    library: str | None = None
    """The path of libfabric."""


_KINDS: dict[str, type] = {
    "devices": DeviceFilter,
    "rdma": RdmaOptions,
    "ucx": UcxOptions,
    "verbs": VerbsOptions,
    "libfabric": LibfabricOptions,
}


def create_transport(
    backend: str = "auto",
    *,
    require_rdma: bool = False,
    interfaces: str | Iterable[str] | None = None,
    devices: DeviceFilter | None = None,
    window: int | str | None = None,
    max_message_size: int | str | None = None,
    connect_timeout: float | None = None,
    close_timeout: float | None = None,
    peer_timeout: float | None = None,
    rdma: RdmaOptions | None = None,
    ucx: UcxOptions | None = None,
    verbs: VerbsOptions | None = None,
    libfabric: LibfabricOptions | None = None,
    on_operation: Callable[[OperationRecord], object] | None = None,
) -> _core.Transport:
    """Choose a backend, and return its transport.

    "auto" takes UCX where that has RDMA, else verbs where there is a usable device,
    else libfabric where it has one, else TCP and shared memory. A named backend never
    falls back.

    `interfaces` are those that may be used, as a list or with commas. Sizes are bytes,
    or text such as "4 MiB". Times are seconds, and math.inf is for ever. `on_operation`
    hears of each operation soon after it ends, on a thread of Weft's.
    """
    interfaces = _names(interfaces)
    options = types.SimpleNamespace(**locals())
    for name, kind in _KINDS.items():
        if not isinstance(value := getattr(options, name), kind | None):
            raise TypeError(f"{name} must be a weft.{kind.__name__}, not {type(value).__name__}")
    _courier.start()
    return _core.open_transport(options)
