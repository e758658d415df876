// Memory that Weft allocates through CUDA. It is not zeroed.
//
// Freeing either kind may wait for every kernel of the context, so keep buffers
// for reuse, and free them where a wait does no harm.

#ifndef WEFT_CUDA_BUFFER_H_
#define WEFT_CUDA_BUFFER_H_

#include <cuda.h>

#include <cstddef>

#include "absl/status/statusor.h"
#include "weft/cuda/driver.h"
#include "weft/cuda/handles.h"

namespace weft::cuda {

// Device memory, which can be exported by IPC.
class DeviceBuffer {
 public:
  // InvalidArgument for no bytes, and ResourceExhausted for too many.
  static absl::StatusOr<DeviceBuffer> Allocate(CUcontext context, size_t size);

  DeviceBuffer() = default;

  std::byte* data() const { return ToPointer(memory_.get()); }
  size_t size() const { return data() == nullptr ? 0 : size_; }

 private:
  DeviceMemoryHandle memory_;
  size_t size_ = 0;
};

// Host memory that every GPU can reach, for staging.
class PinnedBuffer {
 public:
  // The errors are DeviceBuffer's.
  static absl::StatusOr<PinnedBuffer> Allocate(CUcontext context, size_t size);

  PinnedBuffer() = default;

  std::byte* data() const { return static_cast<std::byte*>(memory_.get()); }
  size_t size() const { return data() == nullptr ? 0 : size_; }

 private:
  PinnedMemoryHandle memory_;
  size_t size_ = 0;
};

}  // namespace weft::cuda

#endif  // WEFT_CUDA_BUFFER_H_
