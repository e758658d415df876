// Numbers that differ between processes, forked ones included.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_RANDOM_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_RANDOM_H_

#include <cstdint>

namespace weft::internal {

// Unguessable, and never zero.
uint64_t RandomId();

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_RANDOM_H_
