// Python's memory, in place: by the buffer protocol, or else by DLPack.

#ifndef WEFT_PYTHON_BUFFER_H_
#define WEFT_PYTHON_BUFFER_H_

#include <nanobind/nanobind.h>

#include <cstddef>

#include "weft/python/interpreter.h"
#include "weft/transport/bytes.h"

namespace weft::python {

// Keeps the memory where it is, for as long as it lives. Needs the GIL.
class Buffer {
 public:
  Buffer() = default;
  // Raises for what is not one contiguous run of plain data.
  explicit Buffer(nb::handle object);

  Bytes bytes() const { return {data_, size_}; }
  // Raises if it is read-only.
  MutableBytes mutable_bytes() const;
  bool writable() const { return writable_; }
  // The CUDA device, or -1 for host memory.
  int device() const { return device_; }

 private:
  void TakeView(nb::handle view);
  void TakeCapsule(nb::handle capsule);

  void* data_ = nullptr;
  size_t size_ = 0;
  bool writable_ = false;
  int device_ = -1;
  Reference keeper_;
};

}  // namespace weft::python

#endif  // WEFT_PYTHON_BUFFER_H_
