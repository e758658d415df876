"""Connecting, messages and the stream, on every kind of link."""

import concurrent.futures
import logging

import pytest

import weft
import weft.testing
from sharing import MIB, eventually, noise


def test_runs_on_the_link_that_was_asked_for(pair, link):
    description = pair.client.description
    assert description.backend == pair.transport.backend
    assert description.rdma == link.get("require_rdma", False) == bool(description.rails)
    assert description.peer in str(description)
    assert pair.client.peer_id == pair.server.peer_id != 0
    assert pair.client.transport is pair.client.worker.transport is pair.transport


@pytest.mark.parametrize("size", [0, 1, 70_000, 3 * MIB])
def test_message_arrives_with_its_tag(pair, size):
    data = noise(size)
    sending = pair.client.send(data, tag=2**64 - 1)
    assert pair.server.peek().wait() == weft.MessageInfo(size, 2**64 - 1)
    assert pair.server.recv().wait() == weft.Message(data, 2**64 - 1)
    assert sending.wait() is None


def test_parts_make_one_message_and_a_small_buffer_takes_none(pair):
    pair.client.send([b"ab", bytearray(b"cd"), memoryview(b"xef")[1:]], 5).wait()
    with pytest.raises(weft.ResourceExhaustedError):
        pair.server.recv_into(bytearray(5)).wait()
    into = bytearray(8)
    assert pair.server.recv_into(into).wait() == (6, 5)
    assert into == b"abcdef\0\0"


def test_send_ahead(pair):
    pair.client.send_ahead(b"beat", 3).wait()
    assert pair.server.recv().wait() == (b"beat", 3)
    with pytest.raises(weft.ResourceExhaustedError):
        pair.client.send_ahead(bytes(4097)).wait()


def test_stream_to_its_end(pair):
    data = noise(MIB)
    pair.client.stream_send(data)
    pair.client.stream_send(b"end")
    pair.client.stream_shutdown()
    into = bytearray(MIB)
    pair.server.stream_recv_all(into).wait()
    assert into == data
    with pytest.raises(EOFError):
        pair.server.stream_recv_all(into).wait()
    assert pair.server.stream_recv(into).wait() == 3 and into[:3] == b"end"
    assert pair.server.stream_recv(into).wait() == 0


def test_with_block_closes_cleanly(pair):
    with pair.client as client:
        client.send(b"last")
    assert pair.server.recv().wait().bytes == b"last"
    with pytest.raises(EOFError):
        pair.server.recv().wait()
    pair.server.when_closed().wait()
    assert isinstance(pair.client.error, weft.FailedPreconditionError)


def test_with_block_aborts_after_an_exception(pair):
    assert pair.server.error is None
    with pytest.raises(KeyError), pair.client:
        raise KeyError
    with pytest.raises(ConnectionError):
        pair.server.recv().wait()
    with pytest.raises(ConnectionError):
        pair.server.when_closed().wait()


def test_with_block_reports_a_peer_that_failed(pair):
    with pytest.raises(ConnectionError), pair.client:
        pair.server.abort()
        eventually(lambda: pair.client.error)


def test_with_block_ends_quietly_after_a_clean_end(pair):
    with pair.server:
        with pytest.raises(SystemExit), pair.client:
            raise SystemExit(0)
        pair.server.when_closed().wait()


def test_timeout_and_cancel_lose_nothing(pair):
    with pytest.raises(TimeoutError):
        pair.server.recv().wait(timeout=0.01)
    with pytest.raises(TimeoutError):
        pair.server.recv().with_timeout(0.01).wait()
    cancelled = pair.server.recv()
    cancelled.cancel()
    assert cancelled.done()
    with pytest.raises(weft.CancelledError):
        cancelled.wait()
    receiving = pair.server.recv()
    assert not receiving.wait_for(0.01) and not receiving.done()
    pair.client.send(b"kept")
    eventually(receiving.done)
    receiving.cancel()
    assert receiving.wait() is receiving.wait() and receiving.wait().bytes == b"kept"


def test_when_any(pair):
    receiving = pair.server.recv()
    assert weft.when_any([receiving, pair.server.worker.sleep(0.01)]).wait() == 1
    first = weft.when_any([pair.server.worker.sleep(60), receiving])
    pair.client.send(b"x")
    assert first.wait() == 1 and receiving.wait().bytes == b"x"
    assert weft.when_any([receiving]).wait() == 0
    with pytest.raises(ValueError, match="different workers"):
        weft.when_any([receiving, pair.client.worker.sleep(0)])


def test_request_is_rejected_or_accepted_on_another_worker(pair, link):
    with pair.server.worker.listen(link.get("host", "127.0.0.1") + ":0") as listener:
        address = listener.address
        refused = pair.client.worker.connect(address)
        listener.next_request().wait().reject()
        with pytest.raises(PermissionError):
            refused.wait()
        connecting = pair.client.worker.connect(address)
        request = listener.next_request().wait()
        assert request.peer.startswith(link.get("host", "127.0.0.1"))
        accepted = request.accept(pair.transport.create_worker()).wait()
        connecting.wait().send(b"in").wait()
        assert accepted.recv().wait().bytes == b"in"
    with pytest.raises(ConnectionError):
        pair.client.worker.connect(address).wait()


def test_invitations(pair):
    mine, theirs = pair.client.worker.invite(), pair.server.worker.invite()
    tickets = mine.ticket, theirs.ticket
    with pytest.raises(ValueError):
        mine.connect(b"rubbish").wait()
    connecting = mine.connect(tickets[1]), theirs.connect(tickets[0])
    one, other = (op.wait() for op in connecting)
    one.send(b"met")
    assert other.recv().wait().bytes == b"met"


def test_threads_share_both_ends(pair):
    def send(thread):
        for number in range(100):
            pair.client.send(bytes([number]), thread).wait()

    def receive(_):
        return [pair.server.recv().wait(timeout=60) for _ in range(100)]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        received = pool.map(receive, range(4))
        list(pool.map(send, range(4)))
        messages = sorted(message for part in received for message in part)
    assert messages == [(bytes([number]), thread) for number in range(100) for thread in range(4)]


def test_threads_wait_for_one_operation(pair):
    receiving = pair.server.recv()
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(receiving.wait) for _ in range(3)]
        assert not receiving.wait_for(0.02)
        pair.client.send(b"all")
        assert [wait.result().bytes for wait in waits] == [b"all"] * 3


def test_closed_worker_cancels_and_refuses(pair):
    receiving = pair.server.recv()
    pair.server.worker.close()
    with pytest.raises(weft.CancelledError):
        receiving.wait()
    with pytest.raises(weft.FailedPreconditionError, match="closed"):
        pair.server.worker.listen("127.0.0.1:0")
    with pytest.raises(weft.Error):
        pair.server.send(b"").wait()
    pair.transport.close()
    with pytest.raises(RuntimeError, match="closed"):
        pair.transport.create_worker()


def test_counters_stats_and_the_hook(link):
    records = []
    with weft.testing.connected_pair(on_operation=records.append, **link) as pair:
        pair.client.send(b"12345").wait()
        pair.server.recv().wait()
        assert pair.client.counters().message_bytes_sent == pair.server.counters().message_bytes_received == 5
        stats = pair.transport.stats()
        assert stats.sent_bytes == stats.received_bytes == 5
        assert "\nweft_" in stats.to_prometheus()
        eventually(lambda: len(records) == 2)
    assert {(record.kind, record.bytes, record.error) for record in records} == {
        (weft.OperationKind.SEND, 5, None),
        (weft.OperationKind.RECV, 5, None),
    }


def test_log_goes_to_logging(link, caplog):
    caplog.set_level(logging.INFO, logger="weft")
    with weft.testing.connected_pair(**link) as pair:
        pair.client.abort()
        eventually(lambda: any(record.name == "weft" for record in caplog.records))
