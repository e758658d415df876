// What one iteration of a benchmark row moves, and the check that it arrived.
// Every side takes its offsets from here, so all of them move the same bytes.

#ifndef WEFT_TOOLS_BENCH_WORK_H_
#define WEFT_TOOLS_BENCH_WORK_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace weft::bench {

enum class Role { kInitiator, kTarget };

// An iteration starts its transfers, and ends when the initiator knows that all
// of them have arrived.
enum class Kind {
  kPut,           // Puts that are in flight together.
  kGet,           // Likewise.
  kPostedPut,     // Puts with no completion, then a flush.
  kPutBatch,      // Scattered pieces, none next to another.
  kGetBatch,      // Likewise.
  kPutPages,      // The same, as the same pages of each of kLayers layers.
  kGetPages,      // Likewise.
  kPutCache,      // As kPutPages, with kCacheLayers layers.
  kPostPages,     // A put of kPostedLayers layers, of which the call is timed.
  kPostBatch,     // The same, by building a batch.
  kStream,        // Stream sends, then 8 bytes in answer.
  kMessages,      // Messages, then 8 bytes in answer.
  kStreamEcho,    // One stream send, there and back.
  kMessageEcho,   // One message, there and back.
  kBehindGet,     // One get, with small messages echoed while it lasts.
  kBehindStream,  // The same, beside one stream send.
  kAheadOfPut,    // The same, beside one put, with SendAhead.
  kAheadOfSend,   // Likewise, beside one message.
  kGetBehindGet,  // One get, with small gets while it lasts.
};

// Takes "put", "posted-put", "behind-get" and so on.
std::optional<Kind> ParseKind(std::string_view name);

// The offsets of one transfer in the initiator's and the target's memory.
struct Place {
  size_t local;
  size_t remote;
};

class Work {
 public:
  static constexpr size_t kLayers = 4;
  static constexpr size_t kCacheLayers = 64;
  // They all lie on the same memory.
  static constexpr size_t kPostedLayers = 160;

  // `size` is a positive multiple of 8, and `count` is positive. Scattered
  // transfers start `skew` bytes into the initiator's memory.
  Work(Kind kind, size_t size, size_t count, size_t skew);

  Kind kind() const { return kind_; }
  size_t size() const { return size_; }
  std::span<const Place> places() const { return places_; }

  size_t skew() const { return skew_; }
  // The places are these, one after the other, each with the same pages.
  size_t layers() const;

  bool one_sided() const;
  bool scattered() const;
  bool echoed() const;
  // Whether the bytes go from the target to the initiator.
  bool pulls() const;

  // Transfers that are not scattered lie end to end, and start again at offset
  // zero after this many bytes. A stream's receiver reads as much at a time.
  size_t lap() const { return slots_ * size_; }
  size_t total() const { return places_.size() * size_; }
  // Where the initiator receives an echo.
  size_t echo_offset() const;
  // The memory that each process needs.
  size_t footprint() const;

  // Writes a pattern where `role` is the source, and zeroes where it receives.
  void Fill(Role role, uint64_t seed, std::span<std::byte> memory) const;
  // The offset of the first word that `role` received wrongly, if any.
  std::optional<size_t> FindDamage(Role role, uint64_t seed,
                                   std::span<const std::byte> memory) const;

 private:
  bool IsSource(Role role) const { return (role == Role::kTarget) == pulls(); }

  Kind kind_;
  size_t size_;
  size_t skew_;
  size_t slots_;  // How many of `places_` are distinct.
  std::vector<Place> places_;
};

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_WORK_H_
