// Takes UCX from the program's own link: --@weft//ucx:linkage=direct.

#include <ucs/debug/debug.h>

#include <csignal>
#include <string>

#include "absl/status/status.h"
#include "weft/ucx/library.h"

namespace weft::ucx {

#define WEFT_UCX_ADDRESS(name) .name = &::name,
constinit Library loaded_library = {WEFT_UCX_FUNCTIONS(
    WEFT_UCX_ADDRESS) WEFT_UCX_ADDRESS(ucs_config_global_list)};
#undef WEFT_UCX_ADDRESS

namespace {

// A shared libucs has taken these signals by now, and main has not yet had the
// chance to: UCX 1.13 takes them all, later versions only SIGHUP.
[[maybe_unused]] const bool signals_returned = [] {
  for (const int signal : {SIGHUP, SIGILL, SIGSEGV, SIGBUS, SIGFPE}) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) {
      ucs_debug_disable_signal(signal);
    }
  }
  return true;
}();

}  // namespace

absl::Status LoadLibrary(const std::string& path) {
  if (path.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "ucx.library cannot be set: this program is linked with its UCX");
}

}  // namespace weft::ucx
