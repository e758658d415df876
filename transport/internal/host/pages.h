// Zeroed, page-aligned, private memory.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_PAGES_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_PAGES_H_

#include <cstddef>
#include <span>
#include <utility>

#include "absl/status/statusor.h"

namespace weft::internal {

inline constexpr size_t kHugePage = size_t{2} << 20;

size_t PageSize();

// Puts shared memory that nobody uses yet in huge pages, where the system has
// them. `memory` starts at one. Up to 1 GiB, that makes it resident.
void PreferHugePages(std::span<std::byte> memory);

class PrivatePages {
 public:
  // Asks for transparent huge pages when `size` fills one.
  static absl::StatusOr<PrivatePages> Map(size_t size);

  PrivatePages() = default;
  PrivatePages(PrivatePages&& other) noexcept
      : mapping_(std::exchange(other.mapping_, {})),
        bytes_(std::exchange(other.bytes_, {})) {}
  PrivatePages& operator=(PrivatePages other) noexcept {
    std::swap(mapping_, other.mapping_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~PrivatePages();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> bytes_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_PAGES_H_
