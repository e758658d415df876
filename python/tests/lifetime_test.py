"""What is kept, and what dropping it does. What could crash runs in a process of its own."""

import ctypes
import gc
import os
import sys
import time
import weakref

import pytest

import weft
import weft.testing
from sharing import MIB, eventually, noise, share


class Watched(bytearray):
    """A buffer that weak references can watch."""


def test_dropped_operation_keeps_everything_and_then_lets_go(link):
    client, server = weft.testing.connected_pair(**link)
    data = Watched(noise(16 * MIB))
    alive = weakref.ref(data)
    client.send(client.transport.register(data)[1:])
    del client, data
    gc.collect()
    assert alive() is not None
    assert server.recv().wait().bytes == noise(16 * MIB)[1:]
    eventually(lambda: alive() is None)


def test_buffer_is_pinned_only_until_the_end(pair):
    buffer = bytearray(4)
    receiving = pair.server.recv_into(buffer)
    with pytest.raises(BufferError):
        buffer.clear()
    pair.client.send(b"full")
    receiving.wait()
    buffer.append(0)


def test_worker_serves_while_python_holds_the_gil(pair):
    data, into = noise(4 * MIB), bytearray(4 * MIB)
    handle, key = share(pair, data, weft.Access.READ)
    sleep_with_gil, interval = ctypes.PyDLL(None).usleep, sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        getting, deadline = pair.client.get(into, key), time.monotonic() + 60
        while into != data and time.monotonic() < deadline:
            sleep_with_gil(1000)
        assert into == data
    finally:
        sys.setswitchinterval(interval)
    getting.wait()


def test_all_is_freed_with_the_last_reference():
    def census():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

    def use():
        client, server = weft.testing.connected_pair()
        server.recv(), client.recv(), client.when_closed(), client.worker.sleep(1000)
        server.worker.listen("127.0.0.1:0").accept()

    weft.create_transport("tcp")  # Starts the one thread that stays.
    before = census()
    for _ in range(5):
        use()
    eventually(lambda: all(now <= then for now, then in zip(census(), before)))


def test_idle_workers_burn_no_core(run_script):
    run_script("""
        import time
        client, server = weft.testing.connected_pair()
        start = time.process_time()
        assert not server.recv().wait_for(0.5)
        assert time.process_time() - start < 0.1
    """)


@pytest.mark.parametrize("backend", ["tcp", "ucx"])
def test_collection_in_any_order(run_script, backend):
    run_script(
        """
        import gc, logging, random, sys
        logging.disable()

        def things():
            pair = weft.testing.connected_pair(backend=sys.argv[1], close_timeout=0.02)
            transport, client, server = pair.transport, pair.client, pair.server
            theirs, mine = bytearray(4 << 20), bytearray(4 << 20)
            handle = transport.register(theirs, weft.Access.READ_WRITE)
            shared = transport.allocate(4 << 20, weft.Access.READ_WRITE)
            keys = client.unpack_keys(weft.pack_keys([handle, shared]))
            grant = server.grant_access(handle[:64], weft.Access.READ).wait()
            pool = weft.MemoryPool(transport, 4096)
            listener = server.worker.listen("127.0.0.1:0")
            return [
                transport, client, server, client.worker, server.worker, theirs, mine, handle, shared, *keys,
                grant, pool, listener, listener.accept(), memoryview(shared), client.worker.invite(),
                client.put(mine, keys[0]), client.get(bytearray(4 << 20), keys[1]), client.send(shared),
                client.stream_send(handle), client.recv_into(pool.allocate(64)), server.recv(),
                client.fetch_add(keys[0][:8], 1), client.worker.connect(listener.address),
            ]

        for seed in range(40):
            dice, pile = random.Random(seed), things()
            dice.shuffle(pile)
            if seed % 4 == 0:
                pile.append(pile)  # Leaves the order to the collector.
            while pile and seed % 4:
                thing = pile.pop()
                if dice.random() < 0.2 and hasattr(thing, "close"):
                    try:
                        thing.close()
                    except BufferError:
                        pass
                del thing
            del pile
            gc.collect()
        """,
        backend,
    )


def test_threads_close_what_others_use(run_script):
    run_script("""
        import logging, sys, threading
        logging.disable()
        sys.setswitchinterval(1e-5)
        client, server = pair = weft.testing.connected_pair(ucx=weft.UcxOptions(shared_memory=False))
        theirs = pair.transport.allocate(1 << 20, weft.Access.READ)
        key = client.unpack_key(theirs.pack_key())
        memory, going, ended = pair.transport.allocate(1 << 20), True, []

        def get():
            while going:
                try:
                    ended.append(client.get(memory, key).wait())
                except weft.Error:
                    pass

        threads = [threading.Thread(target=get, daemon=True) for _ in range(3)]
        for thread in threads:
            thread.start()
        for turn in range(300):
            old, memory = memory, pair.transport.allocate(1 << 20)
            old.close()
            client.worker.sleep(turn % 5 * 2e-4).wait()
        client.flush().wait_for(60)
        assert client.error is None and ended
        pair.transport.close()
        going = False
        for thread in threads:
            thread.join()
    """)


def test_send_that_close_gives_up_on_is_reported(caplog):
    with weft.testing.connected_pair(close_timeout=0.05) as pair:
        pair.client.send(bytes(16 * MIB))
        pair.client.worker.close()
        eventually(lambda: "not ended within close_timeout" in caplog.text)


def test_receive_that_was_given_up_takes_no_message(plain_pair):
    client, server = plain_pair
    assert not server.recv().wait_for(0.001)
    assert weft.when_any([server.recv(), server.worker.sleep(0.001)]).wait() == 1
    client.send(b"first")
    assert server.recv().wait(60).bytes == b"first"


def test_closing_the_transport_breaks_a_cycle_through_its_hook():
    class Service:
        def __init__(self):
            self.pair = weft.testing.connected_pair(on_operation=self.record)

        def record(self, record):
            pass

    service = Service()
    alive = weakref.ref(service)
    service.pair.transport.close()
    del service
    eventually(lambda: alive() is None)


def test_close_does_not_wait_for_a_reader_that_closes_with_it():
    with weft.testing.connected_pair(close_timeout=60) as pair:
        sending = pair.client.send(bytes(16 * MIB))
    with pytest.raises(ConnectionError):  # At close_timeout, it would have been cancelled.
        sending.wait()
