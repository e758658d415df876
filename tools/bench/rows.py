"""The benchmark's rows: what is measured, against what, and the target."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

HOST_SUITES = ("tcp", "shm", "ucx-tcp", "fi-tcp", "scale")
PYTHON_SUITES = ("python",)
RDMA_SUITES = ("verbs", "ucx-rdma", "fi-verbs", "scale-rdma")
RAIL_FABRICS = {"rails-verbs": "verbs", "rails-ucx": "ucx-rdma"}
RAIL_SUITES = tuple(RAIL_FABRICS)

# An object of the output that --json prints: a measured row, or a part of one.
Json = dict[str, Any]


class Work(NamedTuple):
    """One iteration: `count` transfers of `size` bytes. work.h has the kinds."""

    kind: str
    size: int
    count: int = 1  # type: ignore[assignment]  # Hides tuple.count, which nothing calls.
    skew: int = 0


class Side(NamedTuple):
    """A pair of peer processes. peer.h explains the fields that it is given."""

    name: str
    program: str
    fabric: str
    memory: int
    variant: str = ""
    endpoints: int = 1
    # The shortest time in which the cost of taking a timing disappears.
    sample_seconds: float = 4e-6
    # Whether it burns a core between its rounds, and so must be stopped.
    spins: bool = False
    # On rails: how many it may use, and the wire whose address it dials.
    max_rails: int = 1
    dials: int = 0


# Each baseline, with the target for Weft against it, or None.
Baselines = dict[Side, float | None]


class Row(NamedTuple):
    suite: str
    name: str
    work: Work | None
    weft: Side
    baselines: Baselines
    # The function of measure.py or rails.py that runs the row.
    method: str = "speed"
    # The target of a method that needs no baseline.
    target: float | None = None


# The fields of a Row after its suite, with or without the last one or two.
_Entries = Iterator[
    tuple[str, Work | None, Side, Baselines]
    | tuple[str, Work | None, Side, Baselines, str]
    | tuple[str, Work | None, Side, Baselines, str, float]
]


def size_name(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size} B"


def _sides(fabric: str) -> tuple[Side, Side]:
    """Weft and the raw library under it."""
    # On RDMA, memory is locked, and an ordinary user may lock 8 MiB.
    memory = 32 * MIB if fabric in HOST_SUITES else MIB
    raws = {"verbs": ("raw verbs", "verbs_peer"), "fi": ("raw libfabric", "libfabric_peer")}
    raw = raws.get(fabric.partition("-")[0], ("raw ucp", "ucp_peer"))
    return Side("weft", "weft_peer", fabric, memory), Side(*raw, fabric, memory)


def _at_its_best(raw: Side, kind: str) -> Side:
    """On shared memory, raw ucp has other settings for puts."""
    return raw._replace(variant="no-cma") if raw.fabric == "shm" and "put" in kind else raw


def _pages(*sizes: int) -> Iterator[tuple[str, Work]]:
    """8 MiB of pages of each size, put and got."""
    for size in sizes or (256, 4 * KIB, 32 * KIB):
        for kind in ("put", "get"):
            yield f"{size_name(size)} pages {kind}", Work(f"{kind}-pages", size, 8 * MIB // size)


def _tcp() -> _Entries:
    weft, ucp = _sides("tcp")
    socket = ucp._replace(name="socket", program="socket_peer")
    yield "8 B put", Work("put", 8), weft, {ucp: 1.0}
    yield "8 B get", Work("get", 8), weft, {ucp: 1.05}
    yield "8 B stream round trip", Work("stream-echo", 8), weft, {ucp: 1.05, socket: None}
    yield "8 B message round trip", Work("message-echo", 8), weft, {ucp: 1.05}
    for count, size, over_ucp, over_socket in (
        (4096, 64, 100, 0.85),
        (2048, 4 * KIB, 6, 0.95),
        (1024, 16 * KIB, 2, 0.95),
    ):
        for kind in ("put", "get"):
            name = f"{count} x {size_name(size)} scattered {kind}"
            yield name, Work(f"{kind}-batch", size, count), weft, {ucp: over_ucp, socket: over_socket}
    for name, work in _pages():
        yield name, work, weft, {socket: 1.0}
    yield "4 KiB pages get, worst alignment", Work("get-pages", 4 * KIB, 2048), weft, {}, "alignment", 0.8
    yield "posting 160 x 2048 pages", Work("post-pages", 256, 2048), weft, {}, "posting", 50
    for kind in ("put", "get", "stream"):
        yield f"1 MiB {kind}", Work(kind, MIB, 16), weft, {ucp: 0.95, socket: 0.95}
    yield "64 B stream burst", Work("stream", 64, 1024), weft, {ucp: 10}


def _ucx_tcp() -> _Entries:
    """The ucx backend by name, over UCX's own TCP."""
    weft, ucp = _sides("tcp")
    weft = weft._replace(variant="ucx")
    yield "8 B get", Work("get", 8), weft, {ucp: 1.0}
    yield "8 B stream round trip", Work("stream-echo", 8), weft, {ucp: 0.97}
    yield "2048 x 4 KiB scattered put", Work("put-batch", 4 * KIB, 2048), weft, {ucp: 6}
    yield "1 MiB stream", Work("stream", MIB, 16), weft, {ucp: 0.95}


def _shm(bulk: int) -> _Entries:
    weft, ucp = _sides("shm")
    memcpy = ucp._replace(name="memcpy", program="memcpy_peer")
    # Each timing hands over to TensorPipe's thread and back.
    ring = ucp._replace(name="TensorPipe", program="tensorpipe_peer", sample_seconds=1e-3, spins=True)
    cma = ring._replace(name="TensorPipe cma", variant="cma")
    for name, kind in (("8 B posted puts", "posted-put"), ("8 B gets", "get")):
        yield name, Work(kind, 8, 1024), weft, {_at_its_best(ucp, kind): 1.0, memcpy: None}
    for kind in ("put", "get"):
        yield f"1 MiB {kind}", Work(kind, MIB, 16), weft, {memcpy: 0.95, _at_its_best(ucp, kind): None}
    for name, work in _pages():
        yield name, work, weft, {memcpy: 1.1}
    for name, work in _pages():
        yield f"{name}, worst alignment", work, weft, {}, "alignment", 0.8
    registered = weft._replace(variant="registered")
    for name, work in _pages(4 * KIB):
        yield f"registered {name}", work, registered, {memcpy: 0.7}
    large = bulk // 16
    kernel = memcpy._replace(name="process_vm_writev", variant="cma", memory=large)
    name = f"registered {size_name(large)} put, 4 busy processes"
    yield name, Work("put", large), registered._replace(memory=large), {kernel: 0.8}, "contended"
    yield "8 B stream round trip", Work("stream-echo", 8), weft, {ucp: 0.8}
    yield "1 MiB stream", Work("stream", MIB, 16), weft, {ucp: 0.8}
    yield "8 B message round trip", Work("message-echo", 8), weft, {ring: 1.5, ucp: None}
    yield "1 MiB messages", Work("messages", MIB, 16), weft, {ring: 1.5, cma: 1.2, ucp: None}


def _python(bulk: int) -> _Entries:
    """Weft from Python. The pages fill half of `bulk`, and their gaps the rest."""
    work = Work("put-cache", 32 * KIB, 64 * max(1, bulk // (4 * MIB)))
    memory = 2 * work.size * work.count
    for where, fabric, variant, over_gloo in (
        ("mapped", "shm", "", 3.0),
        ("registered", "shm", "registered", 3.0),
        ("TCP", "tcp", "", 1.5),
    ):
        weft = Side("weft", "python_peer.py", fabric, memory, variant)
        compiled = weft._replace(name="C++", program="weft_peer")
        yield (
            f"64 x {work.count // 64} pages put, {where}",
            work,
            weft,
            {compiled: 0.95, Side("Gloo", weft.program, "tcp", memory, "gloo"): over_gloo},
        )
    weft = Side("weft", "python_peer.py", "shm", MIB, sample_seconds=2e-5)
    yield "64 B message round trip", Work("message-echo", 64), weft, {weft._replace(name="Pipe", variant="pipe"): 1.0}


def _rdma(fabric: str) -> _Entries:
    weft, raw = _sides(fabric)
    for size, count in ((8, 1), (MIB, 2)):
        for kind in ("put", "get"):
            yield f"{size_name(size)} {kind}", Work(kind, size, count), weft, {raw: 0.95}
    yield "8 B stream round trip", Work("stream-echo", 8), weft, {raw: 0.8}
    yield "1 MiB stream", Work("stream", MIB, 2), weft, {raw: 0.8}
    if fabric == "verbs":
        # Which way of waiting is faster depends on the device, so both must be matched.
        spinning = raw._replace(name="rsocket", program="socket_peer")
        blocking = spinning._replace(name="rsocket blocking", variant="blocking")
        rsockets: Baselines = {spinning: 1.0, blocking: 1.0}
        yield "64 B stream round trip", Work("stream-echo", 64), weft, rsockets
        yield "64 B stream burst", Work("stream", 64, 256), weft, rsockets
        yield "64 KiB stream", Work("stream", 64 * KIB, 16), weft, rsockets


def _libfabric(fabric: str) -> _Entries:
    weft, raw = _sides(fabric)
    on_host = fabric in HOST_SUITES
    for size, count, target in ((8, 1, 0.9), (MIB, 16 if on_host else 2, 0.95)):
        for kind in ("put", "get"):
            yield f"{size_name(size)} {kind}", Work(kind, size, count), weft, {raw: target}
    for name, work in _pages(4 * KIB):
        yield name, work if on_host else work._replace(count=64), weft, {raw: 1.0}


def _crowd(fabric: str, endpoints: int) -> _Entries:
    weft = _sides(fabric)[0]._replace(memory=MIB)
    crowded = weft._replace(endpoints=endpoints)
    name = f"{fabric}: 1 of {endpoints} endpoints busy"
    yield name, Work("message-echo", 8), crowded, {weft._replace(name="weft alone"): 0.9}
    yield f"{fabric}: memory per idle endpoint", None, crowded, {}, "memory", 32 * KIB


def _scale(endpoints: int, bulk: int) -> _Entries:
    yield from _crowd("tcp", endpoints)
    yield from _crowd("shm", endpoints)
    weft = _sides("tcp")[0]._replace(memory=bulk)
    for kind in ("get", "stream"):
        # It may wait for 16 MiB: the window, both sockets' buffers and a few chunks.
        name = f"tcp: message behind {size_name(bulk)} {kind}"
        yield name, Work(f"behind-{kind}", bulk), weft, {}, "overtaking", bulk / (16 * MIB)
    large = bulk // 4
    for small, kind in (
        ("get behind {} get", "get-behind-get"),
        ("SendAhead behind {} put", "ahead-of-put"),
        ("SendAhead behind {} send", "ahead-of-send"),
    ):
        name = "tcp: " + small.format(size_name(large))
        yield name, Work(kind, large), weft._replace(memory=large), {}, "overtaking", large / (4 * MIB)
    # Each timing starts a thread.
    one = _sides("shm")[0]._replace(name="one thread", sample_seconds=0.01)
    two = one._replace(name="weft", variant="two-threads")
    yield "shm: posted puts on two threads", Work("posted-put", 8, 2048), two, {one: 1.8}


def _rails(fabric: str) -> _Entries:
    one = Side("one rail", "rails_peer", fabric, 8 * MIB)
    two = one._replace(name="weft", max_rails=2)
    puts = Work("put", MIB, 8)
    yield "2 rails", puts, two, {one: None}, "even", 1.8
    yield "4 rails", puts, two._replace(max_rails=4), {one: None}, "even", 3.4
    slow = one._replace(name="the slow one", dials=1)
    yield "2 rails, one at a quarter", puts, two, {one: None, slow: None}, "uneven", 0.85
    for role in ("initiator", "target"):
        yield f"messages' rail down at {role}", Work(f"cut-{role}", 8), two, {}, "message_rail_fails", 50
        yield f"other rail down at {role}", Work(f"cut-{role}", 8), two, {}, "other_rail_fails", 50


def standard(suite: str, endpoints: int | None, bulk: int) -> list[Row]:
    """The rows of a suite. `endpoints` is None for the suite's own number."""
    suites: dict[str, Callable[[], _Entries]] = {
        "tcp": _tcp,
        "shm": lambda: _shm(bulk),
        "ucx-tcp": _ucx_tcp,
        "scale": lambda: _scale(endpoints or 1000, bulk),
        "python": lambda: _python(bulk),
        "verbs": lambda: _rdma("verbs"),
        "ucx-rdma": lambda: _rdma("ucx-rdma"),
        "fi-tcp": lambda: _libfabric("fi-tcp"),
        "fi-verbs": lambda: _libfabric("fi-verbs"),
        "scale-rdma": lambda: _crowd("verbs", endpoints or 256),
    }
    entries = _rails(RAIL_FABRICS[suite]) if suite in RAIL_SUITES else suites[suite]()
    return [Row(suite, *entry) for entry in entries]


def sweep(suite: str) -> list[Row]:
    """Put, get and stream at each size, with many transfers in flight."""
    if suite.startswith(("python", "scale", "rails", "fi-")) or suite == "ucx-tcp":
        return []
    weft, raw = _sides(suite)
    volume = 16 * MIB if suite in HOST_SUITES else 2 * MIB
    works = [
        Work(kind, size, min(256, volume // size))
        for kind in ("put", "get", "stream")
        for size in (16 << shift for shift in range(0, 17, 2))
    ]
    return [
        Row(suite, f"{size_name(work.size)} {work.kind}", work, weft, {_at_its_best(raw, work.kind): None})
        for work in works
    ]


def instructions() -> list[Row]:
    return [
        Row(suite, name, work, weft._replace(variant="poll"), {raw: None}, "instructions", target)
        for suite in ("verbs", "ucx-rdma")
        for weft, raw in [_sides(suite)]
        for name, work, target in (
            ("per posted put", Work("posted-put", 8, 256), 120),
            ("per batch piece", Work("put-batch", 64, 256), 50),
            ("per put with its completion", Work("put", 8), 400),
            ("per page", Work("put-pages", 256, 1024), 25),
        )
    ]
