#include "weft/python/buffer.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/strings/str_format.h"
#include "weft/python/errors.h"
#include "weft/python/interpreter.h"

namespace weft::python {
namespace {

constexpr std::string_view kStrided =
    "the memory is strided, and Weft copies nothing silently: use "
    "tensor.contiguous() or numpy.ascontiguousarray(array), or move its parts "
    "with put_pages or get_pages";

// In a struct format, the names of fields stand between colons.
bool HoldsObjects(std::string_view format) {
  bool in_name = false;
  for (const char letter : format) {
    if (letter == ':') in_name = !in_name;
    if (letter == 'O' && !in_name) return true;
  }
  return false;
}

// DLManagedTensorVersioned, of DLPack 1.
struct VersionedTensor {
  static constexpr uint64_t kReadOnly = 1;
  static constexpr uint64_t kCopied = 2;
  static constexpr uint64_t kPaddedToBytes = 4;

  uint32_t major;
  uint32_t minor;
  void* context;
  void (*deleter)(VersionedTensor*);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

size_t CountContiguous(const nb::dlpack::dltensor& tensor) {
  int64_t count = 1;
  bool contiguous = true;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    contiguous &= tensor.strides == nullptr || tensor.shape[axis] == 1 ||
                  tensor.strides[axis] == count;
    count *= tensor.shape[axis];
  }
  if (!contiguous && count > 0) RaiseInvalid(kStrided);
  return count;
}

}  // namespace

Buffer::Buffer(nb::handle object) {
  if (PyBytes_CheckExact(object.ptr())) {
    data_ = PyBytes_AS_STRING(object.ptr());
    size_ = PyBytes_GET_SIZE(object.ptr());
    keeper_ = Reference(nb::borrow(object));
    return;
  }
  if (PyObject_CheckBuffer(object.ptr())) {
    keeper_ = Reference(nb::steal(
        Parking([&] { return PyMemoryView_FromObject(object.ptr()); })));
    if (keeper_.get()) {
      TakeView(keeper_.get());
      return;
    }
    PyErr_Clear();  // The slower way has a remedy, or the same error.
  }
  static const nb::handle expose = FromPackage("weft._tensors", "expose");
  keeper_ = Reference(CallPython(expose, object));
  const nb::handle exposed = PyTuple_GET_ITEM(keeper_.get().ptr(), 0);
  if (PyMemoryView_Check(exposed.ptr())) {
    TakeView(exposed);
  } else {
    TakeCapsule(exposed);
  }
}

void Buffer::TakeView(nb::handle view) {
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(view.ptr());
  if (HoldsObjects(buffer.format)) {
    throw nb::type_error("an array of Python objects holds pointers, not data");
  }
  if (!PyBuffer_IsContiguous(&buffer, 'C')) RaiseInvalid(kStrided);
  data_ = buffer.buf;
  size_ = buffer.len;
  writable_ = !buffer.readonly;
}

// The capsule stays unconsumed, so its own destructor frees the tensor. That of
// nb::ndarray would do so where a daemon thread cannot be parked.
void Buffer::TakeCapsule(nb::handle capsule) {
  const auto contents = [&](const char* name) {
    return PyCapsule_IsValid(capsule.ptr(), name)
               ? PyCapsule_GetPointer(capsule.ptr(), name)
               : nullptr;
  };
  const auto* versioned =
      static_cast<VersionedTensor*>(contents("dltensor_versioned"));
  if (versioned != nullptr && versioned->major != 1) versioned = nullptr;
  const auto* tensor =
      versioned != nullptr
          ? &versioned->tensor
          : static_cast<nb::dlpack::dltensor*>(contents("dltensor"));
  if (tensor == nullptr) {
    RaiseType("the result of __dlpack__",
              "a new capsule of DLPack 1 or earlier", capsule);
  }
  const uint64_t flags = versioned == nullptr ? 0 : versioned->flags;
  if (flags & VersionedTensor::kCopied) RaiseInvalid("__dlpack__ gave a copy");
  writable_ = !(flags & VersionedTensor::kReadOnly);

  const int device = tensor->device.device_type;
  if (device == nb::device::cuda::value) {
    device_ = tensor->device.device_id;
  } else if (device != nb::device::cpu::value &&
             device != nb::device::cuda_host::value) {
    RaiseInvalid(absl::StrFormat(
        "the memory is on a DLPack device of type %d; Weft takes host memory, "
        "and CUDA's unless that is managed",
        device));
  }
  size_t bits = tensor->dtype.bits;
  if (flags & VersionedTensor::kPaddedToBytes) bits = (bits + 7) / 8 * 8;
  size_ = (CountContiguous(*tensor) * bits * tensor->dtype.lanes + 7) / 8;
  if (size_ == 0) return;
  if (tensor->data == nullptr) RaiseInvalid("the tensor has no memory");
  data_ = static_cast<std::byte*>(tensor->data) + tensor->byte_offset;
}

MutableBytes Buffer::mutable_bytes() const {
  if (!writable_) {
    RaiseInvalid(
        "the memory is read-only; use a bytearray, or a writable array");
  }
  return {data_, size_};
}

}  // namespace weft::python
