// Whether the CPU may touch a range of this process's memory.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_MAPPINGS_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_MAPPINGS_H_

#include <cstddef>
#include <cstdint>
#include <istream>
#include <optional>
#include <span>

#include "absl/status/status.h"

namespace weft::internal {

struct Mapping {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  bool readable = false;
  bool writable = false;
  bool file = false;
};

// The first that ends after `address`, in what is left of /proc/self/maps.
std::optional<Mapping> NextMapping(std::istream& maps, uintptr_t address);

// InvalidArgument, with the cause, unless all of `memory` can be read, and
// written if `writable`. It touches one page of each mapped file, and no other.
absl::Status CheckAccessible(std::span<const std::byte> memory, bool writable);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_MAPPINGS_H_
