#include "weft/tcp/ring.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <random>
#include <semaphore>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "weft/tcp/segment.h"

namespace weft::tcp {
namespace {

class RingTest : public ::testing::Test {
 protected:
  // Whether the reader must be woken.
  bool Send(std::string_view bytes) {
    std::memcpy(writer_.Reserve().data(), bytes.data(), bytes.size());
    return writer_.Send(bytes.size());
  }

  Ring::Receipt Receive() {
    return reader_.Receive([&](std::span<const std::byte> bytes) {
      received_.append(reinterpret_cast<const char*>(bytes.data()),
                       bytes.size());
    });
  }

  // Of the writer's direction, in pages of 4 KiB or more.
  size_t Resident() const {
    const Segment segment = Segment::Attach(writer_.name(), false).value();
    const size_t page = getpagesize();
    std::vector<unsigned char> pages(Ring::kMost / page);
    mincore(segment.data(), Ring::kMost, pages.data());
    const size_t size = page * std::ranges::count(pages, 1);
    return size - Ring::kLeast < page ? Ring::kLeast : size;
  }

  Ring writer_ = Ring::Create().value();
  Ring reader_ = Ring::Attach(writer_.name()).value();
  std::string received_;
};

// The layout is part of the wire.
TEST_F(RingTest, HasAFixedLayout) {
  EXPECT_EQ(writer_.name().size, 4194304U);
  Send(std::string(57, 'x'));
  Send("abc");
  const Segment segment = Segment::Attach(writer_.name(), false).value();
  const auto* const bytes = reinterpret_cast<const char*>(segment.data());
  EXPECT_EQ(std::string(bytes + 448, 11),
            std::string("\74\0\0\0\0\0\0\3abc", 11));
  EXPECT_EQ(std::string(bytes + 1408, 60), std::string(57, 'x') + "abc");
  Receive();
  EXPECT_EQ(std::string(bytes + 128, 8), std::string("\74\0\0\0\0\0\0\0", 8));
}

TEST_F(RingTest, HoldsItsShareFromAnyPlaceInSendsOfAnySize) {
  for (const size_t size : {1, 56, 96, 1000, 32'768, 7, 20'000}) {
    size_t held = 0;
    while (!writer_.Reserve().empty()) {
      const size_t part = std::min(size, writer_.Reserve().size());
      Send(std::string(part, 'x'));
      held += part;
    }
    EXPECT_GE(held, size_t{258} << 10) << size;
    EXPECT_EQ(Receive().bytes, held);
    Send(std::string(200, 'y'));
    Receive();
  }
}

TEST_F(RingTest, TakesTheMemoryThatItIsAllowed) {
  const auto stream = [&](size_t total) {
    for (size_t sent = 0; sent < total; received_.clear()) {
      while (const size_t room = writer_.Reserve().size()) {
        Send(std::string(room, 'x'));
        sent += room;
      }
      Receive();
    }
  };
  stream(4 * Ring::kMost);
  EXPECT_EQ(Resident(), Ring::kLeast);
  writer_.Allow(Ring::kMost);
  stream(4 * Ring::kMost);
  EXPECT_EQ(Resident(), Ring::kMost);
  writer_.Allow(Ring::kLeast);
  EXPECT_EQ(Resident(), Ring::kLeast);
}

TEST_F(RingTest, KeepsItsBytesAsItGrowsAndShrinks) {
  std::mt19937 random(1);
  std::string sent;
  for (int step = 0; step < 20'000; ++step) {
    const uint32_t move = random() % 100;
    if (move < 2)
      writer_.Allow(Ring::kLeast + random() % (Ring::kMost - Ring::kLeast));
    if (move == 2) writer_.Trim();
    if (move >= 3 && move < 7) {
      ASSERT_FALSE(Receive().corrupt);
      ASSERT_TRUE(received_ == sent) << step;
      received_.clear();
      sent.clear();
    }
    if (const size_t room = move < 7 ? 0 : writer_.Reserve().size()) {
      const std::string bytes(1 + random() % (move < 40 ? 60 : room),
                              static_cast<char>(step));
      Send(bytes);
      sent += bytes;
    }
  }
}

TEST_F(RingTest, CarriesSendsOfEverySizeRoundAndRound) {
  std::string sent;
  for (size_t i = 0; i < 5000; ++i) {
    if (writer_.Reserve().empty()) Receive();
    const size_t room = writer_.Reserve().size();
    ASSERT_GE(room, Ring::kMinReserve);
    const size_t size = i % 7 == 0 ? room : 1 + i % Ring::kMinReserve;
    const std::string bytes(size, static_cast<char>(i));
    EXPECT_FALSE(Send(bytes));
    sent += bytes;
  }
  Receive();
  EXPECT_TRUE(received_ == sent);
}

TEST_F(RingTest, OneSleepGetsOneWakeUp) {
  ASSERT_TRUE(reader_.Sleep());
  EXPECT_TRUE(Send("a"));
  EXPECT_FALSE(Send("b"));
  EXPECT_FALSE(reader_.Sleep());
}

TEST_F(RingTest, RoomWakesOnlyAWriterThatNeedsIt) {
  Send("a");
  ASSERT_TRUE(writer_.Sleep());
  EXPECT_FALSE(Receive().wake_peer);

  while (!writer_.Reserve().empty()) Send("b");
  EXPECT_FALSE(writer_.Unblocked());
  ASSERT_TRUE(writer_.Sleep());
  EXPECT_TRUE(Receive().wake_peer);
  EXPECT_TRUE(writer_.Unblocked());
  EXPECT_FALSE(writer_.Unblocked());
}

TEST_F(RingTest, LosesNoWakeUpBetweenThreads) {
  constexpr size_t kBytes = 1'000'000;
  constexpr std::chrono::seconds kPatience{20};
  static constexpr std::string_view kLetters = "abcdefg";
  std::counting_semaphore<> wake_reader(0);
  std::counting_semaphore<> wake_writer(0);
  const std::jthread writer([&] {
    for (size_t sent = 0; sent < kBytes;) {
      if (!writer_.Reserve().empty()) {
        if (Send({&kLetters[sent % kLetters.size()], 1})) wake_reader.release();
        ++sent;
      } else if (writer_.Sleep()) {
        ASSERT_TRUE(wake_writer.try_acquire_for(kPatience));
      }
    }
  });
  while (received_.size() < kBytes) {
    if (reader_.Sleep()) {
      ASSERT_TRUE(wake_reader.try_acquire_for(kPatience));
    }
    if (Receive().wake_peer) wake_writer.release();
  }
  for (size_t i = 0; i < kBytes; ++i) {
    ASSERT_EQ(received_[i], kLetters[i % kLetters.size()]) << i;
  }
}

TEST_F(RingTest, TrimsOnlyWhatHasBeenRead) {
  const std::string bytes(Ring::kMaxSend, 'x');
  const std::byte* const page = &writer_.Reserve().back();
  Send(bytes);
  writer_.Trim();
  writer_.Trim();
  Receive();
  EXPECT_EQ(received_, bytes);

  writer_.Trim();
  EXPECT_EQ(*page, std::byte{0});
  Send("more");
  Receive();
  EXPECT_EQ(received_, bytes + "more");
}

TEST_F(RingTest, ADamagedHeadIsNotDelivered) {
  Send("abc");
  const Segment segment = Segment::Attach(writer_.name(), true).value();
  std::fill_n(segment.data() + 384, 3, std::byte{0xff});
  EXPECT_TRUE(Receive().corrupt);
  EXPECT_EQ(received_, "");
}

}  // namespace
}  // namespace weft::tcp
