"""Exiting, forking and Ctrl-C, each in a process of its own."""

import pytest


@pytest.mark.parametrize("backend", ["tcp", "ucx"])
def test_exit_with_work_pending_and_daemons_inside(run_script, backend):
    run_script(
        """
        import logging, sys, threading, time
        logging.disable()
        client, server = pair = weft.testing.connected_pair(backend=sys.argv[1], close_timeout=0.3)
        memory = pair.transport.register(bytearray(1 << 20), weft.Access.READ_WRITE)
        key = client.unpack_key(memory.pack_key())
        kept = server.stream_recv(bytearray(8)), client.send(bytearray(64 << 20))
        client.recv_into(bytearray(8))

        class SlowToGo(bytearray):
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        class Lingerer(bytearray):
            def __del__(self, sleep=time.sleep):
                sleep(0.2)

        sys.modules["lingerer"] = Lingerer()  # Keeps the interpreter finalising while a daemon wakes.

        def persist(work):
            while True:
                try:
                    work()
                except weft.Error:
                    pass

        for work in (
            lambda: client.recv().wait(),
            lambda: client.recv_into(SlowToGo(8)).wait(),
            lambda: client.get(bytearray(1 << 20), key).wait(),
            lambda: pair.transport.allocate(4096),
            lambda: client.counters(),
            lambda: weft.testing.connected_pair(),
        ):
            threading.Thread(target=persist, args=[work], daemon=True).start()
        time.sleep(0.05)
        """,
        backend,
    )


CHILD_SENDS = """
    import multiprocessing, sys, time

    def child(address):
        global endpoint
        endpoint = weft.create_transport(interfaces="lo").create_worker().connect(address).wait()
        endpoint.send(b"x" * (32 << 20))  # Nobody waits for it.

    if __name__ == "__main__":
        client, server = weft.testing.connected_pair()
        pending = server.recv()
        listener = server.worker.listen("127.0.0.1:0")
        process = multiprocessing.get_context(sys.argv[1]).Process(target=child, args=[listener.address])
        process.start()
        accepted = listener.accept().wait(60)
        time.sleep(1.5 if sys.argv[1] == "fork" else 0)  # A reader that is slow to start is waited for.
        assert accepted.recv().wait(60).bytes == b"x" * (32 << 20)
        process.join()
        assert process.exitcode == 0
        client.send(b"unharmed")
        assert pending.wait(60).bytes == b"unharmed"
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_child_process_has_a_transport_of_its_own_and_finishes_its_send(run_script, method):
    run_script(CHILD_SENDS, method)


@pytest.mark.parametrize("backend", ["tcp", "ucx"])
def test_what_a_child_inherits_is_inert(run_script, backend):
    run_script(
        """
        import gc, os, sys, threading
        client, server = pair = weft.testing.connected_pair(backend=sys.argv[1])
        memory = pair.transport.allocate(1 << 20, weft.Access.READ_WRITE)
        key, pending, going = client.unpack_key(memory.pack_key()), server.recv_into(memory), True
        pool = weft.MemoryPool(pair.transport, 4096)

        def busy():
            while going:
                client.get(bytearray(1 << 20), key).wait()

        thread = threading.Thread(target=busy, daemon=True)
        thread.start()
        for turn in range(10):
            if (child := os.fork()) == 0:
                for use in (pending.wait, client.recv, client.counters, pair.transport.create_worker,
                            lambda: pair.transport.allocate(8), lambda: pool.allocate(8), memory.pack_key,
                            lambda: client.put(memory, key), lambda: client.worker.listen("127.0.0.1:0")):
                    try:
                        use()
                    except weft.FailedPreconditionError as error:
                        assert "fork" in str(error), error
                    else:
                        sys.exit(f"{use} worked")
                if turn % 2:
                    with pair, client, memory:
                        pass
                    del pair, client, server, memory, key, pending, pool
                    gc.collect()
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        going = False
        thread.join()
        client.send(b"still here")
        assert pending.wait(60).size == 10
        """,
        backend,
    )


def test_ctrl_c_interrupts_waits_and_joins_and_loses_nothing(run_script):
    run_script("""
        import math, os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client, server = pair = weft.testing.connected_pair()
        spinning = pair.transport.create_worker(spin=math.inf)
        kept = client.recv()
        for wait in (
            lambda: server.recv().wait(),
            kept.wait,
            lambda: spinning.sleep(1000).wait(),
            lambda: weft.join_at_root(server.worker, 0, 2, "127.0.0.1:0", timeout=1000),
        ):
            try:
                threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
                wait()
            except KeyboardInterrupt:
                continue
            raise AssertionError
        client.send(b"ping"), server.send(b"pong")
        assert (server.recv().wait(60).bytes, kept.wait(60).bytes) == (b"ping", b"pong")
    """)
