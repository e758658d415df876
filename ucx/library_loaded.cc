// Loads UCX when a transport first asks for it.

#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "weft/ucx/library.h"

namespace weft::ucx {

constinit Library loaded_library;

namespace {

constexpr char kSoname[] = "libucp.so.0";
constexpr int kOpenFlags = RTLD_NOW | RTLD_LOCAL;

// As it is loaded, UCX takes over signals, and this thread's signal stack.
void* OpenQuietly(const char* path) {
  stack_t stack;
  sigaltstack(nullptr, &stack);
  void* const handle = dlopen(path, kOpenFlags);
  if (handle == nullptr) return nullptr;
  if (void* const give_back = dlsym(handle, "ucs_debug_disable_signals")) {
    reinterpret_cast<void (*)()>(give_back)();
  }
  sigaltstack(&stack, nullptr);
  return handle;
}

// It also hooks the mmap family, for its other users' registration caches, and
// dies without a word if ThreadSanitizer has hooked them first.
absl::Status CheckHooksCanRun() {
  const auto is = [](const char* name, auto... values) {
    const char* const value = std::getenv(name);
    return value != nullptr && (absl::EqualsIgnoreCase(value, values) || ...);
  };
  if (dlsym(RTLD_DEFAULT, "__tsan_init") == nullptr ||
      is("UCX_MEM_EVENTS", "n", "no", "0", "off") ||
      is("UCX_MEM_MMAP_HOOK_MODE", "none", "reloc")) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(
      "UCX's memory hooks cannot run under ThreadSanitizer; set "
      "UCX_MEM_EVENTS=no in the environment");
}

std::string ChosenPath(const std::string& option) {
  if (!option.empty()) return option;
  const char* const variable = std::getenv("WEFT_UCX_LIBRARY");
  return variable == nullptr ? "" : variable;
}

std::string DefaultPath() {
#ifdef WEFT_UCX_LIBRARY_DIR
  std::string path = absl::StrCat(WEFT_UCX_LIBRARY_DIR, "/", kSoname);
  if (access(path.c_str(), F_OK) == 0) return path;
#endif
  return kSoname;
}

// The UCX that is already in the process, which is Weft's or the program's own.
// Two cannot coexist: the second would bind to the first one's libucs.
absl::Status CheckSameLibrary(void* present, const std::string& path) {
  if (path.empty() ||
      dlopen(path.c_str(), kOpenFlags | RTLD_NOLOAD) == present) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(absl::StrCat(
      "cannot load ", path, ": this process already holds another UCX"));
}

absl::Status FillTable(void* handle, bool loaded_by_weft) {
  Library table = {.loaded_by_weft = loaded_by_weft};
  const char* missing = nullptr;
  const auto find = [&]<class T>(const char* name, T& member) {
    member = reinterpret_cast<T>(dlsym(handle, name));
    if (member == nullptr) missing = name;
  };
#define WEFT_UCX_FIND(name) find(#name, table.name);
  WEFT_UCX_FUNCTIONS(WEFT_UCX_FIND)
  WEFT_UCX_FIND(ucs_config_global_list)
#undef WEFT_UCX_FIND
  if (missing != nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "the UCX library lacks ", missing, "; Weft needs UCX 1.13 or later"));
  }
  loaded_library = table;
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadLibrary(const std::string& path) {
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);

  std::string chosen = ChosenPath(path);
  if (void* const present = dlopen(kSoname, kOpenFlags | RTLD_NOLOAD)) {
    absl::Status status = CheckSameLibrary(present, chosen);
    if (!status.ok() || lib().ucp_cleanup != nullptr) return status;
    return FillTable(present, /*loaded_by_weft=*/false);
  }

  if (absl::Status status = CheckHooksCanRun(); !status.ok()) return status;
  if (chosen.empty()) chosen = DefaultPath();
  // Never closed: UCX leaves a thread and exit handlers behind.
  void* const handle = OpenQuietly(chosen.c_str());
  if (handle == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "cannot load UCX: ", dlerror(),
        "; install it, or give the path of libucp in WEFT_UCX_LIBRARY"));
  }
  return FillTable(handle, /*loaded_by_weft=*/true);
}

}  // namespace weft::ucx
