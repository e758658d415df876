// An accept that survives a shortage of descriptors.
//
// When accept fails, UCX (1.13 to 1.22) closes its worker's TCP port for good,
// and keeps a handler that makes the port's descriptor number unusable. On a
// listener's port it spins instead. So a descriptor is kept spare, with which
// the caller can be accepted and turned away.

#ifndef WEFT_UCX_SPARE_DESCRIPTOR_H_
#define WEFT_UCX_SPARE_DESCRIPTOR_H_

#include <sys/socket.h>

#include "absl/functional/function_ref.h"

namespace weft::ucx {

// The process keeps one spare descriptor while any of these lives.
class SpareDescriptor {
 public:
  SpareDescriptor();
  SpareDescriptor(const SpareDescriptor&) = delete;
  SpareDescriptor& operator=(const SpareDescriptor&) = delete;
  ~SpareDescriptor();
};

// Runs `use`, which may open one descriptor and closes it again, in the spare's
// place. Thread-safe.
void BorrowSpareDescriptor(absl::FunctionRef<void()> use);

// As accept with close-on-exec, but a failure that can pass is EAGAIN.
// Thread-safe.
int AcceptOrTurnAway(int listener, sockaddr* address, socklen_t* size);

}  // namespace weft::ucx

#endif  // WEFT_UCX_SPARE_DESCRIPTOR_H_
