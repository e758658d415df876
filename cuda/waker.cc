#include "weft/cuda/waker.h"

#include <cuda.h>
#include <sys/eventfd.h>

#include <atomic>
#include <cerrno>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/cuda/driver.h"
#include "weft/transport/internal/base/descriptor.h"

namespace weft::cuda {

// A shared_ptr could reach the driver's thread only through an allocation.
struct Waker::Shared {
  internal::Descriptor event;
  std::atomic<int> holders = 1;  // The Waker, and each pending wake.
};

void Waker::Release::operator()(Shared* shared) const {
  if (--shared->holders == 0) delete shared;
}

absl::StatusOr<Waker> Waker::Create() {
  const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (fd < 0) return absl::ErrnoToStatus(errno, "cannot create an eventfd");
  auto shared = std::make_unique<Shared>();
  shared->event = internal::Descriptor(fd);
  return Waker(shared.release());
}

int Waker::descriptor() const { return shared_->event.get(); }

void Waker::Clear() const {
  eventfd_t count;
  eventfd_read(descriptor(), &count);
}

absl::Status Waker::WakeAfter(CUstream stream) const {
  const auto wake = [](CUstream, CUresult, void* argument) {
    auto* const shared = static_cast<Shared*>(argument);
    eventfd_write(shared->event.get(), 1);
    Release()(shared);
  };
  ++shared_->holders;
  // Not cuLaunchHostFunc, whose function is never called once a kernel of the
  // context has faulted: the worker would sleep for ever.
  absl::Status status =
      WEFT_CUDA_CALL(cuStreamAddCallback, stream, wake, shared_.get(), 0);
  if (!status.ok()) --shared_->holders;
  return status;
}

}  // namespace weft::cuda
