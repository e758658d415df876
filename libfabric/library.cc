#include "weft/libfabric/library.h"

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/transport/internal/base/text.h"

namespace weft::libfabric {
namespace {

constexpr uint32_t kOldest = FI_VERSION(1, 17);
// EFA uses its device's RDMA from 1.18 on, and dma-bufs came with 1.20.
constexpr uint32_t kNewestApi = FI_VERSION(1, 20);

// Debian's build links libinfinipath, which takes these over as it is loaded.
void* OpenQuietly(const std::string& path) {
  static constexpr std::array kSignals = {SIGINT, SIGILL,  SIGABRT,
                                          SIGBUS, SIGSEGV, SIGTERM};
  static constinit internal::Mutex mutex;
  const internal::MutexLock lock(mutex);
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;
  if (void* const present = dlopen(path.c_str(), kFlags | RTLD_NOLOAD)) {
    return present;
  }
  std::array<struct sigaction, kSignals.size()> actions;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &actions[i]);
  }
  void* const handle = dlopen(path.c_str(), kFlags);
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], &actions[i], nullptr);
  }
  return handle;
}

}  // namespace

absl::StatusOr<Library> Library::Load(std::string path) {
  const char* const variable = std::getenv("WEFT_LIBFABRIC_LIBRARY");
  if (path.empty() && variable != nullptr) path = variable;
  path = std::string(internal::Trim(path));
  if (path.empty()) path = "libfabric.so.1";
  void* const handle = OpenQuietly(path);
  if (handle == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "cannot load libfabric: ", dlerror(),
        "; install it, or give its path in WEFT_LIBFABRIC_LIBRARY"));
  }

  // These are the newest forms of each, whose structures only add fields.
  Library library;
  decltype(&fi_version) version = nullptr;
  const auto find = [handle]<class T>(const char* name, T& function) {
    function = reinterpret_cast<T>(dlsym(handle, name));
    return function != nullptr;
  };
  if (!find("fi_version", version) || !find("fi_getinfo", library.getinfo_) ||
      !find("fi_dupinfo", library.dupinfo_) ||
      !find("fi_freeinfo", library.freeinfo_) ||
      !find("fi_fabric", library.fabric_) ||
      !find("fi_strerror", library.strerror_)) {
    return absl::UnavailableError(internal::Quote(path) + " is not libfabric");
  }
  library.version_ = version();
  if (library.version_ < kOldest) {
    return absl::UnavailableError("Weft needs libfabric 1.17 or later, not " +
                                  library.version());
  }
  return library;
}

std::string Library::version() const {
  return absl::StrCat(FI_MAJOR(version_), ".", FI_MINOR(version_));
}

uint32_t Library::api() const { return std::min(version_, kNewestApi); }

absl::StatusOr<Info> Library::Find(const fi_info& hints,
                                   const char* host) const {
  fi_info* list = nullptr;
  const int error = getinfo_(api(), host, host == nullptr ? nullptr : "0",
                             host == nullptr ? 0 : FI_SOURCE, &hints, &list);
  if (error != 0 && error != -FI_ENODATA) {
    return Cannot("list providers", error);
  }
  return Info(list, freeinfo_);
}

absl::StatusOr<Owned<fid_fabric>> Library::OpenFabric(
    const fi_info& info) const {
  fid_fabric* fabric = nullptr;
  const int error = fabric_(info.fabric_attr, &fabric, nullptr);
  if (error != 0) return Cannot("open its fabric", error);
  return Owned<fid_fabric>(fabric);
}

absl::Status Library::Cannot(std::string_view what, int64_t error) const {
  const auto code = static_cast<int>(error < 0 ? -error : error);
  const bool lack = code == FI_ENOMEM || code == FI_EMFILE || code == ENFILE;
  return {lack ? absl::StatusCode::kResourceExhausted
               : absl::StatusCode::kUnavailable,
          absl::StrFormat("libfabric cannot %s: %s", what, strerror_(code))};
}

}  // namespace weft::libfabric
