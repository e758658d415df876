#include "weft/transport/internal/session/session_op.h"

#include <string>

#include "absl/strings/str_format.h"

namespace weft::internal {

std::string SessionOp::Describe() const {
  return absl::StrFormat("%s: %s", name(), session_.Name());
}

void MultipartOp::Reclaim() {
  Unload();
  if (!lent() || session_.owner().AwaitFabric([this] { return !lent(); })) {
    return;
  }
  session_.owner().Abort(absl::StrFormat(
      "a %s was cancelled or timed out while a stalled fabric held its buffer",
      name()));
}

}  // namespace weft::internal
