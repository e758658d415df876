"""What Weft sends and reports. The headers of the same C++ names say more."""

from __future__ import annotations

import builtins
import dataclasses
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from weft._core import GidType, LinkLayer, OperationKind, PortState, RailState
    from weft._errors import Error
    from weft._types import Data


class Message(NamedTuple):
    """What Endpoint.recv gives."""

    bytes: builtins.bytes
    tag: int


class MessageInfo(NamedTuple):
    """What Endpoint.recv_into and Endpoint.peek give."""

    size: int
    tag: int


class Notice(NamedTuple):
    """A message of up to 64 KiB that the peer receives once every byte of a put or get has moved."""

    tag: int
    bytes: Data = b""


@dataclasses.dataclass(frozen=True)
class Rail:
    """A pair of RDMA ports that an endpoint uses or has used, and the bytes that this side has moved on it."""

    local: str
    remote: str
    state: RailState
    bytes: int


@dataclasses.dataclass(frozen=True)
class Description:
    """What a connection runs on. str() gives it as one line."""

    backend: str
    peer: str
    device: str
    lanes: str
    rdma: bool
    fallback: str
    """Why it does not run on the transport's own backend. Empty if it does."""
    rails: tuple[Rail, ...]
    _line: str = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return self._line


@dataclasses.dataclass(frozen=True)
class Counters:
    """An endpoint's totals. Sends, gets and puts count when they are accepted, and receives when they end."""

    stream_bytes_sent: int
    stream_bytes_received: int
    messages_sent: int
    messages_received: int
    message_bytes_sent: int
    message_bytes_received: int
    puts: int
    gets: int
    atomics: int
    put_bytes: int
    get_bytes: int
    transfers: int
    doorbells: int
    zero_copy_bytes: int
    credit_stalls: int
    errors: int
    fallbacks: int
    timeouts: int
    grant_fallbacks: int
    failovers: int


@dataclasses.dataclass(frozen=True)
class Stats:
    """A transport's totals. Each is exact, but they are not taken at one instant."""

    native_bytes: int
    mapped_bytes: int
    checked_bytes: int
    device_ring_bytes: int
    staged_bytes: int
    sent_bytes: int
    received_bytes: int
    rails: dict[tuple[str, str], int]
    """Bytes, by local and remote port."""
    bytes_in_flight: int
    pinned_bytes: int
    timeouts: int
    failovers: int
    fallbacks: dict[str, int]
    """How often something took a slower way, by reason."""
    latency: dict[float, int]
    """A sample of gets and puts: how many took up to so many seconds, and longer than the entry before."""
    latency_sum: float
    _prometheus: str = dataclasses.field(repr=False)

    def to_prometheus(self) -> str:
        """Return them in Prometheus' text format."""
        return self._prometheus


@dataclasses.dataclass(frozen=True)
class OperationRecord:
    """An operation that has ended, for on_operation. Its times are as time.time() gives them."""

    kind: OperationKind
    peer: str
    bytes: int
    start: float
    end: float
    error: Error | None


@dataclasses.dataclass(frozen=True)
class Gid:
    """One of an RDMA port's addresses."""

    index: int
    address: str
    type: GidType
    interface: str


@dataclasses.dataclass(frozen=True)
class Device:
    """One port of one RDMA device. `mtu` is 0, and `numa_node` is -1, if it is unknown."""

    name: str
    port: int
    state: PortState
    link_layer: LinkLayer
    gbps: float
    mtu: int
    numa_node: int
    gids: tuple[Gid, ...]
    interfaces: tuple[str, ...]
    pci_path: str
