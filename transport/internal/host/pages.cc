#include "weft/transport/internal/host/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/text.h"

namespace weft::internal {

size_t PageSize() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

absl::StatusOr<PrivatePages> PrivatePages::Map(size_t size) {
  constexpr size_t kHugePage = size_t{2} << 20;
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
