// Blocks of one size, kept for reuse so that steady traffic allocates nothing.

#ifndef WEFT_UCX_POOL_H_
#define WEFT_UCX_POOL_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

namespace weft::ucx {

class Pool {
 public:
  using Block = std::unique_ptr<std::byte[]>;

  explicit Pool(size_t block_size) : block_size_(block_size) {}

  // The block that was given back last, as it is the likeliest to be cached.
  Block Take() {
    if (spare_.empty()) {
      return std::make_unique_for_overwrite<std::byte[]>(block_size_);
    }
    Block block = std::move(spare_.back());
    spare_.pop_back();
    unused_ = std::min(unused_, spare_.size());
    return block;
  }

  void Give(Block block) { spare_.push_back(std::move(block)); }

  // Frees the blocks, beyond the first `keep`, that nobody has needed since the
  // last call.
  void Trim(size_t keep) {
    if (unused_ > keep) {
      spare_.erase(spare_.begin(), spare_.begin() + (unused_ - keep));
    }
    unused_ = spare_.size();
  }

 private:
  const size_t block_size_;
  std::vector<Block> spare_;
  size_t unused_ = 0;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_POOL_H_
