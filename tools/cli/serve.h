// `weft serve`: the other end of `weft perf`.

#ifndef WEFT_TOOLS_CLI_SERVE_H_
#define WEFT_TOOLS_CLI_SERVE_H_

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/weft.h"

namespace weft::cli {

struct ServeOptions {
  std::string address;
  size_t max_memory = 0;   // For the areas of all clients together.
  absl::Duration timeout;  // For each step of a client.
  bool once = false;
  bool json = false;
};

// Serves until SIGINT or SIGTERM. With `once`, also until the first client has
// gone, and then gives that client's failure.
absl::Status Serve(Transport& transport, const ServeOptions& options);

}  // namespace weft::cli

#endif  // WEFT_TOOLS_CLI_SERVE_H_
