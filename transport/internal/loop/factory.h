// Chooses a transport's backend, and starts it.

#ifndef WEFT_TRANSPORT_INTERNAL_LOOP_FACTORY_H_
#define WEFT_TRANSPORT_INTERNAL_LOOP_FACTORY_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/options.h"

namespace weft::internal {

struct Choice {
  std::shared_ptr<Context> context;
  std::string reason;
};

// `options` have been checked.
absl::StatusOr<Choice> ChooseBackend(TransportOptions options);

// FailedPrecondition if an address with `scheme` is of no use to this
// transport.
absl::Status CheckScheme(const Context& context, std::string_view scheme);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_LOOP_FACTORY_H_
