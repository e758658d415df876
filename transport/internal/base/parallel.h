// Slow calls, side by side on short-lived threads.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_PARALLEL_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_PARALLEL_H_

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace weft::internal {

// Pinning this much takes several times as long as starting a thread.
inline constexpr size_t kBytesWorthAThread = size_t{4} << 20;

// Calls `work`, which pins `bytes`, with each number below `count`, and waits
// for all. The threads take no signal. This one does the first, any for which
// none starts, and all that are not worth one.
void PinInParallel(size_t count, size_t bytes,
                   absl::FunctionRef<void(size_t)> work);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_PARALLEL_H_
