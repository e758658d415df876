// The bytes that this backend adds to the core's: a greeting, and its keys.
//
// A link comes up in two or three steps:
//
//   dialler   Greeting
//   acceptor  Greeting, which may offer a ring
//   dialler   kRingTaken or kRingDeclined, if it did
//
// From then on the UCX stream carries the core's bytes. With a ring, it carries
// only wake-ups: single bytes of any value.

#ifndef WEFT_UCX_WIRE_H_
#define WEFT_UCX_WIRE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/ucx/segment.h"

namespace weft::ucx {

// Covers all of this file, and the layout of a ring.
inline constexpr uint8_t kWireVersion = 1;

inline constexpr char kRingTaken = 'R';
inline constexpr char kRingDeclined = 'S';

struct Greeting {
  static constexpr size_t kFixedSize = 37;
  // Of the greeting that starts with these kFixedSize bytes or more.
  static size_t Size(std::string_view start);

  // The sender's SharedMemoryDomain, or 0 if it will not share memory.
  uint64_t domain = 0;
  SegmentName ring = {};
  // Of the sender's RoCE port, or 0 if the link is not on one.
  uint16_t mtu = 0;
  // The Key of a byte that probes may read. Empty without an RDMA transport.
  std::string beacon = {};

  std::string Encode() const;
  // Takes Size() bytes. FailedPrecondition if they are not of this version.
  static absl::StatusOr<Greeting> Decode(std::string_view bytes);
};

struct Key {
  // For the mapped path.
  SegmentName segment = {};
  bool writable = false;
  // For the native path, unless `rkey` is empty.
  uint64_t address = 0;
  std::string rkey = {};

  std::string Encode() const;
  // InvalidArgument if `bytes` are not a key of this version.
  static absl::StatusOr<Key> Decode(std::string_view bytes);
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_WIRE_H_
