// Who feeds whom in a broadcast.
//
// The root sends each half of the bytes down a binary tree of all the others.
// The second tree is the first in reverse, so a member with children in one is
// a leaf in the other. Each thus sends two halves at most, and the last byte
// takes log2(size) hops. No member feeds another in both trees.

#ifndef WEFT_TRANSPORT_INTERNAL_GROUP_BROADCAST_TREE_H_
#define WEFT_TRANSPORT_INTERNAL_GROUP_BROADCAST_TREE_H_

#include <optional>
#include <vector>

namespace weft::internal {

// A member's place in one tree.
struct Branch {
  std::optional<int> parent;  // None for the root.
  std::vector<int> children;
};

// One for each tree. A group of two has one tree, and a group of one none.
std::vector<Branch> BranchesOf(int rank, int root, int size);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_GROUP_BROADCAST_TREE_H_
