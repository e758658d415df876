// Bytes that wait, in blocks from a pool. An empty queue holds none.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_BYTE_QUEUE_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_BYTE_QUEUE_H_

#include <cstddef>
#include <span>

#include "weft/transport/internal/base/block_pool.h"

namespace weft::internal {

class ByteQueue {
 public:
  explicit ByteQueue(BlockPool& pool) : pool_(pool) {}
  ByteQueue(const ByteQueue&) = delete;
  ByteQueue& operator=(const ByteQueue&) = delete;
  ~ByteQueue() { Clear(); }

  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }

  void Append(std::span<const std::byte> bytes);
  void Prepend(std::span<const std::byte> bytes);
  // Space at the end, of at least `size` bytes, which is small. Commit follows
  // before any other call.
  std::span<std::byte> Reserve(size_t size);
  void Commit(size_t size);

  // Some of the first bytes of a queue that is not empty.
  std::span<const std::byte> front() const {
    return {head_->bytes + head_->begin, head_->bytes + head_->end};
  }
  // Removes up to front().size() bytes.
  void Consume(size_t size);
  // Removes the last `size` bytes, of which there are as many.
  void DropBack(size_t size);
  void Clear();

 private:
  struct Block {
    static constexpr size_t kCapacity = (size_t{16} << 10) - 64;
    // Leaves the bytes as they are.
    explicit Block(Block* next) : next(next) {}

    Block* next;
    size_t begin = 0;
    size_t end = 0;
    alignas(64) std::byte bytes[kCapacity];
  };

  Block* NewBlock(Block* next);

  BlockPool& pool_;
  Block* head_ = nullptr;
  Block* tail_ = nullptr;
  size_t size_ = 0;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_BYTE_QUEUE_H_
