// An operation's place in its list of pieces.

#ifndef WEFT_TRANSPORT_INTERNAL_RMA_PIECE_CURSOR_H_
#define WEFT_TRANSPORT_INTERNAL_RMA_PIECE_CURSOR_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "weft/transport/internal/host/shared_copy.h"
#include "weft/transport/internal/rma/key_state.h"
#include "weft/transport/internal/rma/region_table.h"
#include "weft/transport/link.h"
#include "weft/transport/slice.h"

namespace weft::internal {

// Bytes that are contiguous on both sides.
struct Run {
  Run() = default;
  Run(const LocalSlice& here, const RemoteSlice& there)
      : local(SliceAccess::data(here)),
        region(SliceAccess::region(here)),
        key(SliceAccess::key(there)),
        offset(SliceAccess::offset(there)),
        length(here.size()) {}
  explicit Run(const Piece& piece) : Run(piece.local, piece.remote) {}

  // Null unless a device that leads to the key knows the local memory.
  const backend::Region* native() const {
    const backend::Region* known = region ? region->native.get() : nullptr;
    return known && (known->devices() & key->through) != 0 ? known : nullptr;
  }

  std::byte* local = nullptr;
  const RegionState* region = nullptr;
  const KeyState* key = nullptr;
  uint64_t offset = 0;
  size_t length = 0;
};

// Walks valid pieces as runs: it merges neighbours, and skips empty pieces.
class PieceCursor {
 public:
  PieceCursor() = default;
  explicit PieceCursor(std::span<const Piece> pieces)
      : next_(pieces.data()), end_(pieces.data() + pieces.size()) {
    Load();
  }

  bool done() const { return run.length == 0; }
  bool on(Path path) const { return !done() && run.key->path == path; }

  void Advance(size_t count) {
    run.local += count;
    run.offset += count;
    run.length -= count;
    if (run.length == 0) Load();
  }

  // Offers whole runs to `take` until it declines one, for as long as they
  // have the present key and region. A path thus looks those up once.
  template <class Take>
  [[gnu::always_inline]] void TakeAlike(Take take) {
    PieceCursor at = *this;  // In registers, whatever `take` writes.
    while (take(at.run.local, at.run.offset, at.run.length)) {
      const Piece* piece = at.next_;
      if (piece == at.end_ || !at.Alike(*piece) || piece->local.size() == 0) {
        at.Advance(at.run.length);
        break;
      }
      at.run.local = SliceAccess::data(piece->local);
      at.run.offset = SliceAccess::offset(piece->remote);
      at.run.length = piece->local.size();
      ++at.next_;
      at.Merge();
    }
    *this = at;
  }

  // Whether the next piece is as long as the present run.
  bool repeats() const {
    return next_ != end_ && next_->local.size() == run.length;
  }
  // If so, gives `take` that run and then others like it, of the same length,
  // up to `count` in all. Returns how many. `kUniform` says that all the
  // pieces are like that, and that none merge.
  template <bool kUniform, class Take>
  size_t TakeEqual(size_t count, Take take) {
    const PieceCursor at = *this;
    const size_t length = at.run.length;
    take(at.run.local, at.run.offset);
    const Piece* piece = at.next_;
    // Load sees to the last piece, and to one that the next may continue.
    const Piece* stop = piece + (std::min<size_t>(count, at.end_ - piece) - 1);
#pragma GCC unroll 4
    for (; piece != stop; ++piece) {
      std::byte* const local = SliceAccess::data(piece->local);
      const uint64_t offset = SliceAccess::offset(piece->remote);
      if (!kUniform &&
          (!at.Alike(*piece) || piece->local.size() != length ||
           (SliceAccess::offset(piece[1].remote) == offset + length &&
            SliceAccess::data(piece[1].local) == local + length)))
          [[unlikely]] {
        break;
      }
      take(local, offset);
    }
    next_ = piece;
    run.length = 0;
    Load();
    return 1 + (piece - at.next_);
  }

  // The pieces after the run, and a way to put a copy in their place.
  std::span<const Piece> rest() const { return {next_, end_}; }
  void set_rest(std::span<const Piece> rest) {
    next_ = rest.data();
    end_ = rest.data() + rest.size();
  }

  Run run;

 private:
  void Load() {
    while (next_ != end_ && run.length == 0) run = Run(*next_++);
    Merge();
  }

  void Merge() {
    for (; next_ != end_ && Continues(*next_); ++next_) {
      run.length += next_->local.size();
    }
  }

  bool Alike(const Piece& piece) const {
    return SliceAccess::key(piece.remote) == run.key &&
           SliceAccess::region(piece.local) == run.region;
  }

  // Words stay apart, so that they do not tear.
  bool Continues(const Piece& piece) const {
    return SliceAccess::offset(piece.remote) == run.offset + run.length &&
           SliceAccess::data(piece.local) == run.local + run.length &&
           Alike(piece) && piece.local.size() != kWordSize &&
           run.length != kWordSize;
  }

  const Piece* next_ = nullptr;
  const Piece* end_ = nullptr;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_RMA_PIECE_CURSOR_H_
