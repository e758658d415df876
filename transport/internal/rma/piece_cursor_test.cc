#include "weft/transport/internal/rma/piece_cursor.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <tuple>
#include <vector>

#include "gtest/gtest.h"
#include "weft/transport/internal/rma/key_state.h"
#include "weft/transport/internal/rma/region_table.h"
#include "weft/transport/slice.h"

namespace weft::internal {
namespace {

// Offsets in the local memory and in the key, and a length.
using Extent = std::tuple<size_t, uint64_t, size_t>;
using Extents = std::vector<Extent>;

class PieceCursorTest : public ::testing::Test {
 protected:
  PieceCursorTest() {
    for (RegionState& region : regions_) region.memory = memory_;
    for (KeyState& key : keys_) key.size = memory_.size();
    keys_[1].path = Path::kNative;
  }

  Piece At(size_t local, size_t remote, size_t length, int key = 0,
           int region = 0) {
    return {SliceAccess::Whole(regions_[region]).subslice(local, length),
            SliceAccess::Whole(keys_[key]).subslice(remote, length)};
  }

  Extent ExtentOf(const std::byte* local, uint64_t offset, size_t length) {
    return {local - memory_.data(), offset, length};
  }

  Extents Walk(PieceCursor cursor) {
    Extents runs;
    for (; !cursor.done(); cursor.Advance(cursor.run.length)) {
      runs.push_back(
          ExtentOf(cursor.run.local, cursor.run.offset, cursor.run.length));
    }
    return runs;
  }
  Extents Walk(const std::vector<Piece>& pieces) {
    return Walk(PieceCursor(pieces));
  }

  std::array<std::byte, 4096> memory_;
  std::array<RegionState, 2> regions_;
  std::array<KeyState, 2> keys_;
};

TEST_F(PieceCursorTest, SkipsEmptyPieces) {
  EXPECT_EQ(Walk({At(0, 0, 0), At(9, 9, 0)}), Extents{});
  EXPECT_EQ(Walk({At(0, 0, 0), At(10, 20, 5), At(99, 99, 0)}),
            (Extents{{10, 20, 5}}));
}

TEST_F(PieceCursorTest, MergesOnlyWhatIsContiguousOnBothSides) {
  EXPECT_EQ(Walk({At(0, 100, 16), At(16, 116, 4), At(20, 120, 30)}),
            (Extents{{0, 100, 50}}));
  EXPECT_EQ(Walk({At(0, 100, 16), At(16, 117, 16), At(33, 133, 16)}),
            (Extents{{0, 100, 16}, {16, 117, 16}, {33, 133, 16}}));
}

TEST_F(PieceCursorTest, KeepsKeysAndRegionsApart) {
  EXPECT_EQ(Walk({At(0, 0, 16), At(16, 16, 16, 1), At(32, 32, 16, 1, 1)}),
            (Extents{{0, 0, 16}, {16, 16, 16}, {32, 32, 16}}));
}

TEST_F(PieceCursorTest, KeepsAWordApartSoThatItDoesNotTear) {
  EXPECT_EQ(Walk({At(0, 0, 16), At(16, 16, 8), At(24, 24, 16)}),
            (Extents{{0, 0, 16}, {16, 16, 8}, {24, 24, 16}}));
}

TEST_F(PieceCursorTest, AdvancesWithinARunAndOnToTheNextPath) {
  const std::vector<Piece> pieces = {At(0, 100, 16), At(50, 50, 16, 1)};
  PieceCursor cursor(pieces);
  cursor.Advance(10);
  EXPECT_TRUE(cursor.on(Path::kChecked));
  EXPECT_EQ(Walk(cursor), (Extents{{10, 110, 6}, {50, 50, 16}}));
  cursor.Advance(6);
  EXPECT_TRUE(cursor.on(Path::kNative));
  cursor.Advance(16);
  EXPECT_FALSE(cursor.on(Path::kNative));
}

TEST_F(PieceCursorTest, GoesOnFromACopyOfTheRest) {
  std::vector<Piece> pieces = {At(0, 0, 16), At(100, 200, 16)};
  PieceCursor cursor(pieces);
  const std::vector<Piece> copy(cursor.rest().begin(), cursor.rest().end());
  cursor.set_rest(copy);
  pieces[1] = At(1, 1, 1);
  EXPECT_EQ(Walk(cursor), (Extents{{0, 0, 16}, {100, 200, 16}}));
}

TEST_F(PieceCursorTest, TheBulkLoopsTakeTheRunsThatAdvanceGives) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::vector<Piece> pieces;
    for (size_t at = 0, left = random() % 40; left > 0; --left) {
      const size_t length = 4 * (random() % 8);
      pieces.push_back(
          At(at, at, length, random() % 8 == 0, random() % 8 == 0));
      at += length + random() % 2;
    }

    Extents runs;
    for (PieceCursor cursor(pieces); !cursor.done();) {
      const internal::Run first = cursor.run;
      const size_t most = runs.size() + 1 + random() % 5;
      const auto take = [&](std::byte* local, uint64_t offset, size_t length) {
        runs.push_back(ExtentOf(local, offset, length));
        for (const Piece& piece : pieces) {
          if (piece.local.size() == 0 ||
              SliceAccess::data(piece.local) != local)
            continue;
          EXPECT_EQ(SliceAccess::key(piece.remote), first.key);
          EXPECT_EQ(SliceAccess::region(piece.local), first.region);
        }
      };
      if (round % 2 == 0 && cursor.repeats()) {
        const size_t before = runs.size();
        const size_t count = cursor.TakeEqual<false>(
            most - before, [&](std::byte* local, uint64_t offset) {
              take(local, offset, first.length);
            });
        EXPECT_EQ(count, runs.size() - before);
      } else {
        cursor.TakeAlike([&](std::byte* local, uint64_t offset, size_t length) {
          if (runs.size() == most) return false;
          take(local, offset, length);
          return true;
        });
      }
      ASSERT_LE(runs.size(), most);
    }
    ASSERT_EQ(runs, Walk(pieces)) << "round " << round;
  }
}

}  // namespace
}  // namespace weft::internal
