// What this host offers Weft, and what is wrong with it.

#ifndef WEFT_TOOLS_CLI_HOST_H_
#define WEFT_TOOLS_CLI_HOST_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "weft/tools/cli/gpus.h"
#include "weft/transport/device.h"
#include "weft/transport/options.h"

namespace weft::cli {

// The outcome of one attempt to create a transport.
struct Attempt {
  std::string backend;  // Empty if it failed.
  std::string detail;   // The transport's reason, or the error.
  bool bad_option = false;

  bool ok() const { return !backend.empty(); }
};

struct Host {
  Attempt ucx;
  Attempt verbs;
  Attempt tcp;
  Attempt choice;  // With the options as they were given.
  Attempt libfabric;
  bool ucx_has_rdma = false;
  bool has_usable_port = false;  // Active, and on an allowed interface.
  bool needs_libfabric = false;  // Whether nothing else can use its NICs.
  std::vector<Device> ports;
  std::set<std::string> nvswitch_managers;  // Devices that lead to no peer.
  std::optional<uint64_t> locked_memory;    // Unset if there is no limit.
  uint64_t shared_memory = 0;               // Free in /dev/shm.
  bool ucx_transports_set = false;  // By UCX_TLS, in place of Weft's choice.
  GpuSurvey cuda;
};

struct Problem {
  std::string what;
  std::string fix;
};

Host SurveyHost(const TransportOptions& options);
std::vector<Problem> Diagnose(const Host& host);

}  // namespace weft::cli

#endif  // WEFT_TOOLS_CLI_HOST_H_
