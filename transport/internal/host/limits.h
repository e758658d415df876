// This process's limits on locked memory and on descriptors.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_LIMITS_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_LIMITS_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

namespace weft::internal {

// The bytes that this process may lock: RLIMIT_MEMLOCK, unless it is exempt.
uint64_t LockedMemoryLimit();

// ResourceExhausted, naming the limit, unless `user` may lock `size` bytes.
absl::Status CheckLockedMemoryLimit(std::string_view user, uint64_t size);

// The same unless `count` more descriptors can be opened just now. It is for a
// library that does not survive finding that out for itself.
absl::Status CheckFreeDescriptors(std::string_view user, int count);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_LIMITS_H_
