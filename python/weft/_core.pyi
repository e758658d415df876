"""The compiled part of the package. Import its names from weft."""

import enum
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar

import weft._errors
import weft._options
import weft._types
import weft._values

VERSION: str = "0.1.0"

class Access(enum.Enum):
    """What peers may do to memory. Atomics need READ_WRITE."""

    LOCAL = 0

    READ = 1

    WRITE = 2

    READ_WRITE = 3

class Path(enum.Enum):
    """How gets and puts through a key travel."""

    NATIVE = 0

    MAPPED = 1

    CHECKED = 2

    DEVICE_RING = 3

class MemoryKind(enum.Enum):
    """Where memory is."""

    HOST = 0

    CUDA = 1

    DMABUF = 2

class LinkLayer(enum.Enum):
    """What an RDMA port is wired to."""

    INFINIBAND = 0

    ETHERNET = 1

class PortState(enum.Enum):
    """Only an ACTIVE port is used."""

    DOWN = 0

    INIT = 1

    ARMED = 2

    ACTIVE = 3

class GidType(enum.Enum):
    """The protocol of a port's address."""

    INFINIBAND = 0

    ROCE_V1 = 1

    ROCE_V2 = 2

class RailState(enum.Enum):
    """Whether a rail carries data."""

    CONNECTING = 0

    UP = 1

    DOWN = 2

class OperationKind(enum.Enum):
    """What an OperationRecord is of."""

    SEND = 0

    RECV = 1

    PUT = 2

    GET = 3

    ATOMIC = 4

class Mailbox:
    def __init__(self) -> None: ...
    def fileno(self) -> int: ...
    def take(self) -> list[Any]: ...

def courier_mailboxes() -> list[Mailbox]: ...
def close_workers_for_good() -> None: ...

T_co = TypeVar("T_co", covariant=True)

class Op(Coroutine[Any, Any, T_co]):
    """
    An operation that has started. Wait for it, poll it, or await it.

    It keeps its buffers alive, and they belong to it until it ends. If nobody keeps
    it, it still runs to its end, and a failure goes to the log. Any thread may use
    it.
    """

    def wait(self, timeout: float | None = None) -> T_co:
        """
        Return the result, or raise the error, as often as it is called.

        After `timeout` seconds, cancel the operation and raise TimeoutError. Ctrl-C
        interrupts the wait, and the operation is then cancelled if it is dropped.
        """

    def wait_for(self, timeout: float | None) -> bool:
        """Wait for up to `timeout` seconds, and return done(). Never cancels."""

    def done(self) -> bool:
        """Whether it has ended, so that wait() returns at once."""

    def cancel(self) -> None:
        """
        End it with weft.CancelledError, unless it has ended. Its buffers are free on return.

        A cancelled receive loses nothing. A cancelled put may have taken effect, in
        whole or in part.
        """

    def with_timeout(self, timeout: float | None) -> Self:
        """Have it end with TimeoutError after `timeout` seconds, and return it."""

    def __await__(self) -> Generator[Any, None, T_co]: ...
    def send(self, value: Any, /) -> Any:
        """For asyncio's tasks."""

    def throw(self, error: Any, /, *more: Any) -> Any:
        """For asyncio's tasks."""

    def close(self) -> None:
        """For asyncio's tasks. The same as cancel."""

    def _consumed(self) -> bool: ...
    def _notify(self, mailbox: Mailbox, token: int) -> None: ...

def when_any(ops: Iterable[Op[Any]]) -> Op[int]:
    """
    Give the index of the first of one worker's operations to end.

    Cancelling it, or its timeout, cancels none of them. Keep them to take their
    results: a receive or an accept that is dropped after this is cancelled.
    """

class LocalSlice:
    """
    A range of registered memory, which it keeps alive.

    It offers its bytes in place, to memoryview, numpy.frombuffer and
    torch.from_dlpack.
    """

    def __len__(self) -> int: ...
    @property
    def size(self) -> int:
        """In bytes."""

    def __getitem__(self, arg: slice, /) -> LocalSlice:
        """A range of its bytes, which stops at its end as Python's slices do."""

    def slice(self, offset: int, length: int) -> LocalSlice:
        """
        `length` bytes at `offset`. OutOfRangeError if they reach past its end.
        """

    @property
    def kind(self) -> MemoryKind:
        """Where the memory is."""

    @property
    def address(self) -> int:
        """Where it starts, for a kernel. 0 for a dma-buf."""

    def __dlpack__(
        self,
        *,
        stream: object | None = None,
        max_version: object | None = None,
        dl_device: object | None = None,
        copy: bool | None = None,
    ) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class _View(LocalSlice):
    pass

class MemoryHandle(LocalSlice):
    """
    Registered memory. It stays so while this, a slice, an array or an operation holds it.

    Keep it for as long as peers use its key.
    """

    def pack_key(self) -> bytes:
        """
        What a connected peer needs to reach the memory. Whoever has it has the handle's rights.
        """

    @property
    def reason(self) -> str:
        """For device memory, how RDMA devices reach it, or why they do not."""

    def close(self) -> None:
        """
        Cut peers off from the memory now, and let it go.

        Operations that use it are cancelled. As with mmap, it raises BufferError while
        there are arrays or views that were made from this handle.
        """

    @property
    def closed(self) -> bool:
        """Whether close has been called."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...

def pack_keys(handles: Iterable[MemoryHandle]) -> bytes:
    """The keys of all `handles`, for Endpoint.unpack_keys."""

class PoolBuffer(LocalSlice):
    """A part of a MemoryPool, which gets it back once nothing holds it."""

    @property
    def offset(self) -> int:
        """Where a peer finds it in the pool's key."""

    def close(self) -> None:
        """Give it back now, as MemoryHandle.close does."""

    @property
    def closed(self) -> bool:
        """Whether close has been called."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...

class MemoryPool:
    """Buffers from memory that is allocated and registered once."""

    def __init__(self, transport: Transport, size: int | str, access: Access = Access.LOCAL) -> None: ...
    def allocate(self, size: int | str, alignment: int = 64) -> PoolBuffer:
        """
        A buffer, with whatever its last user left in it. ResourceExhaustedError if there is no room.
        """

    @property
    def size(self) -> int:
        """In bytes."""

    @property
    def available(self) -> int:
        """The free bytes, which need not be in one piece."""

    def pack_key(self) -> bytes:
        """One key for the whole pool, free parts included."""

class RemoteSlice:
    """A range of a peer's memory."""

    def __len__(self) -> int: ...
    @property
    def size(self) -> int:
        """In bytes."""

    def __getitem__(self, arg: slice, /) -> RemoteSlice:
        """A range of its bytes, which stops at its end as Python's slices do."""

    def slice(self, offset: int, length: int) -> RemoteSlice:
        """
        `length` bytes at `offset`. OutOfRangeError if they reach past its end.
        """

class RemoteKey(RemoteSlice):
    """A peer's memory, as seen through the endpoint that unpacked the key."""

    @property
    def path(self) -> Path:
        """How gets and puts through it travel."""

    @property
    def access(self) -> Access:
        """What it allows."""

class Endpoint:
    """
    One end of a connection: messages, a byte stream, and get and put.

    No call blocks: each starts an operation. As a context manager it closes, and
    waits for that, or aborts after an exception. If it is dropped while it is open,
    the peer gets an error after the sends that were done.
    """

    @property
    def worker(self) -> Worker:
        """The worker that this belongs to."""

    @property
    def transport(self) -> Transport:
        """The transport that this belongs to."""

    def send(self, data: weft._types.Data | Sequence[weft._types.Data], tag: int = 0) -> Op[None]:
        """
        Send a message. A list or a tuple is sent as its concatenation.

        It arrives after this endpoint's earlier puts and messages. `tag` travels beside
        it, and receives do not match on it.
        """

    def send_ahead(self, data: weft._types.Data, tag: int = 0) -> Op[None]:
        """
        Send up to 4 KiB that wait for neither earlier puts nor earlier sends: a heartbeat, or an abort.
        """

    def recv(self) -> Op[weft._values.Message]:
        """
        Receive the next message. EOFError once the peer has closed and its messages are read.
        """

    def recv_into(self, into: weft._types.Data) -> Op[weft._values.MessageInfo]:
        """
        Receive the next message in place. ResourceExhaustedError if it is larger than `into`; it then stays queued.
        """

    def peek(self) -> Op[weft._values.MessageInfo]:
        """Give the size and tag of the next message, which stays queued."""

    def stream_send(self, data: weft._types.Data) -> Op[None]:
        """Send bytes on the stream, which is apart from the messages."""

    def stream_recv(self, into: weft._types.Data) -> Op[int]:
        """
        Receive what is there, at least one byte, and give the count. 0 is the end of the stream.
        """

    def stream_recv_all(self, into: weft._types.Data) -> Op[None]:
        """
        Fill `into` from the stream, or take nothing. EOFError if the stream ends first.
        """

    def stream_shutdown(self) -> Op[None]:
        """End the outgoing stream after the earlier sends. All else goes on."""

    def unpack_key(self, packed: weft._types.Data) -> RemoteKey:
        """Take what the peer's pack_key gave."""

    def unpack_keys(self, packed: weft._types.Data) -> list[RemoteKey]:
        """Take what the peer's pack_keys gave, in its order."""

    def put(
        self, data: weft._types.Data, to: RemoteSlice, notice: weft._values.Notice | None | None = None
    ) -> Op[None]:
        """
        Write `data` to the peer's memory, which has the same size.

        It is done when the peer's side has acknowledged it. The peer receives `notice`
        as a message once every byte has landed, and not otherwise.
        """

    def get(
        self, into: weft._types.Data, source: RemoteSlice, notice: weft._values.Notice | None | None = None
    ) -> Op[None]:
        """
        Read the peer's memory into `into`, which has the same size.

        The peer receives `notice` as a message once the bytes are here.
        """

    def put_batch(
        self, pieces: Iterable[tuple[weft._types.Data, RemoteSlice]], notice: weft._values.Notice | None | None = None
    ) -> Op[None]:
        """Put each (local, remote) pair, as one operation."""

    def get_batch(
        self, pieces: Iterable[tuple[weft._types.Data, RemoteSlice]], notice: weft._values.Notice | None | None = None
    ) -> Op[None]:
        """Get each (local, remote) pair, as one operation."""

    def put_pages(
        self,
        layers: weft._types.Data | Sequence[weft._types.Data],
        indices: weft._types.Indices,
        remote_layers: RemoteSlice | Iterable[RemoteSlice],
        remote_indices: weft._types.Indices,
        size: int | str,
        *,
        stride: int | str = 0,
        remote_stride: int | str = 0,
        notice: weft._values.Notice | None | None = None,
    ) -> Op[None]:
        """
        Put page indices[i] of each layer to page remote_indices[i] of the peer's.

        Page n is `size` bytes at n times that side's stride, which is `size` if it is 0.
        It is refused whole, before anything moves, if a page lies outside any layer.
        """

    def get_pages(
        self,
        layers: weft._types.Data | Sequence[weft._types.Data],
        indices: weft._types.Indices,
        remote_layers: RemoteSlice | Iterable[RemoteSlice],
        remote_indices: weft._types.Indices,
        size: int | str,
        *,
        stride: int | str = 0,
        remote_stride: int | str = 0,
        notice: weft._values.Notice | None | None = None,
    ) -> Op[None]:
        """As put_pages, in the other direction."""

    def post_put(self, data: weft._types.Data, to: RemoteSlice) -> None:
        """
        Put a copy of up to 64 KiB of host memory, with no operation.

        flush reports its failure. ResourceExhaustedError while 1024 wait to leave: see
        writable. For more bytes, call put and drop what it returns.
        """

    def writable(self) -> Op[None]:
        """Done when post_put has room."""

    def flush(self) -> Op[None]:
        """
        Done when all earlier gets, puts and atomics are. It raises the failure of a put that nobody kept.
        """

    def fence(self) -> None:
        """Make later gets, puts and atomics take effect after earlier ones."""

    def fetch_add(self, word: RemoteSlice, addend: int) -> Op[int]:
        """Add to 8 aligned bytes, modulo 2**64, and give their earlier value."""

    def compare_swap(self, word: RemoteSlice, expected: int, desired: int) -> Op[int]:
        """
        Set 8 aligned bytes if they hold `expected`, and give their earlier value.
        """

    def grant_access(
        self, memory: weft._types.Data | Sequence[weft._types.Data], access: Access, *, require_native: bool = False
    ) -> Op[Grant]:
        """
        Give this peer alone `access` to some memory, whatever its own key allows.

        A list or a tuple is addressed as its concatenation.
        """

    def close(self) -> Op[None]:
        """
        Finish the pending sends, gets and puts, and end the connection cleanly.

        It is done once the peer's library holds all that was sent.
        """

    def abort(self) -> None:
        """
        Cancel all that is pending, and give the peer an error. Even sends that were done may be lost.
        """

    def when_closed(self) -> Op[None]:
        """
        Done when the connection is over. It raises the failure, unless either side closed it cleanly.
        """

    def __aenter__(self) -> Awaitable[Endpoint]: ...
    def __aexit__(self, *error: object) -> Awaitable[None]: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...
    @property
    def error(self) -> weft._errors.Error | None:
        """None while it can send, and then the first reason why it cannot."""

    @property
    def peer_id(self) -> int:
        """Names the peer's transport. A peer that restarts has another."""

    @property
    def description(self) -> weft._values.Description:
        """What the connection runs on now."""

    def counters(self) -> weft._values.Counters:
        """Its totals since it connected."""

class Grant:
    """
    One peer's access to some memory, which it keeps alive. Dropping it, or leaving it as a context manager, revokes it.
    """

    def pack_key(self) -> bytes:
        """The key for that peer's unpack_key."""

    @property
    def path(self) -> Path:
        """The path that the key takes there."""

    def revoke(self) -> Op[None]:
        """
        Once this is done, the peer reaches nothing through the grant. It needs no help from the peer.
        """

    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...

class ConnectionRequest:
    """A caller that waits to be let in. Dropping it rejects."""

    @property
    def peer(self) -> str:
        """The caller's address."""

    def accept(self, worker: Worker) -> Op[Endpoint]:
        """Let it in, on any worker of the listener's transport."""

    def reject(self) -> None:
        """Have its connect raise PermissionError."""

class Listener:
    """A TCP port at which peers connect. A context manager."""

    @property
    def worker(self) -> Worker:
        """The worker that this belongs to."""

    @property
    def transport(self) -> Transport:
        """The transport that this belongs to."""

    @property
    def address(self) -> str:
        """What to give to Worker.connect."""

    def accept(self) -> Op[Endpoint]:
        """Let the next caller in. Its connect is pending until then."""

    def next_request(self) -> Op[ConnectionRequest]:
        """Give the next caller before it is let in. Use either this or accept."""

    def close(self) -> None:
        """Turn waiting callers away. Endpoints that were accepted live on."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...

class Invitation:
    """Half of a connection that needs no listener."""

    @property
    def ticket(self) -> bytes:
        """For the peer, by any channel."""

    def connect(self, peer_ticket: weft._types.Data) -> Op[Endpoint]:
        """Use the invitation up. Both sides call this, within connect_timeout."""

class Worker:
    """
    The event loop that endpoints live on. A context manager.

    It progresses on a thread of its own, without the GIL, and any thread may use it
    and all that came from it. It lives as long as any of that does.
    """

    @property
    def transport(self) -> Transport:
        """The transport that made it."""

    def listen(self, address: str) -> Listener:
        """Listen at "host:port". Port 0 picks one."""

    def connect(self, address: str) -> Op[Endpoint]:
        """Connect to a listener. ConnectionError if nothing listens there."""

    def invite(self, host: str = "") -> Invitation:
        """
        Start a connection without a listener. `host` is the local address at which the peer reaches this side; by default, any.
        """

    def sleep(self, seconds: float) -> Op[None]:
        """Done after that time: a timer for when_any."""

    def wait_for_cuda_stream(self, stream: weft._types.CudaStream) -> Op[None]:
        """
        Done when the work that is now on a CUDA stream is.

        Weft orders nothing behind kernels: wait for this, and then put what they wrote.
        It takes a stream of PyTorch, CuPy or cuda.core, or a cudaStream_t as an integer.
        """

    def close(self) -> None:
        """
        End its endpoints and listeners, and its thread.

        Pending sends, gets and puts first get up to close_timeout, except where an
        exception ends a `with` block. All else is cancelled.
        """

    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...

class Transport:
    """
    Registers memory and makes workers: see create_transport. A context manager.
    """

    def create_worker(self, *, spin: float | None = None) -> Worker:
        """
        Start a worker. It polls for `spin` seconds before it sleeps: 200 microseconds by default.
        """

    @property
    def backend(self) -> str:
        """Such as "ucx", "verbs", "libfabric" or "tcp"."""

    @property
    def reason(self) -> str:
        """Why that backend was chosen."""

    def stats(self) -> weft._values.Stats:
        """The totals of all its workers, past and present."""

    def close(self) -> None:
        """Close its workers. Its memory stays until that is closed or dropped."""

    def register(
        self,
        memory: weft._types.Data,
        access: Access = Access.LOCAL,
        *,
        devices: weft._options.DeviceFilter | None | None = None,
    ) -> MemoryHandle:
        """
        Register an array, a tensor or any buffer in place, on the host or a GPU.

        It is slow, and on RDMA it locks the pages: do it once. The handle keeps `memory`
        alive. With `devices`, only those RDMA devices serve it.
        """

    def allocate(self, size: int | str, access: Access = Access.LOCAL) -> MemoryHandle:
        """Zeroed memory, which peers on this host map: the fastest path there."""

    def allocate_cuda(self, device: int, size: int | str, access: Access = Access.LOCAL) -> MemoryHandle:
        """As allocate, on a GPU. torch.from_dlpack makes a tensor of it."""

    def register_dmabuf(self, fd: int, offset: int, size: int | str, access: Access = Access.LOCAL) -> MemoryHandle:
        """Register part of any device's dma-buf. It needs the verbs backend."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...

def open_transport(options: object) -> Transport: ...
def list_devices() -> list[weft._values.Device]:
    """Every RDMA port of this host, active or not."""

def find_devices(
    filter: weft._options.DeviceFilter | None | None = None, interfaces: Sequence[str] = ()
) -> list[weft._values.Device]:
    """The active ports that match. UnavailableError says why there are none."""

class Group:
    """
    Peers by rank: group[2] is the endpoint to rank 2.

    Lists are by rank, and the caller's own entry is ignored, or None. If any entry
    of a result fails, the first such error is raised, and its `results` is the list,
    with the errors in it. Every member makes the same collective calls in the same
    order, one at a time. As a context manager it closes, or after an exception
    aborts.
    """

    @property
    def worker(self) -> Worker:
        """The worker that this belongs to."""

    @property
    def transport(self) -> Transport:
        """The transport that this belongs to."""

    @property
    def rank(self) -> int:
        """The caller's rank."""

    @property
    def size(self) -> int:
        """The number of members."""

    def __len__(self) -> int: ...
    def __getitem__(self, arg: int, /) -> Endpoint: ...
    def __iter__(self) -> Iterator[Endpoint | None]: ...
    def close(self) -> Op[list[None]]:
        """Close the endpoint to every peer."""

    def scatter_send(
        self, messages: Iterable[weft._types.Data | None], tag: int = 0, timeout: float | None = None
    ) -> Op[list[None]]:
        """Send each peer its own message."""

    def gather_recv(self, timeout: float | None = None) -> Op[list[weft._values.Message | None]]:
        """
        Receive a message from each peer. Cancelling it, unlike `timeout`, discards those that have come.
        """

    def scatter_put(
        self, pieces: Iterable[tuple[weft._types.Data, RemoteSlice] | None], timeout: float | None = None
    ) -> Op[list[None]]:
        """Put a (local, remote) pair to each peer."""

    def gather_get(
        self, pieces: Iterable[tuple[weft._types.Data, RemoteSlice] | None], timeout: float | None = None
    ) -> Op[list[None]]:
        """Get a (local, remote) pair from each peer."""

    def multicast(self, message: weft._types.Data, tag: int = 0, timeout: float | None = None) -> Op[list[None]]:
        """Send every peer the same message."""

    def multicast_put(
        self, data: weft._types.Data, to: Iterable[RemoteSlice | None], timeout: float | None = None
    ) -> Op[list[None]]:
        """Put the same bytes to every peer."""

    def all_gather(self, mine: weft._types.Data, timeout: float | None = None) -> Op[list[bytes]]:
        """A collective: give every member's bytes, the caller's included."""

    def exchange_keys(
        self, mine: MemoryHandle | Iterable[weft._types.Data | None], timeout: float | None = None
    ) -> Op[list[RemoteKey | None]]:
        """
        A collective: give every peer's key. It takes one handle for all, or a packed key for each.
        """

    def barrier(self, timeout: float | None = None) -> Op[None]:
        """
        A collective: done once every member has called it. It does not complete puts: flush first.
        """

    def broadcast(self, root: int, data: weft._types.Data, timeout: float | None = None) -> Op[None]:
        """A collective: fill every member's `data` from the root's, in place."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...
    @staticmethod
    def from_endpoints(
        worker: Worker, rank: int, endpoints: Iterable[Endpoint | None], timeout: float | None = None
    ) -> Op[Group]:
        """
        Form a group of endpoints by rank, with None for the caller's own.

        It uses them up. They may be an earlier group's, which is how survivors regroup.
        """

def join_from_environment(worker: Worker, *, job_id: str = "", timeout: float | None = 60.0, host: str = "") -> Group:
    """
    Join the group that torchrun, mpirun or srun has started, and return it.

    Like each join, it blocks until this member is connected to all the others.
    `job_id` keeps another job's processes out. `host` is the local address at which
    peers reach this member.
    """

def join_at_root(
    worker: Worker, rank: int, size: int, root: str, *, job_id: str = "", timeout: float | None = 60.0, host: str = ""
) -> Group:
    """Join a group whose rank 0 listens at `root`, "host:port"."""

def join_by_addresses(
    worker: Worker,
    rank: int,
    addresses: Sequence[str],
    *,
    job_id: str = "",
    timeout: float | None = 60.0,
    host: str = "",
) -> Group:
    """Join a group whose rank i listens at addresses[i]."""

def join_by_all_gather(
    worker: Worker,
    rank: int,
    size: int,
    all_gather: Callable[[bytes], Iterable[bytes]],
    *,
    job_id: str = "",
    timeout: float | None = 60.0,
    host: str = "",
) -> Group:
    """
    Join a group through one call of `all_gather`, which takes this member's bytes and returns every member's, by rank.
    """
