#include "weft/transport/internal/base/byte_queue.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>
#include <span>
#include <utility>

namespace weft::internal {

ByteQueue::Block* ByteQueue::NewBlock(Block* next) {
  return new (pool_.Allocate(sizeof(Block))) Block(next);
}

void ByteQueue::Append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::span<std::byte> space = Reserve(1);
    const size_t size = std::min(bytes.size(), space.size());
    std::memcpy(space.data(), bytes.data(), size);
    Commit(size);
    bytes = bytes.subspan(size);
  }
}

void ByteQueue::Prepend(std::span<const std::byte> bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    head_ = NewBlock(head_);
    if (tail_ == nullptr) tail_ = head_;
    head_->end = std::min(bytes.size(), Block::kCapacity);
    std::memcpy(head_->bytes, bytes.last(head_->end).data(), head_->end);
    bytes = bytes.first(bytes.size() - head_->end);
  }
}

std::span<std::byte> ByteQueue::Reserve(size_t size) {
  if (tail_ == nullptr || Block::kCapacity - tail_->end < size) {
    Block*& link = tail_ == nullptr ? head_ : tail_->next;
    tail_ = link = NewBlock(nullptr);
  }
  return std::span(tail_->bytes).subspan(tail_->end);
}

void ByteQueue::Commit(size_t size) {
  tail_->end += size;
  size_ += size;
}

void ByteQueue::Consume(size_t size) {
  size_ -= size;
  head_->begin += size;
  if (head_->begin < head_->end) return;
  pool_.Free(std::exchange(head_, head_->next), sizeof(Block));
  if (head_ == nullptr) tail_ = nullptr;
}

void ByteQueue::DropBack(size_t size) {
  if (size == size_) return Clear();
  size_ -= size;
  size_t kept = size_;
  for (tail_ = head_; kept > tail_->end - tail_->begin; tail_ = tail_->next) {
    kept -= tail_->end - tail_->begin;
  }
  tail_->end = tail_->begin + kept;
  for (Block* block = std::exchange(tail_->next, nullptr); block != nullptr;) {
    pool_.Free(std::exchange(block, block->next), sizeof(Block));
  }
}

void ByteQueue::Clear() {
  while (head_ != nullptr) Consume(front().size());
}

}  // namespace weft::internal
