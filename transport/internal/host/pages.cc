#include "weft/transport/internal/host/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/text.h"

namespace weft::internal {

size_t PageSize() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

// Shared memory takes the advice only where shmem_enabled is set, which by
// default it is not. From Linux 6.1 it can be collapsed all the same.
void PreferHugePages(std::span<std::byte> memory) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older headers lack.
  constexpr size_t kMostMadeResident = size_t{1} << 30;
  if (memory.size() > kMostMadeResident) {
    // Only here, since it splits the mapping, and a process has few of those.
    madvise(memory.data(), memory.size(), MADV_HUGEPAGE);
    return;
  }
  std::string setting;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"),
               setting);
  if (setting.empty() || setting.ends_with("[never]")) return;
  memory = memory.first(memory.size() / kHugePage * kHugePage);
  // The kernel passes over a range with no page in it.
  for (size_t i = 0; i < memory.size(); i += kHugePage) memory[i] = {};
  madvise(memory.data(), memory.size(), kCollapse);
}

absl::StatusOr<PrivatePages> PrivatePages::Map(size_t size) {
  // Room to align the start. Pages that are never touched cost nothing.
  const size_t slack = size >= kHugePage ? kHugePage : 0;
  void* mapping = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    return SystemError(absl::StrFormat("cannot allocate %d bytes", size));
  }
  PrivatePages pages;
  pages.mapping_ = {static_cast<std::byte*>(mapping), size + slack};
  const size_t skip =
      slack == 0 ? 0 : -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  pages.bytes_ = pages.mapping_.subspan(skip, size);
  if (slack != 0) madvise(pages.bytes_.data(), size, MADV_HUGEPAGE);
  return pages;
}

PrivatePages::~PrivatePages() {
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
}

}  // namespace weft::internal
