// How much memory a worker's rings hold.

#include <sys/types.h>
#include <unistd.h>

#include <cstddef>
#include <fstream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/transport.h"
#include "weft/transport/worker.h"

namespace weft {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

// Of the segments that this process has made.
size_t ResidentBytes() {
  std::ifstream segments("/proc/sysvipc/shm");
  size_t total = 0;
  for (std::string line; std::getline(segments, line);) {
    const std::vector<std::string> columns =
        absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (columns[4] == std::to_string(getpid()))
      total += std::stoul(columns[14]);
  }
  return total;
}

class RingsTest : public ::testing::Test {
 protected:
  // One worker has both ends of each ring, and sends from one.
  void Connect(size_t count) {
    Listener listener = worker_.Listen("127.0.0.1:0").value();
    for (size_t i = 0; i < count; ++i) {
      Op<Endpoint> accept = listener.Accept();
      senders_.push_back(worker_.Connect(listener.address()).Wait().value());
      readers_.push_back(std::move(accept).Wait().value());
    }
  }

  void SendOnAll() {
    const std::string sent(3 * kMiB, 'x');
    std::string received(sent.size(), '\0');
    std::vector<Op<void>> ops;
    for (Endpoint& end : readers_) ops.push_back(end.StreamRecvAll(received));
    for (Endpoint& end : senders_) ops.push_back(end.StreamSend(sent));
    for (Op<void>& op : ops) EXPECT_TRUE(std::move(op).Wait().ok());
  }

  const std::unique_ptr<Transport> transport_ =
      CreateTransport({.backend = "tcp",
                       .interfaces = {"lo"},
                       .peer_timeout = absl::InfiniteDuration()})
          .value();
  Worker worker_ = transport_->CreateWorker().value();
  std::vector<Endpoint> senders_;
  std::vector<Endpoint> readers_;
};

TEST_F(RingsTest, OneRankOfSixtyFourHoldsItsShareOfAGibibyte) {
  Connect(63);
  SendOnAll();
  SendOnAll();
  const size_t credits = 63 * static_cast<size_t>(getpagesize());
  EXPECT_LE(ResidentBytes(), 1024 * kMiB / 64 + credits);
  EXPECT_GE(ResidentBytes(), 4 * kMiB);
}

TEST_F(RingsTest, IdlePagesGoBackThoughProbesAreOff) {
  Connect(1);
  SendOnAll();
  SendOnAll();
  const size_t busy = ResidentBytes();
  ASSERT_GE(busy, kMiB / 4);
  const absl::Time deadline = absl::Now() + absl::Seconds(30);
  while (ResidentBytes() > busy / 2 && absl::Now() < deadline) {
    worker_.WaitForEvents(absl::Milliseconds(100));
  }
  EXPECT_LE(ResidentBytes(), busy / 2);
}

}  // namespace
}  // namespace weft
