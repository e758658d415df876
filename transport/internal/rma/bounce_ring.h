// Registered memory through which the native path reaches unregistered bytes.
// Each connection has its own, so a stalled peer starves no other; it is made
// on first use, and is small until a large transfer needs more.

#ifndef WEFT_TRANSPORT_INTERNAL_RMA_BOUNCE_RING_H_
#define WEFT_TRANSPORT_INTERNAL_RMA_BOUNCE_RING_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/host/pages.h"
#include "weft/transport/link.h"

namespace weft::internal {

class BounceRing {
 public:
  using Register =
      absl::FunctionRef<absl::StatusOr<std::unique_ptr<backend::Region>>(
          std::span<std::byte>)>;

  // Up to `size` bytes, 8-byte aligned. Empty until more has been released.
  absl::StatusOr<std::span<std::byte>> Take(Register register_memory,
                                            size_t size);

  // Release(mark()) later frees all that was taken until now.
  uint64_t mark() const { return taken_; }
  void Release(uint64_t mark) { released_ = mark; }

  const backend::Region* region() const { return region_.get(); }
  // Frees the memory. No transfer may be using it.
  void Reset();

 private:
  absl::Status Resize(Register register_memory, size_t capacity);

  PrivatePages pages_;
  std::unique_ptr<backend::Region> region_;
  uint64_t taken_ = 0;
  uint64_t released_ = 0;
  bool may_grow_ = true;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_RMA_BOUNCE_RING_H_
