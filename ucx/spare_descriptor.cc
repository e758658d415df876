#include "weft/ucx/spare_descriptor.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "weft/transport/internal/base/descriptor.h"

namespace weft::ucx {
namespace {

using internal::Descriptor;

struct Spare {
  void Restore() {
    if (holders > 0 && !descriptor)
      descriptor = Descriptor(eventfd(0, EFD_CLOEXEC));
  }

  void Lend(absl::FunctionRef<void()> use) {
    descriptor = Descriptor();
    use();
    Restore();
  }

  std::mutex mutex;
  int holders = 0;
  Descriptor descriptor;
};

Spare& GetSpare() {
  static auto* const spare = new Spare;  // UCX's thread outlives main.
  return *spare;
}

}  // namespace

SpareDescriptor::SpareDescriptor() {
  Spare& spare = GetSpare();
  const std::lock_guard lock(spare.mutex);
  ++spare.holders;
  spare.Restore();
}

SpareDescriptor::~SpareDescriptor() {
  Spare& spare = GetSpare();
  const std::lock_guard lock(spare.mutex);
  if (--spare.holders == 0) spare.descriptor = Descriptor();
}

void BorrowSpareDescriptor(absl::FunctionRef<void()> use) {
  Spare& spare = GetSpare();
  const std::lock_guard lock(spare.mutex);
  spare.Lend(use);
}

int AcceptOrTurnAway(int listener, sockaddr* address, socklen_t* size) {
  // Held throughout, or this could take the place of a spare that is on loan.
  Spare& spare = GetSpare();
  const std::lock_guard lock(spare.mutex);
  spare.Restore();  // Another thread may have done so.
  const int socket = accept4(listener, address, size, SOCK_CLOEXEC);
  if (socket >= 0 || errno == EBADF || errno == EINVAL) return socket;
  if (errno == EMFILE || errno == ENFILE) {
    spare.Lend([listener] {
      const Descriptor caller(
          accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    });
  }
  errno = EAGAIN;
  return -1;
}

}  // namespace weft::ucx
