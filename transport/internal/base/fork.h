// What a forked child inherits. It shares its parent's sockets, rings and
// devices, so it must neither use nor release any of them.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_FORK_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_FORK_H_

#include <atomic>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

namespace weft::internal {

// How many forks lie between the first process and this one.
extern uint32_t fork_depth;

// Remembers the process that made it.
class ForkStamp {
 public:
  bool inherited() const { return depth_ != fork_depth; }

 private:
  uint32_t depth_ = fork_depth;
};

// For a library whose state does not survive a fork. Thread-safe.
class ForkGuard {
 public:
  // That state comes to be, and goes.
  void Enter() {
    depth_ = fork_depth;
    ++users_;
  }
  void Leave() { --users_; }
  // FailedPrecondition if this process has inherited it.
  absl::Status Check(std::string_view library) const;

 private:
  std::atomic<uint32_t> depth_ = 0;
  std::atomic<int> users_ = 0;
};

// For librdmacm, which opens each device once for the whole process, and for
// good. The kernel refuses those descriptors to a child.
ForkGuard& RdmaCmGuard();

// Says whether a child is to close its copy of `fd`, which would otherwise keep
// a port taken, and hide the parent's death from its peers. Thread-safe.
void CloseInChildren(int fd, bool close);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_FORK_H_
