"""Device memory, on the driver that WEFT_CUDA_LIBRARY names. `./dev python` gives it the stand-in."""

import pytest

PROLOGUE = """
    import sys
    link = {"shared": {}, "socket": {"ucx": weft.UcxOptions(shared_memory=False)}}[sys.argv[1]]
    client, server = pair = weft.testing.connected_pair(**link)
    data = bytes(range(256)) * 1024

    class Tensor:
        # As a framework's: it offers a CUDA pointer by DLPack, and nothing else.
        def __init__(self, device):
            self.__dlpack__ = pair.transport.allocate_cuda(device, len(data)).__dlpack__

    def refused(error, call, *arguments):
        try:
            call(*arguments)
        except error:
            return True
"""


@pytest.mark.parametrize("link_name", ["shared", "socket"])
def test_bytes_pass_through_device_memory(run_script, link_name):
    run_script(
        PROLOGUE
        + """
    tensor, other = Tensor(1), Tensor(0)
    registered = pair.transport.register(tensor, weft.Access.READ_WRITE)
    allocated = pair.transport.allocate_cuda(0, len(data), weft.Access.READ_WRITE)
    assert registered.kind == allocated.kind == weft.MemoryKind.CUDA
    assert (registered.__dlpack_device__(), allocated[8:].__dlpack_device__()) == ((2, 1), (2, 0))
    keys = client.unpack_keys(weft.pack_keys([registered, allocated]))
    assert (keys[1].path == weft.Path.MAPPED) == (not link)

    client.put(data, keys[0]).wait()
    client.get(other, keys[0]).wait()
    client.put_pages([other], [0, 1], keys[1], [1, 0], len(data) // 2).wait()
    server.send(allocated), server.send(tensor)
    assert client.recv().wait().bytes == client.recv().wait().bytes == data

    assert refused(ValueError, server.recv_into, tensor) and refused(ValueError, server.recv_into, allocated)
    assert refused(ValueError, server.send, [tensor]) and refused(BufferError, memoryview, allocated)
    """,
        link_name,
    )


def test_wait_for_cuda_stream(run_script):
    run_script(
        PROLOGUE
        + """
    import ctypes, os, types
    keeps_context = Tensor(0)
    cuda, context, stream = ctypes.CDLL(os.environ["WEFT_CUDA_LIBRARY"]), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxPushCurrent_v2(context) == 0
    assert cuda.cuStreamCreateWithPriority(ctypes.byref(stream), 1, 0) == 0
    for form in 0, stream.value, types.SimpleNamespace(cuda_stream=stream.value), types.SimpleNamespace(ptr=0):
        client.worker.wait_for_cuda_stream(form).wait(60)
    assert refused(TypeError, client.worker.wait_for_cuda_stream, "stream")
    """,
        "shared",
    )
