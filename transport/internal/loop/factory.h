// Checks a transport's options, and chooses its backend.

#ifndef WEFT_TRANSPORT_INTERNAL_LOOP_FACTORY_H_
#define WEFT_TRANSPORT_INTERNAL_LOOP_FACTORY_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/options.h"

namespace weft::internal {

// The options with their names tidied, or InvalidArgument naming a bad one.
absl::StatusOr<TransportOptions> CheckOptions(TransportOptions options);

struct Choice {
  std::string backend;
  std::string reason;
  std::unique_ptr<backend::Fabric> fabric;
};

// `options` have been checked, and outlive the fabric.
absl::StatusOr<Choice> ChooseBackend(
    const TransportOptions& options,
    const std::vector<backend::Backend>& linked);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_LOOP_FACTORY_H_
