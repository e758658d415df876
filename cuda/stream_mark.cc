#include "weft/cuda/stream_mark.h"

#include <cuda.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/cuda/context.h"
#include "weft/cuda/driver.h"
#include "weft/cuda/handles.h"
#include "weft/cuda/waker.h"

namespace weft::cuda {

absl::StatusOr<StreamMark> StreamMark::Record(CUstream stream,
                                              const Waker* waker) {
  WEFT_CUDA_TRY(LoadDriver());
  CUstreamCaptureStatus capture;
  WEFT_CUDA_TRY(WEFT_CUDA_CALL(cuStreamIsCapturing, stream, &capture));
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    return absl::FailedPreconditionError(
        "cannot wait for a CUDA stream that is capturing a graph");
  }
  CUcontext context;
  WEFT_CUDA_TRY(WEFT_CUDA_CALL(cuStreamGetCtx, stream, &context));
  const ContextScope scope(context);
  WEFT_CUDA_TRY(scope.status());

  CUevent event;
  WEFT_CUDA_TRY(WEFT_CUDA_CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  StreamMark mark(EventHandle(context, event));
  WEFT_CUDA_TRY(WEFT_CUDA_CALL(cuEventRecord, event, stream));
  if (waker != nullptr) WEFT_CUDA_TRY(waker->WakeAfter(stream));
  return mark;
}

absl::StatusOr<bool> StreamMark::Reached() const {
  const ContextScope scope(event_.context());
  WEFT_CUDA_TRY(scope.status());
  const CUresult result = driver().cuEventQuery(event_.get());
  if (result == CUDA_ERROR_NOT_READY) return false;
  WEFT_CUDA_TRY(ToStatus(result, "cuEventQuery"));
  return true;
}

}  // namespace weft::cuda
