"""The sides that are written in Python. It takes pair.py's orders as peer.cc does.

The variants are Weft ("" and "registered"), "gloo" and "pipe".
"""

import ctypes
import mmap
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable

import torch
import torch.distributed as distributed

import weft

LAYERS = 64  # As Work::kCacheLayers.
PR_SET_PDEATHSIG = 1

# One process's part of one iteration. The target has none in a put.
Step = Callable[[], object] | None


class Setup:
    def __init__(self, arguments: dict[str, str]) -> None:
        self.initiator = arguments["role"] == "initiator"
        self.shared_memory = arguments["fabric"] == "shm"
        self.variant = arguments["variant"]
        self.memory = int(arguments["memory"])
        self.partner = socket.socket(fileno=int(arguments["partner"]))

    def swap(self, mine: bytes = b"here") -> bytes:
        self.partner.send(mine)
        return self.partner.recv(1 << 14)


class Cache:
    """The pages of a Work, in each side's own random order, with a gap after each."""

    def __init__(self, memory: torch.Tensor, size: int, count: int) -> None:
        self.size = size
        self.layers = memory[: 2 * size * count].view(torch.int64).view(LAYERS, -1, size // 8)
        generator = torch.Generator().manual_seed(1)
        self.sent, self.received = (2 * torch.randperm(count // LAYERS, generator=generator) for _ in range(2))

    def _pattern(self, layer: int, seed: int) -> torch.Tensor:
        words = self.layers[layer].numel() // 2
        return (torch.arange(words) + (seed << 40) + layer * words + 1).view(len(self.sent), -1)

    def fill(self, seed: int) -> None:
        for number, layer in enumerate(self.layers):
            layer[self.sent] = self._pattern(number, seed)

    def holds(self, seed: int) -> bool:
        return all(
            torch.equal(layer[self.received], self._pattern(number, seed)) and not layer[1::2].any()
            for number, layer in enumerate(self.layers)
        )


class Side:
    memory: torch.Tensor
    link: str

    def put_cache(self, cache: Cache) -> Step:
        raise NotImplementedError

    def echo(self, message: bytes) -> Step:
        """The initiator's step returns what came back."""
        raise NotImplementedError


class Weft(Side):
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        options = weft.UcxOptions(shared_memory=setup.shared_memory)
        transport = weft.create_transport("tcp", interfaces="lo", ucx=options)
        invitation = transport.create_worker().invite()
        self._peer = invitation.connect(setup.swap(invitation.ticket)).wait()
        if setup.shared_memory and setup.variant != "registered":
            self._handle = transport.allocate(setup.memory, weft.Access.READ_WRITE)
        else:
            self._handle = transport.register(own_memory(setup.memory), weft.Access.READ_WRITE)
        self.memory = torch.from_dlpack(self._handle)
        self._key = self._peer.unpack_key(setup.swap(self._handle.pack_key()))
        self.link = f"{self._peer.description.lanes}, {self._key.path.name.lower()} path"

    def put_cache(self, cache: Cache) -> Step:
        if not self._setup.initiator:
            return None
        span = cache.layers[0].nbytes
        mine = [self._handle.slice(layer * span, span) for layer in range(LAYERS)]
        theirs = [self._key.slice(layer * span, span) for layer in range(LAYERS)]
        return lambda: self._peer.put_pages(mine, cache.sent, theirs, cache.received, size=cache.size).wait()

    def echo(self, message: bytes) -> Step:
        peer = self._peer

        def ask() -> bytes:
            peer.send(message).wait()
            return peer.recv().wait().bytes

        def answer() -> None:
            peer.send(peer.recv().wait().bytes).wait()

        if self._setup.initiator:
            return ask
        return answer


class Gloo(Side):
    """A layer at a time, with two in flight, so that the steps overlap and stay in the processor's cache."""

    link = "tcp"

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.memory = own_memory(setup.memory)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        with tempfile.TemporaryDirectory() as mine:
            directory = min(mine, setup.swap(mine.encode()).decode())
            store = distributed.FileStore(f"{directory}/store", 2)
            distributed.init_process_group("gloo", store=store, rank=int(not setup.initiator), world_size=2)
            distributed.barrier()

    def put_cache(self, cache: Cache) -> Step:
        staging = torch.zeros(2, len(cache.sent), cache.size // 8, dtype=torch.int64)
        done = torch.zeros(1)

        def send() -> None:
            sends: list[distributed.Work] = []
            for number, layer in enumerate(cache.layers):
                if number >= 2:
                    sends[number - 2].wait()
                torch.index_select(layer, 0, cache.sent, out=staging[number % 2])
                sends.append(distributed.isend(staging[number % 2], 1))
            for sending in sends[-2:]:
                sending.wait()
            distributed.recv(done, 1)

        def receive() -> None:
            receives = [distributed.irecv(buffer, 0) for buffer in staging]
            for number, layer in enumerate(cache.layers):
                receives[number].wait()
                layer.index_copy_(0, cache.received, staging[number % 2])
                if number + 2 < LAYERS:
                    receives.append(distributed.irecv(staging[number % 2], 0))
            distributed.send(done, 0)

        return send if self._setup.initiator else receive


class Pipe(Side):
    link = "a Unix socket"

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        if setup.initiator:
            self._pipe, theirs = multiprocessing.Pipe()
            socket.send_fds(setup.partner, [b"pipe"], [theirs.fileno()])
        else:
            self._pipe = multiprocessing.connection.Connection(socket.recv_fds(setup.partner, 4, 1)[1][0])

    def echo(self, message: bytes) -> Step:
        pipe = self._pipe

        def ask() -> bytes:
            pipe.send_bytes(message)
            return pipe.recv_bytes()

        def answer() -> None:
            pipe.send_bytes(pipe.recv_bytes())

        if self._setup.initiator:
            return ask
        return answer


def own_memory(size: int) -> torch.Tensor:
    """In huge pages where the system offers them, as the C++ sides have theirs."""
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(pages, dtype=torch.uint8)


def run_round(setup: Setup, side: Side, order: str) -> str:
    kind, *numbers = order.split()
    size, count, _, samples, repeat, seed, _ = map(int, numbers)
    message = seed.to_bytes(8, "little") * (size // 8)
    cache = Cache(side.memory, size, count) if kind == "put-cache" else None
    if cache and setup.initiator:
        cache.fill(seed)
    elif cache:
        cache.layers.zero_()
    step = side.put_cache(cache) if cache else side.echo(message)

    setup.swap()
    times, result = [time.perf_counter_ns()], None
    for _ in range(samples if step else 0):
        for _ in range(repeat):
            result = step and step()
        times.append(time.perf_counter_ns())
    setup.swap()

    if (cache and not setup.initiator and not cache.holds(seed)) or (
        not cache and setup.initiator and result != message
    ):
        return "error wrong bytes"
    return "samples_ns " + " ".join(str(end - start) for start, end in zip(times, times[1:]))


def main() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    arguments = dict(argument.split("=", 1) for argument in sys.argv[1:])
    os.sched_setaffinity(0, {int(arguments["cpu"])})  # Threads inherit it.
    torch.set_num_threads(1)
    setup = Setup(arguments)
    sides: dict[str, Callable[[Setup], Side]] = {"gloo": Gloo, "pipe": Pipe}
    side = sides.get(setup.variant, Weft)(setup)
    with socket.socket(fileno=os.dup(0)) as control:
        control.sendall(f"link {side.link}\n\n".encode())
        for order in sys.stdin:
            control.sendall(f"{run_round(setup, side, order)}\n\n".encode())


if __name__ == "__main__":
    main()
