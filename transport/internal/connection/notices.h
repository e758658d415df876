// The notices of puts and gets.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_NOTICES_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_NOTICES_H_

#include "absl/status/status.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/rma/one_sided_op.h"
#include "weft/transport/message.h"
#include "weft/transport/op.h"

namespace weft::internal {

// To be asked before the transfer starts.
absl::Status CheckNotice(Connection& connection, const Notice& notice);

// Follows a transfer that has just been accepted, and gives the operation that
// stands for both. `state` is null if it went directly. Calls AfterCall.
Op<void> Announce(Connection& connection, const char* name,
                  OneSidedOp::Kind kind, Op<void> transfer, OneSidedOp* state,
                  const Notice& notice);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_NOTICES_H_
