// What the examples share: their flags, their output, and giving up on errors.

#ifndef WEFT_EXAMPLES_FLAGS_H_
#define WEFT_EXAMPLES_FLAGS_H_

#include <cstddef>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/weft.h"

namespace weft::examples {

struct Flags {
  std::string listen;        // --listen=HOST:PORT
  std::string connect;       // --connect=ADDRESS
  size_t size = 0;           // --size=16MiB
  TransportOptions options;  // --backend and --interfaces
};

// Also parses the program's own Abseil flags. Exits with status 2 on a bad one
// and, for a program that is a `pair`, unless exactly one of --listen and
// --connect is given.
Flags ParseFlags(int argc, char** argv, const char* purpose, bool pair = true);

// Listens, and prints "listening on ADDRESS".
Listener Announce(Worker& worker, const std::string& host_port);

// "1234 MB/s"
std::string Speed(size_t bytes, absl::Duration time);

// Each prints an error and exits with status 1.
void OrExit(const absl::Status& status);
template <class T>
T OrExit(absl::StatusOr<T> result) {
  OrExit(result.status());
  return *std::move(result);
}

}  // namespace weft::examples

#endif  // WEFT_EXAMPLES_FLAGS_H_
