"""Groups, whose members are threads here. package_test.py has them under torchrun."""

import concurrent.futures
import contextlib
import socket
import threading

import pytest

import weft
from sharing import noise

SIZE = 3


@pytest.fixture
def addresses(link):
    """Their ports are reserved: a socket that is bound but does not listen keeps nobody from listening there."""
    with contextlib.ExitStack() as stack:
        holders = [stack.enter_context(socket.socket()) for _ in range(SIZE)]
        for holder in holders:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind((link.get("host", "127.0.0.1"), 0))
        yield ["{}:{}".format(*holder.getsockname()) for holder in holders]


@pytest.fixture
def workers(link):
    options = {"interfaces": "lo", **link}
    options.pop("host", None)
    with weft.create_transport(**options) as transport:
        yield [transport.create_worker() for _ in range(SIZE)]


def on_each(function):
    with concurrent.futures.ThreadPoolExecutor(SIZE) as pool:
        return list(pool.map(function, range(SIZE)))


@pytest.fixture
def groups(workers):
    entries, met = [None] * SIZE, threading.Barrier(SIZE, timeout=60)

    def join(rank):
        def all_gather(mine):
            entries[rank] = mine
            met.wait()
            return entries

        return weft.join_by_all_gather(workers[rank], rank, SIZE, all_gather)

    return on_each(join)


def together(ops):
    return [op.wait(timeout=60) for op in list(ops)]


@pytest.mark.parametrize("way", ["root", "addresses"])
def test_joins(workers, addresses, way):
    def join(rank):
        if way == "root":
            group = weft.join_at_root(workers[rank], rank, SIZE, addresses[0], job_id="job")
        else:
            group = weft.join_by_addresses(workers[rank], rank, addresses)
        with group:
            assert (group.rank, group.size, len(group)) == (rank, SIZE, SIZE)
            gathered = group.all_gather(bytes([rank])).wait()
            group.barrier().wait()
        return gathered

    assert on_each(join) == [[b"\0", b"\1", b"\2"]] * SIZE


def test_join_fails_with_its_cause(workers, addresses):
    with pytest.raises(TimeoutError, match="rank 1"):
        weft.join_at_root(workers[0], 0, 2, addresses[0], timeout=0.05)
    with pytest.raises(ZeroDivisionError):
        weft.join_by_all_gather(workers[0], 0, 2, lambda mine: 1 / 0)
    with pytest.raises(weft.FailedPreconditionError):
        weft.join_from_environment(workers[0])


def test_collectives_and_operations_on_every_peer(groups):
    first = groups[0]
    data = [bytearray(noise(100_000, rank)) for rank in range(SIZE)]
    together(group.broadcast(1, data[group.rank]) for group in groups)
    assert data == [noise(100_000, 1)] * SIZE

    memory = [first.transport.allocate(4, weft.Access.READ_WRITE) for _ in groups]
    keys = together(group.exchange_keys(memory[group.rank]) for group in groups)[0]
    assert keys[0] is None
    first.multicast_put(b"same", keys).wait()
    first.scatter_put([None, (b"1", keys[1][:1]), (b"2", keys[2][:1])]).wait()
    into = [bytearray(4) for _ in groups]
    assert first.gather_get(zip(into, keys)).wait() == [None] * SIZE
    assert into[1:] == [b"1ame", b"2ame"]

    first.multicast(b"all", tag=3).wait()
    first.scatter_send([None, b"one", b"two"]).wait()
    for group, own in (groups[1], b"one"), (groups[2], b"two"):
        assert together([group[0].recv(), group[0].recv()]) == [(b"all", 3), (own, 0)]
        group[0].send(own)
    assert first.gather_recv().wait() == [None, (b"one", 0), (b"two", 0)]
    with pytest.raises(IndexError):
        first[0]


def test_failed_entry_raises_with_the_rest_and_survivors_regroup(groups):
    groups[2].worker.close()
    groups[1][0].send(b"here")
    with pytest.raises(ConnectionError, match="rank 2") as failure:
        groups[0].gather_recv().wait()
    own, living, dead = failure.value.results
    assert own is None and living.bytes == b"here" and isinstance(dead, ConnectionError)

    two = together(weft.Group.from_endpoints(group.worker, group.rank, list(group)[:2]) for group in groups[:2])
    assert together(group.all_gather(b"on") for group in two) == [[b"on", b"on"]] * 2
