// The bytes that this backend adds to the core's: its keys, and a greeting that
// starts each direction of a stream, the dialler's first.

#ifndef WEFT_UCX_WIRE_H_
#define WEFT_UCX_WIRE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::ucx {

// Covers all of this file. Later fields are appended without a new one.
inline constexpr uint8_t kWireVersion = 2;

struct Greeting {
  static constexpr size_t kFixedSize = 7;
  // Of the greeting that starts with these kFixedSize bytes or more.
  static size_t Size(std::string_view start);

  // The Key of the sender's Beacon. Empty without an RDMA transport.
  std::string beacon = {};

  std::string Encode() const;
  // Takes Size() bytes. Unavailable if they are not of this version.
  static absl::StatusOr<Greeting> Decode(std::string_view bytes);
};

struct Key {
  uint64_t address = 0;
  std::string rkey = {};

  std::string Encode() const;
  // The NICs' keys inside `rkey`, each with its memory domain in the high half.
  std::vector<uint64_t> HardwareKeys() const;
  // InvalidArgument if `bytes` are not a key of this version.
  static absl::StatusOr<Key> Decode(std::string_view bytes);
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_WIRE_H_
