// Chooses transport options from an address.

#ifndef WEFT_TOOLS_CLI_ROUTE_H_
#define WEFT_TOOLS_CLI_ROUTE_H_

#include <string_view>

#include "absl/status/status.h"
#include "weft/transport/options.h"

namespace weft::cli {

// Fills in what `options` leave open: the backend, from the address's scheme,
// and for UCX without RDMA the one interface that has or leads to its host. UCX
// opens a port of its own on every interface that it may use.
absl::Status FitToAddress(std::string_view address, TransportOptions& options);

}  // namespace weft::cli

#endif  // WEFT_TOOLS_CLI_ROUTE_H_
