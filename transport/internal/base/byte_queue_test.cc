#include "weft/transport/internal/base/byte_queue.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <random>
#include <span>
#include <string>

#include "gtest/gtest.h"
#include "weft/transport/internal/base/block_pool.h"

namespace weft::internal {
namespace {

std::span<const std::byte> BytesOf(const std::string& text) {
  return std::as_bytes(std::span(text));
}

std::string Read(ByteQueue& queue, size_t size) {
  std::string text;
  while (text.size() < size && !queue.empty()) {
    const size_t count = std::min(queue.front().size(), size - text.size());
    text.append(reinterpret_cast<const char*>(queue.front().data()), count);
    queue.Consume(count);
  }
  return text;
}

class ByteQueueTest : public ::testing::Test {
 protected:
  BlockPool pool_;
  ByteQueue queue_{pool_};
};

TEST_F(ByteQueueTest, PrependGoesBeforeWhatIsLeft) {
  queue_.Append(BytesOf("abcdef"));
  EXPECT_EQ(Read(queue_, 2), "ab");
  queue_.Prepend(BytesOf("xyz"));
  EXPECT_EQ(queue_.size(), 7U);
  EXPECT_EQ(Read(queue_, 100), "xyzcdef");
  EXPECT_TRUE(queue_.empty());
}

TEST_F(ByteQueueTest, ReserveGivesContiguousSpaceAtTheEndOfABlock) {
  const std::string first(queue_.Reserve(1).size() - 3, 'a');
  queue_.Commit(0);
  queue_.Append(BytesOf(first));

  const std::span<std::byte> space = queue_.Reserve(8);
  ASSERT_GE(space.size(), 8U);
  std::memcpy(space.data(), "12345678", 8);
  queue_.Commit(5);
  EXPECT_EQ(Read(queue_, first.size() + 8), first + "12345");
}

TEST_F(ByteQueueTest, AnEmptyQueueHoldsNoBlock) {
  queue_.Append(BytesOf("one"));
  const std::byte* block = queue_.front().data();
  queue_.Consume(3);

  ByteQueue other(pool_);
  other.Append(BytesOf("two"));
  EXPECT_EQ(other.front().data(), block);
}

TEST_F(ByteQueueTest, WorksAgainAfterClear) {
  queue_.Append(BytesOf(std::string(100'000, 'a')));
  queue_.Clear();
  EXPECT_TRUE(queue_.empty());
  queue_.Append(BytesOf("b"));
  EXPECT_EQ(Read(queue_, 100), "b");
}

TEST_F(ByteQueueTest, BehavesAsAStringDoes) {
  std::mt19937 random(1);
  std::string model;
  for (int step = 0; step < 1000; ++step) {
    std::string text(random() % (step % 8 == 0 ? 50'000 : 100), '\0');
    for (char& c : text) c = static_cast<char>(random());
    switch (random() % 4) {
      case 0:
        queue_.Append(BytesOf(text));
        model += text;
        break;
      case 1:
        queue_.Prepend(BytesOf(text));
        model.insert(0, text);
        break;
      case 2:
        queue_.DropBack(std::min(text.size() / 2, model.size()));
        model.resize(model.size() - std::min(text.size() / 2, model.size()));
        break;
      default:
        ASSERT_TRUE(Read(queue_, 2 * text.size()) ==
                    model.substr(0, 2 * text.size()))
            << "step " << step;
        model.erase(0, 2 * text.size());
    }
    ASSERT_EQ(queue_.size(), model.size()) << "step " << step;
  }
  EXPECT_TRUE(Read(queue_, model.size()) == model);
}

}  // namespace
}  // namespace weft::internal
