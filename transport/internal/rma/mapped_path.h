// The mapped path: the initiator's CPU reaches the owner's shared memory.
//
// The mapping outlasts the owner's handle, but by then it is no longer the
// owner's memory. So a copy that races with the handle's end is harmless, and
// one check before it is enough to expose a stale key.

#ifndef WEFT_TRANSPORT_INTERNAL_RMA_MAPPED_PATH_H_
#define WEFT_TRANSPORT_INTERNAL_RMA_MAPPED_PATH_H_

#include <atomic>
#include <cstddef>

#include "weft/transport/internal/host/shared_copy.h"
#include "weft/transport/internal/rma/key_state.h"
#include "weft/transport/internal/rma/one_sided_op.h"
#include "weft/transport/internal/rma/piece_cursor.h"

namespace weft::internal {

inline bool MappingIsLive(const KeyState& key) {
  return std::atomic_ref(*key.liveness).load(std::memory_order_relaxed) ==
         key.secret;
}

// False if the key is stale.
inline bool MappedCopy(const Run& run, bool write) {
  if (!MappingIsLive(*run.key)) return false;
  std::byte* remote = run.key->mapped + run.offset;
  write ? CopyToShared(remote, run.local, run.length)
        : CopyFromShared(run.local, remote, run.length);
  return true;
}

struct Copied {
  size_t pieces = 0;
  size_t bytes = 0;
};
// Each moves what `budget` pays for of a put or get, as far as its key stays
// the same. That key is live.
Copied CopyMappedPieces(OneSidedOp& op, size_t budget);
Copied CopyMappedPages(OneSidedOp& op, size_t budget);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_RMA_MAPPED_PATH_H_
