// For the shared library, where this backend is a module beside it. The module
// registers the backend as it loads, which it does only where rdma-core is.

#include <dlfcn.h>

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/options.h"

namespace weft::verbs {
namespace {

std::string& LoadError() {
  static auto* const error = new std::string;  // Never destroyed.
  return *error;
}

absl::StatusOr<std::unique_ptr<backend::Fabric>> Refuse(
    const TransportOptions&) {
  return absl::UnavailableError(
      "cannot load the backend: " + LoadError() +
      "; it needs rdma-core (libibverbs1, librdmacm1 and ibverbs-providers)");
}

bool LoadModule() {
  Dl_info self = {};
  dladdr(reinterpret_cast<void*>(LoadModule), &self);
  const auto path = std::filesystem::path(self.dli_fname)
                        .replace_filename("libweft_verbs.so");
  if (dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) return true;
  LoadError() = dlerror();
  return backend::RegisterBackend(
      {.name = "verbs", .create = Refuse, .behind_socket = true});
}

[[maybe_unused]] const bool module_tried = LoadModule();

}  // namespace
}  // namespace weft::verbs
