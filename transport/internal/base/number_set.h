// A set of numbers that costs memory only for the gaps between them.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_NUMBER_SET_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_NUMBER_SET_H_

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "absl/container/btree_map.h"

namespace weft::internal {

class NumberSet {
 public:
  // Adds `first` to `last`, both included.
  void Add(uint64_t first, uint64_t last) {
    auto next = runs_.upper_bound(first);
    if (next != runs_.begin() && Touch(std::prev(next)->second, first)) --next;
    while (next != runs_.end() && Touch(last, next->first)) {
      first = std::min(first, next->first);
      last = std::max(last, next->second);
      next = runs_.erase(next);
    }
    runs_.emplace(first, last);
  }

  bool contains(uint64_t number) const {
    const auto next = runs_.upper_bound(number);
    return next != runs_.begin() && std::prev(next)->second >= number;
  }
  bool empty() const { return runs_.empty(); }
  // The last number of each run, by its first.
  const absl::btree_map<uint64_t, uint64_t>& runs() const { return runs_; }

 private:
  // Whether nothing lies between the end of one run and the start of another.
  static bool Touch(uint64_t last, uint64_t first) {
    return first <= last || first - last == 1;
  }

  absl::btree_map<uint64_t, uint64_t> runs_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_NUMBER_SET_H_
