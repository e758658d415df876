// What the peer programs that run Weft have in common.

#ifndef WEFT_TOOLS_BENCH_WEFT_SUPPORT_H_
#define WEFT_TOOLS_BENCH_WEFT_SUPPORT_H_

#include <dlfcn.h>

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/tools/bench/peer.h"
#include "weft/weft.h"

namespace weft::bench {

inline void Check(const absl::Status& status) {
  if (!status.ok()) [[unlikely]]
    Fail(status.ToString());
}

template <class T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

inline void RequirePath(const RemoteKey& key, Path path) {
  if (key.path() == path) return;
  Fail("Weft took the " + std::string(PathName(key.path())) +
       " path, not the " + std::string(PathName(path)) + " one");
}

// Asks the library that Weft loaded, not the one that it was told to load.
inline void ReportUcxVersion() {
  void* library = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  if (void* function = dlsym(library, "ucp_get_version_string")) {
    Report("ucx", reinterpret_cast<const char* (*)()>(function)());
  }
  dlclose(library);
}

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_WEFT_SUPPORT_H_
