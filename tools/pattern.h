// Data in which each byte depends on a seed and on its position, so that a
// shifted, repeated or stale byte shows.

#ifndef WEFT_TOOLS_PATTERN_H_
#define WEFT_TOOLS_PATTERN_H_

#include <cstdint>

#include "absl/status/status.h"
#include "weft/transport/bytes.h"

namespace weft::tools {

// `position` is where in the seed's endless pattern the bytes start.
void FillPattern(MutableBytes bytes, uint64_t seed, uint64_t position = 0);
// DataLoss names the first wrong byte.
absl::Status CheckPattern(Bytes bytes, uint64_t seed, uint64_t position = 0);

}  // namespace weft::tools

#endif  // WEFT_TOOLS_PATTERN_H_
