#include "weft/cuda/context.h"

#include <cuda.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/cuda/driver.h"

namespace weft::cuda {

absl::StatusOr<CUcontext> PrimaryContext(int device) {
  WEFT_CUDA_TRY(StartDriver());
  CUdevice handle;
  WEFT_CUDA_TRY(WEFT_CUDA_CALL(cuDeviceGet, &handle, device));
  CUcontext context;
  WEFT_CUDA_TRY(WEFT_CUDA_CALL(cuDevicePrimaryCtxRetain, &context, handle));
  return context;
}

ContextScope::ContextScope(CUcontext context) {
  if (context == nullptr) {
    status_ = absl::InvalidArgumentError("the CUDA context is null");
    return;
  }
  status_ = LoadDriver();
  if (!status_.ok()) return;
  status_ = WEFT_CUDA_CALL(cuThreadExchangeStreamCaptureMode, &mode_);
  relaxed_ = status_.ok();
  if (!relaxed_) return;
  status_ = WEFT_CUDA_CALL(cuCtxPushCurrent, context);
  pushed_ = status_.ok();
}

ContextScope::~ContextScope() {
  CUcontext popped;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
  if (relaxed_) driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

}  // namespace weft::cuda
