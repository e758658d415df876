#include "weft/python/buffer.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string_view>
#include <utility>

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

}  // namespace

Buffer::Buffer(nb::handle object) {
  if (PyBytes_CheckExact(object.ptr())) {
    data_ = PyBytes_AS_STRING(object.ptr());
    size_ = PyBytes_GET_SIZE(object.ptr());
    view_ = nb::borrow(object);
    return;
  }
  if (PyObject_CheckBuffer(object.ptr())) {
    nb::object view = nb::steal(
        Parking([&] { return PyMemoryView_FromObject(object.ptr()); }));
    if (view) {
      TakeView(std::move(view));
      return;
    }
    PyErr_Clear();  // The slower way has a remedy, or the same error.
  }
  static const nb::handle expose = FromPackage("weft._tensors", "expose");
  nb::object exposed = CallPython(expose, object);
  if (PyMemoryView_Check(exposed.ptr())) {
    TakeView(std::move(exposed));
  } else {
    TakeCapsule(exposed);
  }
}

void Buffer::TakeView(nb::object view) {
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(view.ptr());
  if (HoldsObjects(buffer.format)) {
    throw nb::type_error("an array of Python objects holds pointers, not data");
  }
  if (!PyBuffer_IsContiguous(&buffer, 'C')) RaiseInvalid(kStrided);
  data_ = buffer.buf;
  size_ = buffer.len;
  writable_ = !buffer.readonly;
  view_ = std::move(view);
}

void Buffer::TakeCapsule(nb::handle capsule) {
  // A failed cast leaves the capsule as it was.
  nb::ndarray<nb::c_contig> writable;
  nb::ndarray<nb::c_contig, nb::ro> readable;
  writable_ = nb::try_cast(capsule, writable, /*convert=*/false);
  if (writable_) {
    tensor_ = nb::ndarray<nb::ro>(writable);
  } else if (nb::try_cast(capsule, readable, /*convert=*/false)) {
    tensor_ = nb::ndarray<nb::ro>(readable);
  } else if (nb::try_cast(capsule, tensor_, /*convert=*/false)) {
    RaiseInvalid(kStrided);
  } else {
    RaiseType("the result of __dlpack__", "a new DLPack capsule", capsule);
  }

  const int device = tensor_.device_type();
  if (device == nb::device::cuda::value) {
    device_ = tensor_.device_id();
  } else if (device != nb::device::cpu::value &&
             device != nb::device::cuda_host::value) {
    RaiseInvalid(absl::StrFormat(
        "the memory is on a DLPack device of type %d; Weft takes host memory, "
        "and CUDA's unless that is managed",
        device));
  }
  data_ = const_cast<void*>(tensor_.data());
  size_ =
      (tensor_.size() * tensor_.dtype().bits * tensor_.dtype().lanes + 7) / 8;
  if (data_ == nullptr && size_ > 0) RaiseInvalid("the tensor has no memory");
}

MutableBytes Buffer::mutable_bytes() const {
  if (!writable_) {
    RaiseInvalid(
        "the memory is read-only; use a bytearray, or a writable array");
  }
  return {data_, size_};
}

}  // namespace weft::python
