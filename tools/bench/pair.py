"""Starts the two processes of a side, and gives them orders. See peer.cc."""

import contextlib
import mmap
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from rows import Side, Work

ROLES = ("initiator", "target")
_PATIENCE = 30  # Seconds that a process may take to end.

# What a peer says, as names and values.
Answer = dict[str, str]
# Gives the command to run a peer under, from its side and role.
Wrapper = Callable[[Side, str], list[str]]


class Failure(Exception):
    """A side could not run, or delivered the wrong bytes."""


class Host(NamedTuple):
    """Where and how peers run."""

    programs: str
    cpus: Sequence[int]
    address: str = "127.0.0.1"
    interface: str = "lo"
    # Seconds that a peer may take to answer.
    timeout: float = 60
    wrapper: Wrapper = lambda side, role: []
    # The command that runs the peers that are written in Python.
    python: Sequence[str] = ()


def library_path(side: Side) -> dict[str, str]:
    """The variable, if any, that has raw ucp load the UCX that Weft is told to load.

    On RDMA, Weft needs that directory too: a newer UCX may bring its own
    libibverbs, and finds no device with the one that the verbs backend links.
    A newer libfabric does not even load with it.
    """
    on_libfabric = side.fabric.startswith("fi-")
    library = os.environ.get("WEFT_LIBFABRIC_LIBRARY" if on_libfabric else "WEFT_UCX_LIBRARY")
    if library and (on_libfabric or side.program == "ucp_peer" or side.fabric == "ucx-rdma"):
        paths = [os.path.dirname(library), os.environ.get("LD_LIBRARY_PATH")]
        return {"LD_LIBRARY_PATH": ":".join(filter(None, paths))}
    return {}


def _program(side: Side, host: Host) -> list[str]:
    if side.program.endswith(".py"):
        return [*host.python, os.path.join(os.path.dirname(__file__), side.program)]
    return [os.path.join(host.programs, side.program)]


class Pair:
    """A side's connected processes. They sleep between rounds."""

    def __init__(self, side: Side, host: Host) -> None:
        self.side = side
        self.cpus = host.cpus
        self.rounds = 0
        self._host = host
        self._processes: list[subprocess.Popen[bytes]] = []
        self._controls: list[socket.socket] = []
        try:
            self._start()
            # What each process said on connecting.
            self.facts = self._answers(self._controls)
        except BaseException:
            self.close(patience=0)
            raise
        self._pause(signal.SIGSTOP)

    def run(
        self, work: Work, samples: int, repeat: int = 1, pause_us: int = 0, seeds: tuple[int, int] | None = None
    ) -> Answer:
        """Runs a round, and returns the initiator's answer. The bytes are new each time."""
        self.rounds += 1
        self._pause(signal.SIGCONT)
        answers = self._order(
            {
                control: f"{work.kind} {work.size} {work.count} {work.skew} {samples} {repeat} {seed} {pause_us}"
                for control, seed in zip(self._controls, seeds or (self.rounds, self.rounds))
            }
        )
        self._pause(signal.SIGSTOP)
        return answers[0]

    def close(self, patience: float = _PATIENCE) -> None:
        """Ends the processes. A profiler around them needs time to write its file."""
        self._pause(signal.SIGCONT)
        for control in self._controls:
            control.close()
        for process in self._processes:
            try:
                process.wait(patience)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _start(self) -> None:
        side, host = self.side, self._host
        partners = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with partners[0], partners[1], open(os.memfd_create("board"), "wb") as board:
            board.truncate(mmap.PAGESIZE)
            for index, role in enumerate(ROLES):
                arguments = {
                    "role": role,
                    "fabric": side.fabric,
                    "variant": side.variant,
                    "memory": side.memory,
                    "endpoints": side.endpoints,
                    "address": host.address,
                    "interface": host.interface,
                    "cpu": host.cpus[index],
                    "partner_cpu": host.cpus[1 - index],
                    "partner": partners[index].fileno(),
                    "board": board.fileno(),
                }
                command = [*host.wrapper(side, role), *_program(side, host)]
                command += [f"{name}={value}" for name, value in arguments.items()]
                self._spawn(command, (partners[index].fileno(), board.fileno()))

    def _spawn(self, command: list[str], descriptors: Sequence[int]) -> None:
        control, theirs = socket.socketpair()
        self._controls.append(control)
        with theirs:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=sys.stderr,  # UCX logs to standard output.
                    pass_fds=descriptors,
                    env=os.environ | library_path(self.side),
                    start_new_session=True,
                )
            except OSError as error:
                raise Failure(f"{self.side.name}: {error}") from error
        self._processes.append(process)

    def _pause(self, number: signal.Signals) -> None:
        if self.side.spins:
            for process in self._processes:
                if process.poll() is None:
                    os.killpg(process.pid, number)

    def _order(self, orders: Mapping[socket.socket, str]) -> list[Answer]:
        for control, order in orders.items():
            with contextlib.suppress(ConnectionError):  # Its answer says why it has gone.
                control.sendall(f"{order}\n".encode())
        return self._answers(list(orders))

    def _answers(self, controls: Sequence[socket.socket]) -> list[Answer]:
        deadline = time.monotonic() + self._host.timeout
        texts = {control: b"\n" for control in controls}
        answers: dict[socket.socket, Answer] = {}
        while waiting := [control for control in controls if control not in answers]:
            ready = select.select(waiting, [], [], max(0, deadline - time.monotonic()))[0]
            if not ready:
                raise self._failure(waiting[0], f"no answer in {self._host.timeout:g} s")
            for control in ready:
                texts[control] += self._read(control)
                if texts[control].endswith(b"\n\n"):
                    lines = texts[control].decode(errors="replace").split("\n")
                    answers[control] = dict(line.split(" ", 1) for line in lines if line)
                    if "error" in answers[control]:
                        raise self._failure(control, answers[control]["error"])
        return [answers[control] for control in controls]

    def _read(self, control: socket.socket) -> bytes:
        with contextlib.suppress(ConnectionError):
            if data := control.recv(1 << 20):
                return data
        reason: str | None = "hung up"
        with contextlib.suppress(subprocess.TimeoutExpired, IndexError):  # A target may be in another guest.
            status = self._processes[self._role_of(control)].wait(5)
            reason = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise self._failure(control, reason)

    def _role_of(self, control: socket.socket) -> int:
        return self._controls.index(control)

    def _failure(self, control: socket.socket, reason: str | None) -> Failure:
        return Failure(f"{self.side.name}, {ROLES[self._role_of(control)]}: {reason}")


P = TypeVar("P", bound=Pair)


class Pairs(Generic[P]):
    """Keeps a pair for as long as rows need it, since starting one is slow in the guest."""

    def __init__(self, host: Host, kind: type[P]) -> None:
        self._host = host
        self._kind = kind
        self._pairs: dict[Side, P] = {}

    def get(self, side: Side) -> P:
        if side not in self._pairs:
            self._pairs[side] = self._kind(side, self._host)
        return self._pairs[side]

    def close(self, keep: Container[Side] = (), patience: float = _PATIENCE) -> None:
        for side in [side for side in self._pairs if side not in keep]:
            self._pairs.pop(side).close(patience)
