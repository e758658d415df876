#include "weft/transport/internal/session/session_op.h"

#include <string>

#include "absl/strings/str_format.h"

namespace weft::internal {

std::string SessionOp::Describe() const {
  return absl::StrFormat("%s: %s", name(), session_.Name());
}

void MultipartOp::Withdraw() {
  if (lent_ > 0 || half_sent()) {
    return session_.Abort(absl::StrFormat(
        "a %s was cancelled or timed out while %s", name(),
        lent_ > 0 ? "the fabric held its buffer" : "it was half sent"));
  }
  if (!linked()) return;
  LeaveQueue();
  session_.Activate();  // The next in the queue may be able to go.
}

}  // namespace weft::internal
