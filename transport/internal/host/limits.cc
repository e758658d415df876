#include "weft/transport/internal/host/limits.h"

#include <linux/capability.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/text.h"

namespace weft::internal {

uint64_t LockedMemoryLimit() {
  __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3] = {};
  // In a user namespace, the capability is claimed but does not count. The
  // first namespace has a fixed inode number.
  constexpr ino_t kFirstUserNamespace = 0xeffffffd;
  struct stat users;
  if (syscall(SYS_capget, &header, capabilities) == 0 &&
      (capabilities[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0 &&
      stat("/proc/self/ns/user", &users) == 0 &&
      users.st_ino == kFirstUserNamespace) {
    return UINT64_MAX;
  }
  rlimit limit = {};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

absl::Status CheckLockedMemoryLimit(std::string_view user, uint64_t size) {
  const uint64_t limit = LockedMemoryLimit();
  if (limit >= size) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s needs %d KiB of locked memory, and RLIMIT_MEMLOCK allows %d KiB: "
      "raise it with `ulimit -l`",
      user, size >> 10, limit >> 10));
}

absl::Status CheckFreeDescriptors(std::string_view user, int count) {
  const std::string need =
      absl::StrFormat("%s needs %d more descriptors", user, count);
  std::vector<Descriptor> trial(count);
  for (Descriptor& descriptor : trial) {
    descriptor = Descriptor(eventfd(0, EFD_CLOEXEC));
    if (!descriptor) return SystemError(need);
  }
  return absl::OkStatus();
}

}  // namespace weft::internal
