"""Operations in asyncio."""

import asyncio
import gc
import os
import time

import pytest

import weft
from sharing import MIB, noise, share


def test_await_gather_and_tasks(pair):
    data, into = noise(MIB), bytearray(MIB)
    _, key = share(pair, data, weft.Access.READ)

    async def main():
        receiving = asyncio.create_task(pair.server.recv())
        await asyncio.sleep(0.01)
        async with pair.client as client:
            await asyncio.gather(client.get(into, key), client.send(b"hi", 4))
        assert await receiving == (b"hi", 4)
        with pytest.raises(EOFError):
            await pair.server.recv()

    asyncio.run(main())
    assert into == data


@pytest.mark.parametrize("timeout", [0, 0.01])
def test_timeout_cancels_the_receive(plain_pair, timeout):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(plain_pair.server.recv(), timeout)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(timeout):
                await plain_pair.server.recv()
        plain_pair.client.send(b"not lost")
        assert (await asyncio.wait_for(plain_pair.server.recv(), 60)).bytes == b"not lost"

    asyncio.run(main())


def test_message_that_beats_a_timeout_is_not_lost(plain_pair):
    client, server = plain_pair

    async def main():
        receiving = server.recv()

        def arrive():
            client.send(b"just in time")
            assert receiving.wait_for(60)

        async with asyncio.timeout(0):
            asyncio.get_running_loop().call_soon(arrive)  # After the task is cancelled, and before it runs.
            message = await receiving
        await asyncio.sleep(0.01)
        return message.bytes

    assert asyncio.run(main()) == b"just in time"


def test_message_that_beats_a_cancel_delays_it(plain_pair):
    client, server = plain_pair
    receiving, received = server.recv(), []

    async def serve():
        received.append((await receiving).bytes)
        await asyncio.sleep(60)

    async def main():
        task = asyncio.create_task(serve())
        await asyncio.sleep(0)
        client.send(b"first")
        assert receiving.wait_for(60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert task.cancelling() == 1

    asyncio.run(main())
    assert received == [b"first"]


def test_no_message_is_lost_under_a_hail_of_timeouts(plain_pair):
    client, server = plain_pair

    def send():
        for number in range(500):
            client.send(b"", number).wait()
            time.sleep(number % 7 * 1e-4)

    async def main():
        sender, tags = asyncio.get_running_loop().run_in_executor(None, send), []
        deadline = time.monotonic() + 60
        while tags[-1:] != [499] and time.monotonic() < deadline:
            try:
                async with asyncio.timeout(1e-4):
                    tags.append((await server.recv()).tag)
            except TimeoutError:
                pass
        await sender
        return tags

    assert asyncio.run(main()) == list(range(500))


def test_loops_leave_no_descriptor(plain_pair):
    def descriptors():
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    before = descriptors()
    for _ in range(20):
        asyncio.run(plain_pair.client.worker.sleep(0.002))
    assert descriptors() <= before
