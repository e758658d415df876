#include "weft/transport/internal/wire/frame_writer.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "gtest/gtest.h"
#include "weft/transport/insight.h"
#include "weft/transport/internal/base/block_pool.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/internal/wire/frame_parser.h"
#include "weft/transport/link.h"

namespace weft::internal {
namespace {

using Strings = std::vector<std::string>;

std::string_view TextOf(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Takes `room` more buffers, and borrows up to `borrows` bytes with each.
struct FakeLink final : backend::Link {
  backend::LinkTraits traits() const override { return {}; }
  Description Describe() const override { return {}; }
  std::span<std::byte> Reserve() override {
    return std::span(buffer).first(room > 0 ? buffer.size() : 0);
  }
  size_t Borrowable(size_t, const backend::Loan& loan) override {
    return std::min(borrows, loan.bytes.size());
  }
  void Send(size_t staged, const backend::Loan& loan) override {
    EXPECT_GT(room--, 0);
    EXPECT_GT(staged, 0U);
    sent.append(TextOf(std::span(buffer).first(staged)))
        .append(TextOf(loan.bytes));
  }

  std::array<std::byte, kMinReserve> buffer;
  int room = 1000;
  size_t borrows = 0;
  std::string sent;
};

class FrameWriterTest : public ::testing::Test, private FrameWriter::Events {
 protected:
  FrameWriterTest() { writer_.Attach(link_); }

  void Data(Lane lane, std::string_view text) {
    std::memcpy(writer_.Extend(FrameType::kData, lane, text.size()),
                text.data(), text.size());
  }

  // "type/detail/value:payload" for each frame that the link has.
  Strings Sent() {
    Strings frames;
    FrameParser().Feed(std::as_bytes(std::span(link_.sent)),
                       [&](const Frame& frame, auto payload) {
                         frames.push_back(absl::StrFormat(
                             "%d/%d/%d:%s", static_cast<int>(frame.type),
                             frame.detail, frame.value, TextOf(payload)));
                         return true;
                       });
    return frames;
  }

  BlockPool pool_;
  Counters counters_;
  FakeLink link_;
  FrameWriter writer_{pool_, counters_, *this};
  Strings events_;

 private:
  void OnFull() override { events_.push_back("full"); }
  void OnRoom() override { events_.push_back("room"); }
};

TEST_F(FrameWriterTest, PacksFramesIntoOneSend) {
  ASSERT_TRUE(writer_.Ready());
  writer_.Add({FrameType::kSelect, 0, 0, 7});
  writer_.AddControl({FrameType::kReject, 0, 0, 9}, "why");
  EXPECT_EQ(link_.sent, "");

  writer_.Flush();
  EXPECT_EQ(Sent(), (Strings{"8/0/7:", "3/0/9:why"}));
  EXPECT_EQ(counters_.doorbells, 1U);
  EXPECT_TRUE(writer_.idle());
}

TEST_F(FrameWriterTest, GivesAnUnusedBufferBackWithoutASend) {
  ASSERT_TRUE(writer_.Ready());
  EXPECT_TRUE(writer_.holds_buffer());
  writer_.Flush();
  EXPECT_FALSE(writer_.holds_buffer());
  EXPECT_EQ(counters_.doorbells, 0U);
}

TEST_F(FrameWriterTest, LengthensOnlyALikeFrameJustBefore) {
  ASSERT_TRUE(writer_.Ready());
  Data(kStreamLane, "a");
  Data(kStreamLane, "b");
  Data(kMessageLane, "c");
  writer_.Add({FrameType::kSync});
  Data(kMessageLane, "d");
  writer_.Flush();
  EXPECT_EQ(Sent(), (Strings{"5/0/0:ab", "5/1/0:c", "13/0/0:", "5/1/0:d"}));
}

TEST_F(FrameWriterTest, NeverLengthensAFrameThatHasLeft) {
  ASSERT_TRUE(writer_.Ready());
  Data(kStreamLane, std::string(Frame::kSize, 'a'));
  writer_.Flush();
  // These bring the cursor to where that frame ended, in the same buffer.
  ASSERT_TRUE(writer_.Ready());
  writer_.Add({FrameType::kSync});
  writer_.Add({FrameType::kSync});
  Data(kStreamLane, "b");
  writer_.Flush();
  EXPECT_EQ(Sent(), (Strings{"5/0/0:aaaaaaaaaaaaaaaa",
                             "13/0/0:", "13/0/0:", "5/0/0:b"}));
}

TEST_F(FrameWriterTest, CutsAControlFrameToWhatArrivesWhole) {
  writer_.AddControl({FrameType::kReject}, std::string(1000, 'x'));
  writer_.Flush();
  EXPECT_EQ(Sent(), Strings{"3/0/0:" + std::string(Frame::kMaxWhole, 'x')});
}

TEST_F(FrameWriterTest, SpilledFramesLeaveFirstAndInOrder) {
  link_.room = 0;
  EXPECT_FALSE(writer_.Ready());
  Strings expected;
  for (size_t i = 0; i < 2000; ++i) {
    writer_.AddControl({FrameType::kCredit, 0, 0, i});
    expected.push_back(absl::StrFormat("7/0/%d:", i));
  }

  link_.room = 1;
  EXPECT_FALSE(writer_.Ready());
  EXPECT_EQ(events_.back(), "room");
  EXPECT_FALSE(writer_.idle());

  link_.room = 1000;
  ASSERT_TRUE(writer_.Ready());
  writer_.Add({FrameType::kSync});
  expected.push_back("13/0/0:");
  writer_.Flush();
  EXPECT_EQ(Sent(), expected);
  EXPECT_TRUE(writer_.idle());
}

TEST_F(FrameWriterTest, ASendWaitsForAFullLink) {
  link_.room = 0;
  EXPECT_FALSE(writer_.ReadyForLane());
  EXPECT_FALSE(writer_.ReadyForLane());
  EXPECT_EQ(events_, Strings{"full"});

  link_.room = 1;
  EXPECT_TRUE(writer_.ReadyForLane());
  EXPECT_EQ(events_, (Strings{"full", "room"}));
}

TEST_F(FrameWriterTest, ASendNeverSpills) {
  link_.room = 0;
  writer_.AddControl({FrameType::kEnd});
  EXPECT_FALSE(writer_.ReadyForLane());

  link_.room = 2;
  ASSERT_TRUE(writer_.ReadyForLane());
  Data(kStreamLane, "late");
  EXPECT_EQ(writer_.framed(), 2 * Frame::kSize + 4);
  EXPECT_EQ(writer_.gone(), Frame::kSize);
  writer_.Flush();
  EXPECT_EQ(writer_.gone(), 2 * Frame::kSize + 4);
  EXPECT_EQ(Sent(), (Strings{"6/0/0:", "5/0/0:late"}));
}

TEST_F(FrameWriterTest, LendsAsMuchAsTheLinkBorrowsBehindWhatIsPacked) {
  const std::string payload(10'000, 'p');
  link_.borrows = 6000;
  writer_.AddControl({FrameType::kSelect, 0, 0, 7});
  EXPECT_EQ(writer_.Lend({FrameType::kPut, 0, 0, 64},
                         {std::as_bytes(std::span(payload))}),
            6000U);
  EXPECT_EQ(Sent(), (Strings{"8/0/7:", "9/0/64:" + payload.substr(0, 6000)}));
  EXPECT_EQ(counters_.zero_copy_bytes, 6000U);
  EXPECT_EQ(counters_.doorbells, 1U);
  EXPECT_TRUE(writer_.idle());
}

TEST_F(FrameWriterTest, LendsNeitherALittleNorPastSpilledFrames) {
  const std::vector<std::byte> payload(FrameWriter::kMinLoan);
  link_.borrows = payload.size();
  ASSERT_TRUE(writer_.Ready());
  EXPECT_EQ(writer_.Lend({FrameType::kPut}, {std::span(payload).subspan(1)}),
            0U);
  writer_.Flush();

  link_.room = 0;
  writer_.AddControl({FrameType::kEnd});
  EXPECT_EQ(writer_.Lend({FrameType::kPut}, {payload}), 0U);
  EXPECT_EQ(link_.sent, "");
}

TEST_F(FrameWriterTest, DetachDropsWhatWaits) {
  link_.room = 0;
  writer_.AddControl({FrameType::kEnd});
  writer_.Flush();
  EXPECT_FALSE(writer_.idle());
  writer_.Detach();
  EXPECT_TRUE(writer_.idle());
}

}  // namespace
}  // namespace weft::internal
