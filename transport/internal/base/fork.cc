#include "weft/transport/internal/base/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"

namespace weft::internal {

constinit uint32_t fork_depth = 0;

namespace {

// It is locked across a fork, which Mutex does not allow.
constinit std::mutex mutex;

// By descriptor. Other threads may outlive the statics.
std::vector<bool>& Marks() {
  static auto* const marks = new std::vector<bool>;
  return *marks;
}

void InChild() {
  ++fork_depth;
  std::vector<bool>& marks = Marks();
  for (size_t fd = 0; fd < marks.size(); ++fd) {
    if (marks[fd]) close(static_cast<int>(fd));
  }
  marks.clear();
  mutex.unlock();
}

[[maybe_unused]] const int registered =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, InChild);

}  // namespace

absl::Status ForkGuard::Check(std::string_view library) const {
  if (users_ == 0 || depth_ == fork_depth) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s cannot be used after a fork from a process that was using it; fork "
      "before CreateTransport, or exec after the fork",
      library));
}

ForkGuard& RdmaCmGuard() {
  static constinit ForkGuard guard;
  return guard;
}

void CloseInChildren(int fd, bool close) {
  const std::lock_guard lock(mutex);
  const auto index = static_cast<size_t>(fd);
  if (index >= Marks().size()) Marks().resize(index + 1);
  Marks()[index] = close;
}

}  // namespace weft::internal
