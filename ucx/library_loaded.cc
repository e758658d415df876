// Loads UCX when a transport first asks for it.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/ucx/library.h"

namespace weft::ucx {

constinit Library loaded_library;

namespace {

constexpr char kSoname[] = "libucp.so.0";
constexpr int kOpenFlags = RTLD_NOW | RTLD_LOCAL;

// While it is being loaded, UCX takes over signals, patches mmap and opens its
// log on standard output, unless the environment says otherwise.
//
// setenv could free the array under another thread's getenv. This points
// `environ` at a longer copy instead, and never frees that, so readers are
// safe. A concurrent setenv is lost, and a concurrent child inherits the copy.
void* OpenQuietly(const char* path) {
  static auto* const copies = new std::vector<std::vector<const char*>>;
  // getenv takes the first match: these override the user's, the last does not.
  std::vector<const char*>& copy = copies->emplace_back(
      std::vector<const char*>{"UCX_ERROR_SIGNALS=", "UCX_HANDLE_ERRORS=none",
                               "UCX_DEBUG_SIGNO=0", "UCX_MEM_EVENTS=n"});
  char** const original = environ;
  for (char** entry = original; entry != nullptr && *entry != nullptr;
       ++entry) {
    copy.push_back(*entry);
  }
  copy.insert(copy.end(), {"UCX_LOG_FILE=stderr", nullptr});

  environ = const_cast<char**>(copy.data());
  void* const handle = dlopen(path, kOpenFlags);
  environ = original;
  return handle;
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

absl::Status FillTable(void* handle) {
  Library table;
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
    return FillTable(present);
  }

  if (chosen.empty()) chosen = DefaultPath();
  // Never closed: UCX leaves a thread and exit handlers behind.
  void* const handle = OpenQuietly(chosen.c_str());
  if (handle == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "cannot load UCX: ", dlerror(),
        "; install it, or give the path of libucp in WEFT_UCX_LIBRARY"));
  }
  return FillTable(handle);
}

}  // namespace weft::ucx
