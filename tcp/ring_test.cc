#include "weft/tcp/ring.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <semaphore>
#include <span>
#include <string>
#include <string_view>
#include <thread>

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

  Ring writer_ = Ring::Create().value();
  Ring reader_ = Ring::Attach(writer_.name()).value();
  std::string received_;
};

// The layout is part of wire version 1.
TEST_F(RingTest, HasAFixedLayout) {
  EXPECT_EQ(writer_.name().size, 2 * (65536U + 2097152U + 256U));
  Send("abc");
  Send(std::string(57, 'x'));
  const Segment segment = Segment::Attach(writer_.name(), false).value();
  const auto* const bytes = reinterpret_cast<const char*>(segment.data());
  EXPECT_EQ(std::string(bytes, 11), std::string("\0\0\0\x80\3\0\0\0abc", 11));
  EXPECT_EQ(std::string(bytes + 64, 8), std::string("\1\0\0\x80\71\0\0\0", 8));
  EXPECT_EQ(std::string(bytes + 65536, 57), std::string(57, 'x'));
}

TEST_F(RingTest, CarriesSendsOfEverySizeRoundAndRound) {
  std::string sent;
  for (size_t i = 0; i < 5000; ++i) {
    if (writer_.Reserve().empty()) Receive();
    const size_t room = writer_.Reserve().size();
    ASSERT_GE(room, Ring::kBulkUnit);
    const size_t size = i % 7 == 0 ? room : 1 + i % Ring::kBulkUnit;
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

  for (size_t i = 0; i < Ring::kSlots; ++i) Send("b");
  ASSERT_TRUE(writer_.Reserve().empty());
  EXPECT_FALSE(writer_.Unblocked());
  ASSERT_TRUE(writer_.Sleep());
  EXPECT_TRUE(Receive().wake_peer);
  EXPECT_TRUE(writer_.Unblocked());
  EXPECT_FALSE(writer_.Unblocked());
}

TEST_F(RingTest, LosesNoWakeUpBetweenThreads) {
  constexpr size_t kBytes = 200'000;
  constexpr std::chrono::seconds kPatience{20};
  std::counting_semaphore<> wake_reader(0);
  std::counting_semaphore<> wake_writer(0);
  const std::jthread writer([&] {
    for (size_t sent = 0; sent < kBytes;) {
      if (!writer_.Reserve().empty()) {
        if (Send("x")) wake_reader.release();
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
}

TEST_F(RingTest, TrimsOnlyWhatHasBeenRead) {
  const std::string bytes(1000, 'x');
  const std::byte* const page = writer_.Reserve().data();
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

TEST_F(RingTest, ADamagedSlotIsNotDelivered) {
  Send("abc");
  const Segment segment = Segment::Attach(writer_.name(), true).value();
  std::fill_n(segment.data() + 4, 4, std::byte{0xff});
  EXPECT_TRUE(Receive().corrupt);
  EXPECT_EQ(received_, "");
}

}  // namespace
}  // namespace weft::tcp
