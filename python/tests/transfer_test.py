"""Get and put, on every kind of link."""

import array
import random

import pytest

import weft
from sharing import MIB, eventually, noise, share


@pytest.mark.parametrize("allocated", [False, True])
@pytest.mark.parametrize("registered", [False, True])
def test_put_then_get(pair, link, allocated, registered):
    data, into = noise(MIB), bytearray(MIB)
    if allocated:
        theirs = pair.transport.allocate("2 MiB", weft.Access.READ_WRITE)
    else:
        theirs = pair.transport.register(bytearray(2 * MIB), weft.Access.READ_WRITE)
    key = pair.client.unpack_key(theirs.pack_key())
    mapped = weft.Path.MAPPED if allocated and "ucx" not in link else weft.Path.CHECKED
    assert key.path == (weft.Path.NATIVE if link.get("require_rdma") else mapped)
    assert (key.size, key.access) == (2 * MIB, weft.Access.READ_WRITE)

    local = pair.transport.register if registered else lambda memory: memory
    pair.client.put(local(data), key[8 : 8 + MIB], weft.Notice(7, b"landed"))
    assert pair.server.recv().wait() == (b"landed", 7)
    assert bytes(theirs) == bytes(8) + data + bytes(MIB - 8)
    pair.client.get(local(into), key.slice(8, MIB), notice=weft.Notice(9)).wait()
    assert into == data
    assert pair.server.recv().wait() == (b"", 9)


def test_refusals_fit_the_built_in_exceptions(pair):
    handle, key = share(pair, b"constant", weft.Access.READ)
    with pytest.raises(PermissionError):
        pair.client.put(b"12345678", key).wait()
    with pytest.raises(ValueError):
        pair.client.get(bytearray(9), key[0:9]).wait()
    with pytest.raises(IndexError):
        key.slice(1, 8)
    with pytest.raises(ValueError, match="step"):
        key[::2]
    with pytest.raises(ValueError, match="read-only"):
        pair.client.get(bytes(8), key)
    with pytest.raises(weft.Error):
        pair.client.get(handle, key).wait()
    with pytest.raises(ValueError, match="read-only"):
        pair.client.recv_into(handle)
    with pytest.raises(ValueError, match="read-only"):
        pair.transport.register(b"constant", weft.Access.WRITE)
    with pytest.raises(TypeError, match="RemoteKey"):
        pair.client.put(b"12345678", handle)
    with pytest.raises(weft.FailedPreconditionError):
        pair.server.get(bytearray(8), key).wait()
    with pytest.raises(ValueError):
        pair.client.unpack_key(b"rubbish")
    into = bytearray(4)
    pair.client.get(into, key[-4:]).wait()
    assert into == b"tant"


def test_batch(pair):
    theirs, mine = bytearray(8), pair.transport.register(bytearray(b"abcd"))
    _, key = share(pair, theirs)
    pair.client.put_batch([(mine[:2], key[6:]), (mine[2:], key[:2]), (b"x", key[3:4])], weft.Notice(1)).wait()
    assert pair.server.recv().wait().tag == 1 and theirs == b"cd\0x\0\0ab"
    pair.client.get_batch([(mine[:3], key[1:4]), (mine[3:], key[7:])]).wait()
    assert bytes(mine) == b"d\0xb"


@pytest.mark.parametrize("seed", range(3))
def test_pages_match_a_model(pair, seed):
    dice = random.Random(seed)
    size = dice.choice([8, 1000, 4096])
    stride, remote_stride = size + dice.randrange(9), size + dice.randrange(9)
    ours = [bytearray(noise(32 * stride, layer)) for layer in range(3)]
    theirs = [bytearray(32 * remote_stride) for _ in ours]
    layers = [pair.transport.register(layer) for layer in ours]
    handles = [pair.transport.register(layer, weft.Access.READ_WRITE) for layer in theirs]
    keys = pair.client.unpack_keys(weft.pack_keys(handles))
    here, there = dice.sample(range(32), 11), array.array("H", dice.sample(range(32), 11))
    shape = {"size": size, "stride": stride, "remote_stride": remote_stride}

    expected = [bytearray(layer) for layer in theirs]
    returned = [bytearray(len(layer)) for layer in ours]
    for source, target, back in zip(ours, expected, returned):
        for i, j in zip(here, there):
            page = source[i * stride :][:size]
            target[j * remote_stride : j * remote_stride + size] = back[i * stride : i * stride + size] = page
    pair.client.put_pages(layers, here, keys, there, **shape, notice=weft.Notice(7, b"request 12"))
    assert pair.server.recv().wait() == (b"request 12", 7) and theirs == expected
    into = [bytearray(len(layer)) for layer in ours]
    pair.client.get_pages(into, here, keys, there, **shape).wait()
    assert into == returned

    with pytest.raises(IndexError):
        pair.client.put_pages(layers[0], [0], keys[0], [32], **shape).wait()


def test_posted_puts_fence_and_flush(pair):
    theirs = bytearray(16)
    _, key = share(pair, theirs)
    word = bytearray(b"original")
    pair.client.writable().wait()
    pair.client.post_put(word, key[:8])
    word[:] = b"replaced"
    pair.client.fence()
    pair.client.post_put(word, key[8:])
    pair.client.flush().wait()
    assert theirs == b"originalreplaced"


def test_atomics(pair):
    theirs = pair.transport.allocate(8, weft.Access.READ_WRITE)
    word = pair.client.unpack_key(theirs.pack_key())
    assert pair.client.fetch_add(word, 5).wait() == 0
    assert pair.client.fetch_add(word, -6).wait() == 5
    assert pair.client.compare_swap(word, 0, 1).wait() == 2**64 - 1
    assert pair.client.compare_swap(word, 2**64 - 1, 42).wait() == 2**64 - 1
    assert memoryview(theirs).cast("Q")[0] == 42


def settle(pair):
    """The client hears of the server's revocations ahead of its next message."""
    pair.server.send(b"")
    pair.client.recv().wait()


def test_grant_keeps_its_memory_until_it_is_revoked(pair):
    first, second = bytearray(4096), bytearray(4096)
    with pair.server.grant_access([first, second], weft.Access.WRITE).wait() as grant:
        key = pair.client.unpack_key(grant.pack_key())
        assert key.path == grant.path
        pair.client.put(b"abcd", key[4094:4098], weft.Notice(0))
        pair.server.recv().wait()
        assert first[-2:] + second[:2] == b"abcd"
        with pytest.raises(BufferError):
            first.clear()
    first.clear()
    settle(pair)
    with pytest.raises(PermissionError):
        pair.client.put(b"late", key[4096:4100]).wait()


def test_closing_memory_revokes_it_and_cancels_its_operations(pair):
    theirs = bytearray(8)
    with pair.transport.register(theirs, weft.Access.READ_WRITE) as handle:
        key, part = pair.client.unpack_key(handle.pack_key()), handle[:4]
        receiving = pair.server.recv_into(part)
    theirs.clear()
    assert handle.closed
    with pytest.raises(weft.CancelledError):
        receiving.wait()
    for use in handle.pack_key, lambda: pair.server.send(part), lambda: pair.server.recv_into(part):
        with pytest.raises(weft.FailedPreconditionError, match="closed"):
            use()
    settle(pair)
    with pytest.raises(PermissionError):
        pair.client.put(b"12345678", key).wait()


@pytest.mark.parametrize("kept", [False, True])
def test_no_message_vouches_for_a_put_whose_failure_was_not_seen(pair, caplog, kept):
    handle, key = share(pair, bytearray(8))
    handle.close()
    settle(pair)
    putting = pair.client.put(b"12345678", key)
    eventually(putting.done)
    if not kept:
        del putting
        eventually(lambda: "nobody waited for has failed" in caplog.text)
    pair.client.send(b"it has landed")
    with pytest.raises(ConnectionError):
        pair.server.recv().wait()


def test_pool(pair):
    pool = weft.MemoryPool(pair.transport, "64k", weft.Access.READ)
    key = pair.client.unpack_key(pool.pack_key())
    kept = pool.allocate(100)
    with pool.allocate(64) as buffer:
        memoryview(buffer)[:5] = b"hello"
        into = bytearray(5)
        pair.client.get(into, key.slice(buffer.offset, 5)).wait()
        assert into == b"hello"
        with pytest.raises(weft.ResourceExhaustedError):
            pool.allocate(pool.size)
    granting = pair.server.grant_access(kept, weft.Access.WRITE)
    with granting.wait(), pytest.raises(BufferError):
        kept.close()
    del kept
    assert pool.available == pool.size == 65536
