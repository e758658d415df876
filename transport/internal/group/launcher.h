// What a launcher's environment says about this process.

#ifndef WEFT_TRANSPORT_INTERNAL_GROUP_LAUNCHER_H_
#define WEFT_TRANSPORT_INTERNAL_GROUP_LAUNCHER_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace weft::internal {

// Every member holds an endpoint to each of the others, so this is far past
// what is practical. It stops a mistyped size from exhausting memory.
inline constexpr int kMaxGroupSize = 65536;

struct Launch {
  int rank = 0;
  int size = 0;
  std::string root;
  std::string job_id;
};

// `lookup` is getenv. `local_host` is where a job on one host meets, if its
// launcher names no host; when empty, on loopback.
absl::StatusOr<Launch> ReadLaunch(
    absl::FunctionRef<const char*(const char*)> lookup,
    std::string_view local_host);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_GROUP_LAUNCHER_H_
