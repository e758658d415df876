"""What the tests do again and again."""

import random
import time

import weft

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def share(pair, memory, access=weft.Access.READ_WRITE):
    """Registers the server's memory. Returns its handle, and the client's key."""
    handle = pair.transport.register(memory, access)
    return handle, pair.client.unpack_key(handle.pack_key())


def eventually(condition):
    """Waits without calling Weft, so that only its own threads can be the cause."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
