// The bytes that this backend adds to the core's: eight at the start of each
// direction of a socket, and the names of shared memory.

#ifndef WEFT_TCP_WIRE_H_
#define WEFT_TCP_WIRE_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "weft/tcp/segment.h"

namespace weft::tcp {

inline constexpr size_t kGreetingSize = 8;

// The dialler's. Weft 0.1 listened through UCX, which takes these bytes for a
// length, and aborts on a small one.
inline constexpr std::string_view kCalling = "WEFTSOCK";
// The listener's. After the last two it hangs up.
inline constexpr std::string_view kAnswered = "WEFTOPEN";
inline constexpr std::string_view kRejected = "WEFTDENY";
inline constexpr std::string_view kOutOfDescriptors = "WEFTFULL";

// What the listener's greeting means to the dialler.
absl::Status ReadAnswer(std::string_view greeting);

// A ring, or memory from Allocate. Later versions may append fields.
struct Key {
  SegmentName segment = {};
  bool writable = false;
  uint64_t offset = 0;

  std::string Encode() const;
  static std::optional<Key> Decode(std::string_view bytes);
};

}  // namespace weft::tcp

#endif  // WEFT_TCP_WIRE_H_
