#include "weft/transport/insight.h"

#include <string>

#include "absl/strings/str_format.h"

namespace weft {

std::string Description::ToString() const {
  return absl::StrFormat("%s to %s over %s on %s%s", backend, peer, lanes,
                         device, fallback.empty() ? "" : ", as " + fallback);
}

}  // namespace weft
