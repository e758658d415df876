"""The rows on rails. They run in the client of two guests that four wires join.

Each wire has a device at each end. Orders reach the target, in the server, over a
fifth wire without RDMA. See rails_peer.cc for the orders.
"""

import math
import os
import shlex
import socket
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import measure
from measure import Plan
from pair import ROLES, Answer, Failure, Pair, library_path
from rows import KIB, MIB, RAIL_FABRICS, Json, Row, Side

WHERE = "two Soft-RoCE guests"
# Bytes a second on each wire. Two emulated processors must have time to spare at the sum.
# Soft-RoCE asks for an acknowledgement every 264 KiB, and sends again after 268 ms without
# one, so no wire may be slower than about 1.2 MB/s.
_EVEN_RATES = [2_000_000] * 4
# Whichever wire becomes the second rail is a slow one.
_UNEVEN_RATES = [6_000_000] + [1_500_000] * 3
# The target's, as testing/guest/run.sh gives them.
_RAIL_ADDRESSES = ("192.0.2.1", "198.18.1.1", "198.18.2.1", "198.18.3.1")
_MANAGEMENT_ADDRESS = "198.51.100.1"
_PORTS = {fabric: 4700 + index for index, fabric in enumerate(RAIL_FABRICS.values())}
_DEPTH = 8  # Puts in flight.
_WARM_UP_SECONDS = 30
_INITIATOR, _TARGET = range(2)


def guest_options(programs: str, client: Sequence[str]) -> list[str]:
    """For run_two.sh. The server starts a target for each connection to a fabric's port."""
    server = ""
    for fabric, port in _PORTS.items():
        target = shlex.join([os.path.join(programs, "rails_peer"), "role=target", f"fabric={fabric}"])
        variables = [f"{name}={value}" for name, value in library_path(Side("", "rails_peer", fabric, 0)).items()]
        listener = ["busybox", "nc", "-ll", "-p", str(port), "-e", "/bin/sh", "-c", f"exec {target} >&2"]
        server += shlex.join(["env", *variables, *listener]) + " & "
    options = [f"--rails={len(_RAIL_ADDRESSES)}", "--management", "--ready=", "--linger=0"]
    return [*options, f"--server={server}wait", f"--client={shlex.join(client)}"]


class Rails(NamedTuple):
    """Of an endpoint, by their wires' numbers."""

    up: set[int]
    moved: dict[int, int]  # Bytes, since it connected.

    @classmethod
    def parse(cls, text: str) -> "Rails":
        """Reads entries of a port, whether it is up and its bytes, such as "rxe2:1,1,4096"."""
        rails = cls(set(), {})
        for port, up, moved in (entry.split(",") for entry in text.split()):
            wire = int(port.removeprefix("rxe").partition(":")[0])
            rails.moved[wire] = rails.moved.get(wire, 0) + int(moved)
            if up == "1":
                rails.up.add(wire)
        return rails

    def since(self, earlier: "Rails") -> dict[int, int]:
        """The bytes that each has moved."""
        return {wire: moved - earlier.moved.get(wire, 0) for wire, moved in self.moved.items()}


class RailPair(Pair):
    """An initiator in this guest, and a target in the other."""

    def _start(self) -> None:
        side = self.side
        self._controls.append(self._dial())
        port = self._answers(self._controls)[0]["port"]
        arguments = f"role=initiator fabric={side.fabric} max_rails={side.max_rails}".split()
        address = f"address={_RAIL_ADDRESSES[side.dials]}:{port}"
        self._spawn([os.path.join(self._host.programs, side.program), *arguments, address], ())
        self._controls.reverse()  # As in ROLES.

    def _dial(self) -> socket.socket:
        for _ in range(100):
            try:
                return socket.create_connection((_MANAGEMENT_ADDRESS, _PORTS[self.side.fabric]), timeout=10)
            except ConnectionRefusedError:
                time.sleep(0.1)
            except OSError as error:
                raise Failure(f"the other guest: {error}") from error
        raise Failure("the other guest does not listen")

    def _role_of(self, control: socket.socket) -> int:
        return _TARGET if control.family == socket.AF_INET else _INITIATOR

    def ask(self, role: int, *words: object) -> Answer:
        return self._order({self._controls[role]: " ".join(map(str, words))})[0]

    def shape(self, rates: Iterable[int]) -> None:
        """Limits each wire in both directions. 0 lifts the limit."""
        self._order(dict.fromkeys(self._controls, " ".join(map(str, ["shape", *rates]))))

    def rails(self) -> Rails:
        return Rails.parse(self.ask(_INITIATOR, "rails")["rails"])

    def put(self, size: int, count: int, depth: int = 1) -> list[float]:
        """Returns the seconds from each put's end to the next. The bytes are new each time."""
        extent = size * min(count, depth)
        self.rounds += 1
        self.ask(_INITIATOR, "fill", extent, self.rounds)
        answer = self.ask(_INITIATOR, "put", size, count, depth)
        self.ask(_TARGET, "check", extent, self.rounds)
        return measure.seconds_in(answer["samples_ns"])

    def warm_up(self) -> set[int]:
        """Puts until as many rails are up as may be, and returns those."""
        deadline = time.monotonic() + _WARM_UP_SECONDS
        while True:
            self.put(MIB, 1)
            if len(up := self.rails().up) >= self.side.max_rails:
                return up
            if time.monotonic() > deadline:
                raise Failure(f"{self.side.name}: only {len(up)} of {self.side.max_rails} rails came up")


def _resends() -> int:
    """How often this guest's devices have had to send again."""
    counters = Path("/sys/class/infiniband").glob("rxe*/ports/1/hw_counters/completer_retry_err")
    return sum(int(counter.read_text(encoding="ascii")) for counter in counters)


def speedup(row: Row, speeds: dict[Side, list[float]], rates: Sequence[int]) -> Json:
    """Sets Weft's bytes a second against the sum of its baselines', round by round."""
    assert row.work
    size = row.work.size
    for side in speeds.keys() & row.baselines:
        # A slow baseline would flatter Weft.
        if (filled := measure.median(speeds[side]) / rates[side.dials]) < 0.9:
            raise Failure(
                f"{side.name} fills {filled:.0%} of its wire, so that is not the bottleneck; is the host busy?"
            )
    sides = {
        side.name: measure.figures([size / speed for speed in rounds]) | {"bytes_per_second": measure.median(rounds)}
        for side, rounds in speeds.items()
    }
    if len(speeds) <= len(row.baselines):
        return {"sides": sides, "checks": []}
    sums = [sum(alone) for alone in zip(*(speeds[side] for side in row.baselines))]
    name = next(iter(row.baselines)).name if len(row.baselines) == 1 else "their sum"
    sides.setdefault(name, measure.figures([size / s for s in sums]) | {"bytes_per_second": measure.median(sums)})
    ratios = [ours / theirs for ours, theirs in zip(speeds[row.weft], sums)]
    return {"sides": sides, "checks": [measure.ratio_check(name, ratios, row.target)]}


def _stripe(row: Row, pairs: list[RailPair], plan: Plan, rates: list[int]) -> Json:
    assert row.work
    pairs[0].shape(rates)
    counts = {}
    for pair in pairs:
        plan.progress(f"warming up {pair.side.name}")
        rate = sum(rates[wire] for wire in pair.warm_up())
        # One wire's speed hardly varies, and there is no wait for a slower rail at the end.
        seconds = plan.seconds / plan.rounds / (1 if pair.side.max_rails > 1 else 3)
        counts[pair] = math.ceil(rate * seconds / row.work.size)
    resends, before = _resends(), pairs[0].rails()
    speeds: dict[Side, list[float]] = {pair.side: [] for pair in pairs}
    for number in range(plan.rounds):
        plan.progress(f"round {number + 1} of {plan.rounds}")
        for pair in pairs[:: -1 if number % 2 else 1]:
            times = pair.put(row.work.size, counts[pair], _DEPTH)
            speeds[pair.side].append(row.work.size * len(times) / sum(times))
    facts = {"wire_rates": rates, "wire_bytes": pairs[0].rails().since(before), "resends": _resends() - resends}
    return speedup(row, speeds, rates) | facts


def even(row: Row, pairs: list[RailPair], plan: Plan) -> Json:
    return _stripe(row, pairs, plan, _EVEN_RATES)


def uneven(row: Row, pairs: list[RailPair], plan: Plan) -> Json:
    return _stripe(row, pairs, plan, _UNEVEN_RATES)


def gap(resumed: float, inquiries: Iterable[tuple[float, float]]) -> float:
    """The seconds from a port's report until `resumed`, which is on this guest's clock.

    Each inquiry is when it was sent, and how long ago the peer then said the report
    was. An inquiry's own delay makes the report seem earlier, so the latest estimate is the best.
    """
    return resumed - max(sent - ago for sent, ago in inquiries)


def recovery(row: Row, gaps: list[float], round_trips: list[float]) -> Json:
    """Sets the median gap, less two round trips, against the target."""
    assert row.target is not None
    allowed = [2 * each for each in round_trips]
    excess = (measure.median(gaps) - measure.median(allowed)) * 1000
    name = "two round trips"
    return {
        "sides": {"weft": measure.figures(gaps), name: measure.figures(allowed)},
        "checks": [
            {"baseline": name, "excess": excess, "unit": "ms", "target": row.target, "met": excess <= row.target}
        ],
    }


def _message_wire(pair: RailPair) -> int:
    before = pair.rails()
    pair.ask(_INITIATOR, "send")
    pair.ask(_TARGET, "receive")
    moved = pair.rails().since(before)
    return max(moved, key=moved.__getitem__)


def _least_size_on(pair: RailPair, wire: int) -> int:
    """The smallest put that takes this wire, so that its own time counts for little."""
    for size in (8, *(16 * KIB << shift for shift in range(8))):
        before = pair.rails()
        pair.put(size, 4)
        if pair.rails().since(before).get(wire, 0) >= size:
            return size
    raise Failure(f"no put takes the rail on wire {wire}")


def _fail_over(row: Row, pair: RailPair, plan: Plan, of_messages: bool) -> Json:
    assert row.work
    role = ROLES.index(row.work.kind.removeprefix("cut-"))
    pair.shape([0] * 4)
    gaps, round_trips, sizes = [], [], []
    for number in range(plan.rounds):
        plan.progress(f"outage {number + 1} of {plan.rounds}")
        up = pair.warm_up()
        round_trips += pair.put(8, 32)
        wire = _message_wire(pair)
        wire = wire if of_messages else min(up - {wire})
        sizes.append(_least_size_on(pair, wire))
        pair.rounds += 1
        pair.ask(_INITIATOR, "fill", sizes[-1], pair.rounds)
        pair.ask(role, "cut", wire)
        resumed = int(pair.ask(_INITIATOR, "ride", sizes[-1])["resumed_ns"]) * 1e-9
        gaps.append(gap(resumed, [(time.monotonic(), int(pair.ask(role, "since")["ns"]) * 1e-9) for _ in range(5)]))
        if gaps[-1] < 0:
            raise Failure("a rail was given up before any port was down")
        pair.ask(_TARGET, "check", sizes[-1], pair.rounds)
        pair.ask(role, "restore")
    return recovery(row, gaps, round_trips) | {"gaps_ms": [each * 1000 for each in gaps], "put_sizes": sizes}


def message_rail_fails(row: Row, pairs: list[RailPair], plan: Plan) -> Json:
    return _fail_over(row, pairs[0], plan, of_messages=True)


def other_rail_fails(row: Row, pairs: list[RailPair], plan: Plan) -> Json:
    return _fail_over(row, pairs[0], plan, of_messages=False)


METHODS = {method.__name__: method for method in (even, uneven, message_rail_fails, other_rail_fails)}
