// For the shared library, where this backend is a module beside it, and loads
// only where rdma-core is. That waits for its first use: a process holds one
// libibverbs, and a UCX that is loaded earlier may need its own, newer one.

#include <dlfcn.h>

#include <filesystem>
#include <memory>
#include <string>
#include <system_error>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/options.h"

namespace weft::verbs {
namespace {

std::string FindModule() {
  Dl_info self = {};
  dladdr(reinterpret_cast<void*>(FindModule), &self);
  std::error_code ignored;
  return std::filesystem::absolute(self.dli_fname, ignored)
      .replace_filename("libweft_verbs.so");
}

// Before the program can change its directory. Never destroyed.
const std::string& module_path = *new std::string(FindModule());

absl::StatusOr<std::unique_ptr<backend::Fabric>> LoadAndCreate(
    const TransportOptions& options) {
  if (dlopen(module_path.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) {
    return absl::UnavailableError(
        std::string("cannot load the backend: ") + dlerror() +
        "; it needs rdma-core (libibverbs1, librdmacm1 and ibverbs-providers)");
  }
  // The module has registered itself, behind this stand-in.
  for (const backend::Backend& loaded : backend::RegisteredBackends()) {
    if (loaded.name == "verbs" && loaded.create != LoadAndCreate) {
      return loaded.create(options);
    }
  }
  return absl::UnavailableError(module_path + " is of another build of Weft");
}

[[maybe_unused]] const bool loader_registered = backend::RegisterBackend(
    {.name = "verbs", .create = LoadAndCreate, .behind_socket = true});

}  // namespace
}  // namespace weft::verbs
