// CUDA's contexts. Weft makes none of its own, since the GPU takes turns among
// contexts, and a second one would wait for the program's kernels.

#ifndef WEFT_CUDA_CONTEXT_H_
#define WEFT_CUDA_CONTEXT_H_

#include <cuda.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::cuda {

// The context that the CUDA runtime, and so PyTorch, uses for that device.
// Starts the driver. As the runtime does, Weft keeps it until the process ends,
// for the last release would destroy all that is in it. Thread-safe.
absl::StatusOr<CUcontext> PrimaryContext(int device);

// Makes a context current on this thread, and then restores the caller's.
//
// It also hides the calls within from a graph capture on any thread. Otherwise
// even cuEventQuery fails meanwhile, and spoils the program's graph.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  // Unless this is OK, the caller's context is still the current one.
  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
  bool pushed_ = false;
  bool relaxed_ = false;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace weft::cuda

#endif  // WEFT_CUDA_CONTEXT_H_
