// One peer's access to a list of slices.

#ifndef WEFT_TRANSPORT_INTERNAL_RMA_GRANT_STATE_H_
#define WEFT_TRANSPORT_INTERNAL_RMA_GRANT_STATE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "weft/transport/internal/rma/region_table.h"
#include "weft/transport/internal/wire/key_format.h"
#include "weft/transport/link.h"
#include "weft/transport/slice.h"

namespace weft::internal {

// What stands behind a Grant.
struct GrantState {
  struct Segment {
    uint64_t end;  // Its last offset in the grant, plus one.
    std::span<std::byte> memory;
    std::shared_ptr<const RegionState> region;
  };

  // Gives `access` to the concatenation of `slices`, which are valid, on the
  // checked path. The caller adds whose key it is, and for whom.
  GrantState(std::span<const LocalSlice> slices, Access access);

  std::vector<Segment> segments;
  std::vector<std::unique_ptr<backend::Window>> windows;
  std::vector<uint64_t> hardware_keys;  // Of the windows that it has had.
  PackedKey key;  // It has segments if each of the above got a window.
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_RMA_GRANT_STATE_H_
