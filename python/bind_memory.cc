// Registered memory, keys and their slices.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/python/arguments.h"
#include "weft/python/bind.h"
#include "weft/python/errors.h"
#include "weft/python/region.h"
#include "weft/transport/internal/wire/key_format.h"
#include "weft/transport/memory.h"
#include "weft/transport/memory_pool.h"
#include "weft/transport/slice.h"

namespace weft::python {
namespace {

struct Pooled : Local {};

// What an array or a memoryview holds. Some consumers keep only this object,
// and release the buffer at once, so it is the object that counts.
struct View : Local {
  explicit View(const Local& local) : Local(local) {}
  std::shared_ptr<void> loan = Region::Borrow(region);
};

MemoryKind KindOf(const Local& local) {
  local.region->CheckOpen();
  return local.region->handle.kind();
}

bool IsWritable(const Local& local) {
  const Buffer& source = local.region->source;
  return source.writable() || source.bytes().empty();
}

int GetBuffer(PyObject* self, Py_buffer* buffer, int flags) noexcept {
  buffer->obj = nullptr;
  const Local* const local =
      nb::inst_ready(self) ? nb::inst_ptr<Local>(self) : nullptr;
  if (local == nullptr || !local->region->open() ||
      KindOf(*local) != MemoryKind::kHost) {
    PyErr_SetString(PyExc_BufferError, "the memory is closed, or on a device");
    return -1;
  }
  const nb::object view = nb::cast(View(*local));
  return PyBuffer_FillInfo(buffer, view.ptr(), local->slice.address(),
                           static_cast<Py_ssize_t>(local->slice.size()),
                           !IsWritable(*local), flags);
}

// NumPy keeps a buffer only if its type can release one.
void ReleaseBuffer(PyObject*, Py_buffer*) {}

std::pair<int, int> DlpackDevice(const Local& local) {
  const MemoryKind kind = KindOf(local);
  if (kind == MemoryKind::kHost) return {nb::device::cpu::value, 0};
  if (kind == MemoryKind::kDmabuf || local.region->device < 0) {
    throw nb::buffer_error("DLPack cannot describe this memory");
  }
  return {nb::device::cuda::value, local.region->device};
}

template <class Byte>
nb::object ToArray(const Local& local) {
  const auto [type, device] = DlpackDevice(local);
  return nb::ndarray<nb::array_api, Byte>(
             local.slice.address(), {local.slice.size()}, nb::cast(View(local)),
             {}, nb::dtype<Byte>(), type, device)
      .cast();
}

nb::object ToDlpack(const Local& local, nb::handle /*stream*/,
                    nb::handle max_version, nb::handle device,
                    std::optional<bool> copy) {
  if (copy.value_or(false) ||
      !(device.is_none() || device.equal(nb::cast(DlpackDevice(local))))) {
    throw nb::buffer_error("Weft gives its memory only in place");
  }
  const nb::object array = IsWritable(local) ? ToArray<uint8_t>(local)
                                             : ToArray<const uint8_t>(local);
  return array.attr("__dlpack__")("max_version"_a = max_version);
}

// `T` is Local or Remote.
template <class T>
void DefineSlicing(nb::class_<T>& type) {
  type.def("__len__", [](const T& self) { return self.slice.size(); })
      .def_prop_ro(
          "size", [](const T& self) { return self.slice.size(); }, "In bytes.")
      .def(
          "__getitem__",
          [](T self, const nb::slice& range) {
            const auto [start, stop, step, length] =
                range.compute(self.slice.size());
            if (step != 1) RaiseInvalid("a slice of memory takes no step");
            self.slice = self.slice.subslice(start, length);
            return self;
          },
          "A range of its bytes, which stops at its end as Python's slices do.")
      .def(
          "slice",
          [](T self, size_t offset, size_t length) {
            const size_t size = self.slice.size();
            if (offset > size || length > size - offset) {
              Raise(absl::OutOfRangeError(
                  absl::StrFormat("%d bytes at offset %d do not lie within %d",
                                  length, offset, size)));
            }
            self.slice = self.slice.subslice(offset, length);
            return self;
          },
          "offset"_a, "length"_a,
          "`length` bytes at `offset`. OutOfRangeError if they reach past its "
          "end.");
}

template <class T>
void DefineClosing(nb::class_<T, Local>& type, const char* doc) {
  type.def(
          "close", [](T& self) { self.region->Close(); }, doc)
      .def_prop_ro(
          "closed", [](const T& self) { return self.region->closed; },
          "Whether close has been called.");
  DefineContext(type, [](T& self, bool) { self.region->Close(); });
}

void BindLocalSlice(nb::module_& module) {
  static PyType_Slot slots[] = {
      {Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer)},
      {Py_bf_releasebuffer, reinterpret_cast<void*>(ReleaseBuffer)},
      {0, nullptr}};
  nb::class_<Local> local(module, "LocalSlice", nb::type_slots(slots),
                          nb::is_weak_referenceable(),
                          R"(A range of registered memory, which it keeps alive.

It offers its bytes in place, to memoryview, numpy.frombuffer and
torch.from_dlpack.)");
  DefineSlicing(local);
  local.def_prop_ro("kind", KindOf, "Where the memory is.")
      .def_prop_ro(
          "address",
          [](const Local& self) {
            self.region->CheckOpen();
            return reinterpret_cast<uintptr_t>(self.slice.address());
          },
          "Where it starts, for a kernel. 0 for a dma-buf.")
      .def("__dlpack__", ToDlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(),
           "copy"_a = nb::none())
      .def("__dlpack_device__", DlpackDevice);
#if PY_VERSION_HEX < 0x030C0000
  // Later versions make this of the slot. Type checkers look for it.
  local.def(
      "__buffer__",
      [](nb::handle self, int) {
        return Checked(PyMemoryView_FromObject(self.ptr()));
      },
      nb::sig("def __buffer__(self, flags: int, /) -> memoryview"));
#endif
  nb::class_<View, Local>(module, "_View");
}

void BindHandle(nb::module_& module) {
  nb::class_<Registered, Local> handle(
      module, "MemoryHandle",
      R"(Registered memory. It stays so while this, a slice, an array or an operation holds it.

Keep it for as long as peers use its key.)");
  handle
      .def(
          "pack_key",
          [](const Registered& self) { return ToBytes(self.PackKey()); },
          "What a connected peer needs to reach the memory. Whoever has it has "
          "the handle's rights.")
      .def_prop_ro(
          "reason",
          [](const Registered& self) {
            self.region->CheckOpen();
            return Text(self.region->handle.reason());
          },
          "For device memory, how RDMA devices reach it, or why they do not.");
  DefineClosing(handle,
                R"(Cut peers off from the memory now, and let it go.

Operations that use it are cancelled. As with mmap, it raises BufferError while
there are arrays or views that were made from this handle.)");

  module.def(
      "pack_keys",
      [](As<"collections.abc.Iterable[MemoryHandle]"> handles) {
        internal::KeyList list;
        for (const nb::handle one : ToList("handles", handles)) {
          if (!nb::isinstance<Registered>(one)) {
            RaiseType("each of handles", "a MemoryHandle", one);
          }
          list.keys.push_back(nb::cast<const Registered&>(one).PackKey());
        }
        return ToBytes(list.Encode());
      },
      "handles"_a, "The keys of all `handles`, for Endpoint.unpack_keys.");
}

void BindPool(nb::module_& module) {
  nb::class_<Pooled, Local> buffer(
      module, "PoolBuffer",
      "A part of a MemoryPool, which gets it back once nothing holds it.");
  buffer.def_prop_ro(
      "offset",
      [](const Pooled& self) {
        self.region->CheckOpen();
        return self.region->pooled.offset();
      },
      "Where a peer finds it in the pool's key.");
  DefineClosing(buffer, "Give it back now, as MemoryHandle.close does.");

  nb::class_<MemoryPool>(
      module, "MemoryPool", nb::is_weak_referenceable(),
      "Buffers from memory that is allocated and registered once.")
      .def(nb::new_([](SharedTransport& owner, Size size, Access access) {
             const size_t bytes = ToSize("size", size);
             const std::shared_ptr<Transport> transport = owner.Get();
             return ValueOf(Unlocked([&] {
               return MemoryPool::Create(*transport, bytes, access);
             }));
           }),
           "transport"_a, "size"_a, "access"_a = Access::kLocal)
      .def(
          "allocate",
          [](MemoryPool& self, Size size, size_t alignment) {
            auto region = std::make_shared<Region>();
            region->pooled =
                ValueOf(self.Allocate(ToSize("size", size), alignment));
            return Pooled{{region, region->pooled.slice()}};
          },
          "size"_a, "alignment"_a = MemoryPool::kGranule,
          "A buffer, with whatever its last user left in it. "
          "ResourceExhaustedError if there is no room.")
      .def_prop_ro("size", &MemoryPool::size, "In bytes.")
      .def_prop_ro("available", &MemoryPool::available,
                   "The free bytes, which need not be in one piece.")
      .def(
          "pack_key",
          [](const MemoryPool& self) { return ToBytes(self.PackKey()); },
          "One key for the whole pool, free parts included.");
}

void BindKey(nb::module_& module) {
  nb::class_<Remote> remote(module, "RemoteSlice", nb::is_weak_referenceable(),
                            "A range of a peer's memory.");
  DefineSlicing(remote);
  nb::class_<Key, Remote>(
      module, "RemoteKey",
      "A peer's memory, as seen through the endpoint that unpacked the key.")
      .def_prop_ro(
          "path",
          [](const Key& self) {
            return self.key.Call(std::mem_fn(&RemoteKey::path));
          },
          "How gets and puts through it travel.")
      .def_prop_ro(
          "access",
          [](const Key& self) {
            return self.key.Call(std::mem_fn(&RemoteKey::access));
          },
          "What it allows.");
}

}  // namespace

void BindMemory(nb::module_& module) {
  BindLocalSlice(module);
  BindHandle(module);
  BindPool(module);
  BindKey(module);
}

}  // namespace weft::python
