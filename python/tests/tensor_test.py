"""What is taken as memory, and what is refused."""

import ctypes
import gc
import itertools
import math
import mmap
from multiprocessing.reduction import ForkingPickler

import numpy
import pytest
import torch

import weft
from sharing import noise, share


@pytest.fixture
def pair(plain_pair):
    return plain_pair


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


class OldDlpack:
    def __init__(self, array):
        self.__dlpack__ = lambda: array.__dlpack__()


def raw(tensor):
    return tensor.detach().reshape(-1).view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("name", "float32 bfloat16 float8_e4m3fn float8_e5m2 complex64 int64 uint8".split())
def test_tensor_is_written_and_read_in_place(pair, name):
    theirs, into = (torch.zeros(5, 3, 4, dtype=getattr(torch, name))[1:] for _ in range(2))
    handle, key = share(pair, theirs)
    assert (handle.address, handle.size, handle.kind) == (theirs.data_ptr(), theirs.nbytes, weft.MemoryKind.HOST)
    pair.client.put(noise(theirs.nbytes), key).wait()
    pair.client.get(into, key).wait()
    assert raw(theirs) == raw(into) == noise(theirs.nbytes)


@pytest.mark.parametrize(
    "make",
    [
        lambda: numpy.zeros((2, 4), numpy.float16),
        lambda: numpy.zeros(2, "datetime64[s]"),
        lambda: numpy.zeros(2, [("Offset", ">u4"), ("b", "f4")]),
        lambda: numpy.zeros((), numpy.complex128),
        lambda: mmap.mmap(-1, 16),
        lambda: (ctypes.c_int32 * 4)(),
        lambda: torch.nn.Parameter(torch.zeros(4)),
        lambda: torch.zeros(16, dtype=torch.bool),
        lambda: OnlyDlpack(numpy.zeros(16, numpy.int8)),
        lambda: OldDlpack(numpy.zeros(2)),
    ],
)
def test_other_memory_is_taken_in_place(pair, make):
    memory = make()
    pair.client.send(bytes(range(16)))
    assert pair.server.recv_into(memory).wait().size == 16
    pair.client.send(memory)
    assert pair.server.recv().wait().bytes == bytes(range(16))


def test_empty_and_scalar_tensors(pair):
    for tensor in torch.empty(0, 3), torch.tensor(1.5), torch.tensor(7, dtype=torch.int8):
        pair.client.send(tensor)
        assert pair.server.recv().wait().bytes == tensor.numpy().tobytes()


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.zeros(3, 4).t(),
        lambda: torch.zeros(8, dtype=torch.float8_e4m3fn)[::2],
        lambda: torch.zeros(1).expand(5),
        lambda: numpy.zeros((3, 4), order="F"),
        lambda: numpy.zeros(4)[::-1],
        lambda: numpy.zeros(4, "datetime64[s]")[::2],
        lambda: memoryview(bytearray(8))[::2],
        lambda: OnlyDlpack(numpy.zeros((3, 4))[:, :2]),
    ],
)
def test_strided_memory_is_refused_with_the_remedy(pair, make):
    for use in pair.transport.register, pair.client.send, pair.client.recv_into:
        with pytest.raises(ValueError, match=r"strided.*contiguous\(\)"):
            use(make())


def freed():
    tensor = torch.zeros(8)[4:]
    tensor.untyped_storage().resize_(0)
    return tensor


class Wrapper(torch.Tensor):
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (4,))

    @classmethod
    def __torch_dispatch__(cls, *arguments, **keywords):
        return Wrapper()


@pytest.mark.parametrize(
    "make, error",
    [
        (lambda: "text", "encode"),
        (lambda: 5, "int"),
        (lambda: numpy.array([object()]), "objects"),
        (lambda: numpy.zeros(1, [("a", "i4"), ("b", "O")]), "objects"),
        (lambda: numpy.zeros(1, [("a", "M8[s]"), ("b", "O")]), "DLPack|dtype"),
        (lambda: torch.zeros(2, device="meta"), "meta"),
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: torch.ones(2, dtype=torch.complex64).conj(), "resolve_conj"),
        (Wrapper, "to_local"),
        (freed, "freed"),
    ],
)
def test_what_is_not_plain_memory_is_refused(pair, make, error):
    with pytest.raises((TypeError, ValueError, BufferError), match=error):
        pair.transport.register(make())


def test_read_only_memory_is_never_written(pair):
    array = numpy.ones(4)
    array.flags.writeable = False
    for memory in array, OnlyDlpack(array), mmap.mmap(-1, 32, prot=mmap.PROT_READ):
        handle = pair.transport.register(memory, weft.Access.READ)
        assert memoryview(handle).readonly and not numpy.from_dlpack(handle).flags.writeable
        with pytest.raises(ValueError, match="read-only"):
            pair.server.recv_into(memory)


def test_registration_keeps_the_storage_that_a_parameter_gives_up(pair):
    parameter = torch.nn.Parameter(torch.ones(1 << 24))  # So large that freeing it would unmap it.
    _, key = share(pair, parameter)
    parameter.data = torch.zeros(1)
    gc.collect()
    into = torch.zeros(2)
    pair.client.get(into, key[-8:]).wait()
    assert into.tolist() == [1, 1]


@pytest.mark.parametrize(
    "move",
    [lambda tensor: tensor.untyped_storage().resize_(0), torch.Tensor.share_memory_, ForkingPickler.dumps],
)
def test_storage_is_not_freed_under_a_registration(pair, move):
    tensor = torch.ones(1024)
    first, second = pair.transport.register(tensor[:8]), pair.transport.register(tensor[8:])
    for handle in first, second:
        with pytest.raises(BufferError, match="close its handle"):
            move(tensor)
        handle.close()
    address = tensor.data_ptr()
    move(tensor)
    assert tensor.untyped_storage().data_ptr() != address


@pytest.mark.parametrize("same, other", list(itertools.permutations(["_share_fd_cpu_", "_share_filename_cpu_"])))
def test_storage_that_is_shared_can_be_passed_on_in_the_same_way(pair, same, other):
    tensor = torch.ones(8)
    getattr(tensor.untyped_storage(), same)()
    handle = pair.transport.register(tensor)
    getattr(tensor.untyped_storage(), same)()
    with pytest.raises(BufferError):
        getattr(tensor.untyped_storage(), other)()
    assert tensor.data_ptr() == handle.address


def test_data_loader_reads_a_registered_tensor(pair):
    data = torch.arange(6).view(3, 2)
    with pair.transport.register(data):
        loader = torch.utils.data.DataLoader(data, batch_size=None, num_workers=1, timeout=60)
        assert [row.tolist() for row in loader] == data.tolist()


def test_one_tensor_is_one_layer_or_a_stack_of_them(pair):
    theirs, mine = bytearray(4), torch.tensor([[1, 2], [3, 4]], dtype=torch.uint8)
    handle, key = share(pair, theirs)
    pair.client.put_pages(mine, [3], key, [0], size=1).wait()
    pair.client.put_pages(mine, [0], [key[:2], key[2:]], [1], size=1).wait()
    assert list(theirs) == [4, 1, 0, 3]
    with pytest.raises(ValueError, match="differ in length"):
        pair.client.put_pages(torch.zeros(1 << 20), [0], [key, key], [0], size=1)


@pytest.mark.parametrize(
    "view",
    [
        memoryview,
        lambda memory: numpy.frombuffer(memory, numpy.uint8),
        numpy.from_dlpack,
        lambda memory: torch.frombuffer(memory, dtype=torch.uint8),
        torch.from_dlpack,
    ],
)
def test_view_keeps_allocated_memory(pair, view):
    memory = pair.transport.allocate(4096, weft.Access.READ_WRITE)
    array, key = view(memory), pair.client.unpack_key(memory.pack_key())
    with pytest.raises(BufferError, match="delete them first"):
        memory.close()
    part = memory[:1]
    del memory, part
    pair.client.put(b"\x2a", key[-1:]).wait()
    assert array[4095] == 42

    memory = pair.transport.allocate(4096)
    view(memory)
    memory.close()
    with pytest.raises((BufferError, ValueError, RuntimeError, TypeError)):
        view(memory)


@pytest.mark.parametrize(
    "make",
    [list, tuple, iter, torch.tensor, lambda pages: torch.tensor(pages, dtype=torch.int16)]
    + [lambda pages, kind=kind: numpy.array(pages, kind) for kind in ["i1", "u1", "i2", ">u4", "i8", "u8"]]
    + [lambda pages: numpy.array(pages).repeat(2)[::2], lambda pages: list(numpy.array(pages))],
)
def test_page_numbers_of_any_width(pair, make):
    theirs = bytearray(4)
    _, key = share(pair, theirs)
    pair.client.put_pages([b"abcd"], make([0, 3]), [key], make([2, 1]), size=1).wait()
    assert theirs == b"\0da\0"


@pytest.mark.parametrize(
    "pages, error",
    [
        ([-1], "negative"),
        (numpy.array([-1], numpy.int8), "negative"),
        (torch.tensor([-(2**32)]), "negative"),
        ([-(2**70)], "negative"),
        (numpy.array([2**32], numpy.uint64), "at most"),
        ([2**64], "at most"),
        (numpy.array([1.0]), "integer"),
        (torch.tensor([True]), "integer"),
        (numpy.zeros((1, 1), int), "integer"),
        (0, "list"),
    ],
)
def test_bad_page_numbers_are_refused(pair, pages, error):
    _, key = share(pair, bytearray(4))
    with pytest.raises((TypeError, ValueError), match=error):
        pair.client.put_pages([b"abcd"], [0], [key], pages, size=1)


def test_options_as_people_type_them():
    with weft.create_transport(" TCP ", interfaces=" lo, ", window="1 MiB", peer_timeout=math.inf) as transport:
        assert transport.backend == "tcp"
    for options, error in [
        ({"backend": "ucz"}, "unknown backend"),
        ({"window": "lots"}, "window"),
        ({"window": -1}, "window"),
        ({"window": 1}, "window"),
        ({"connect_timeout": "soon"}, "connect_timeout"),
        ({"close_timeout": math.nan}, "NaN"),
        ({"rdma": {"max_rails": 1}}, "RdmaOptions"),
        ({"rdma": weft.RdmaOptions(max_rails=9)}, "max_rails"),
        ({"on_operation": 3}, "callable"),
    ]:
        with pytest.raises((TypeError, ValueError), match=error):
            weft.create_transport(**{"interfaces": "lo", **options})
