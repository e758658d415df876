#include "weft/transport/internal/group/broadcast_tree.h"

#include <bit>
#include <cstddef>
#include <set>
#include <vector>

#include "gtest/gtest.h"

namespace weft::internal {
namespace {

void CheckTrees(int root, int size) {
  std::vector<std::vector<Branch>> all;
  for (int rank = 0; rank < size; ++rank) {
    all.push_back(BranchesOf(rank, root, size));
  }
  const size_t trees = all[root].size();
  for (int rank = 0; rank < size; ++rank) {
    std::multiset<int> fed;
    for (size_t tree = 0; tree < trees; ++tree) {
      for (const int child : all[rank][tree].children) {
        ASSERT_EQ(all[child][tree].parent, rank);
        fed.insert(child);
        ASSERT_EQ(fed.count(child), 1u);
      }
      unsigned hops = 0;
      for (int at = rank; at != root; at = all[at][tree].parent.value()) {
        ASSERT_LE(++hops, std::bit_width(static_cast<unsigned>(size)));
      }
    }
    // Each child takes one tree's share of the bytes.
    ASSERT_LE(fed.size(), trees);
  }
  size_t edges = 0;
  for (const std::vector<Branch>& branches : all) {
    for (const Branch& branch : branches) edges += branch.children.size();
  }
  ASSERT_EQ(edges, trees * (size - 1));
}

TEST(BroadcastTree, ReachesAllInFewHopsAndNobodySendsMoreThanOneCopy) {
  for (int size = 1; size <= 130; ++size) {
    EXPECT_EQ(BranchesOf(0, 0, size).empty(), size == 1);
    for (const int root : {0, size / 3, size - 1}) {
      ASSERT_NO_FATAL_FAILURE(CheckTrees(root, size))
          << "root " << root << " of " << size;
    }
  }
}

}  // namespace
}  // namespace weft::internal
