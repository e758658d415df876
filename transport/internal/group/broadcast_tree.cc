#include "weft/transport/internal/group/broadcast_tree.h"

#include <algorithm>
#include <vector>

namespace weft::internal {

std::vector<Branch> BranchesOf(int rank, int root, int size) {
  const int others = size - 1;
  std::vector<Branch> branches(std::min(others, 2));
  bool reversed = false;
  for (Branch& branch : branches) {
    // Places are numbered from 1, as in a heap, and the root has 0.
    const auto rank_at = [&](int place) {
      return (root + (reversed ? size - place : place)) % size;
    };
    const int place = ((reversed ? root - rank : rank - root) + size) % size;
    if (place > 0) branch.parent = rank_at(place / 2);
    for (const int child : {2 * place, 2 * place + 1}) {
      if (child > 0 && child <= others)
        branch.children.push_back(rank_at(child));
    }
    reversed = true;
  }
  return branches;
}

}  // namespace weft::internal
