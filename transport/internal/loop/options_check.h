// Checks a transport's options.

#ifndef WEFT_TRANSPORT_INTERNAL_LOOP_OPTIONS_CHECK_H_
#define WEFT_TRANSPORT_INTERNAL_LOOP_OPTIONS_CHECK_H_

#include "absl/status/statusor.h"
#include "weft/transport/options.h"

namespace weft::internal {

// The options with their names tidied, or InvalidArgument naming a bad one.
absl::StatusOr<TransportOptions> CheckOptions(TransportOptions options);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_LOOP_OPTIONS_CHECK_H_
