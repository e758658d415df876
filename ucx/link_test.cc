// The backend through its own interface, with both ends on one thread. The
// conformance suite covers it through the public API, across processes.

#include "weft/transport/link.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/testing/usage.h"
#include "weft/transport/backend.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"
#include "weft/ucx/fabric.h"
#include "weft/ucx/test_end.h"

namespace weft::ucx {
namespace {

using ::testing::HasSubstr;

backend::SocketAddress Loopback() {
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return backend::SocketAddress(reinterpret_cast<sockaddr*>(&address));
}

std::string Pattern(size_t size) {
  std::string bytes(size, 0);
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(i % 251);
  return bytes;
}

class LinkTest : public ::testing::Test {
 protected:
  void Start(UcxOptions ucx = {}) {
    options_.backend = "ucx";
    options_.interfaces = {"lo"};
    options_.ucx = std::move(ucx);
    fabric_ = CreateFabric(options_).value();
    client_ = fabric_->CreateEngine().value();
    server_ = fabric_->CreateEngine().value();
    acceptor_ =
        server_
            ->Listen(Loopback(), [this](auto call) { call_ = std::move(call); })
            .value();
    address_ = acceptor_->address();
  }

  [[nodiscard]] bool RunUntil(absl::FunctionRef<bool()> done) {
    const absl::Time deadline = absl::Now() + absl::Seconds(20);
    while (!done()) {
      if (absl::Now() > deadline) return false;
      client_->Progress(/*clock_moved=*/true);
      if (server_ != nullptr) server_->Progress(/*clock_moved=*/true);
    }
    return true;
  }

  void Dial(End& end) {
    end.link = client_->Connect(address_, end).value();
    ASSERT_TRUE(RunUntil([&] { return call_ != nullptr; })) << end.failure;
  }

  void Answer(End& near, End& far, backend::Engine& engine) {
    far.link = engine.Accept(std::move(call_), far).value();
    ASSERT_TRUE(RunUntil([&] { return near.connected && far.connected; }))
        << near.failure << far.failure;
  }

  void Connect(End& near, End& far) {
    Dial(near);
    Answer(near, far, *server_);
  }

  TransportOptions options_;
  std::unique_ptr<backend::Fabric> fabric_;
  std::unique_ptr<backend::Engine> client_;
  std::unique_ptr<backend::Engine> server_;
  std::unique_ptr<backend::Acceptor> acceptor_;
  backend::SocketAddress address_;
  std::unique_ptr<backend::Call> call_;
  End near_;
  End far_;
};

class CarrierTest : public LinkTest {
 protected:
  void SetUp() override {
    Start();
    Connect(near_, far_);
  }
};

TEST_F(CarrierTest, NamesItsLanes) {
  for (const End* end : {&near_, &far_}) {
    EXPECT_EQ(end->link->Describe().lanes, "tcp");
    EXPECT_EQ(end->link->Describe().device, "lo");
    EXPECT_FALSE(end->link->Describe().rdma);
    EXPECT_EQ(end->link->traits().max_transfers, 0U);
  }
}

TEST_F(CarrierTest, CarriesMoreThanItsBuffersHold) {
  const std::string bytes = Pattern(20 << 20);
  std::string_view rest = bytes;
  ASSERT_TRUE(RunUntil([&] {
    while (const size_t sent = near_.Send(rest)) rest.remove_prefix(sent);
    return far_.received.size() == bytes.size();
  }));
  EXPECT_TRUE(far_.received == bytes);
}

TEST_F(CarrierTest, WakesAnArmedEngine) {
  for (int round = 1; round <= 100; ++round) {
    ASSERT_TRUE(RunUntil([&] { return server_->Arm(); }));
    ASSERT_EQ(near_.Send("x"), 1U);
    pollfd event = {.fd = server_->fd(), .events = POLLIN, .revents = 0};
    ASSERT_EQ(poll(&event, 1, 20'000), 1);
    ASSERT_TRUE(RunUntil([&] { return std::ssize(far_.received) == round; }));
  }
}

TEST_F(CarrierTest, DeliversTheLastBytesBeforeTheFailure) {
  for (int round = 0; round < 50; ++round) {
    End near;
    End far;
    Connect(near, far);
    ASSERT_EQ(near.Send("last words"), 10U);
    near.link.reset();
    ASSERT_TRUE(RunUntil([&] { return !far.failure.ok(); }));
    EXPECT_EQ(far.failure.code(), absl::StatusCode::kUnavailable);
    ASSERT_EQ(far.received, "last words");
  }
}

TEST_F(CarrierTest, SendingToADeadPeerLosesNoneOfItsBytes) {
  ASSERT_EQ(near_.Send("last words"), 10U);
  near_.link.reset();
  for (int i = 0; i < 3; ++i) far_.Send("anyone there?");
  ASSERT_TRUE(RunUntil([&] { return !far_.failure.ok(); }));
  EXPECT_EQ(far_.received, "last words");
}

TEST_F(LinkTest, ReturnsLoansInOrder) {
  Start();
  Connect(near_, far_);
  const std::string bytes = Pattern(100'000);
  const backend::Loan loan = {.bytes = std::as_bytes(std::span(bytes))};
  for (const char header : {'a', 'b'}) {
    near_.link->Reserve()[0] = static_cast<std::byte>(header);
    ASSERT_EQ(near_.link->Borrowable(1, loan), bytes.size());
    near_.link->Send(1, loan);
  }
  ASSERT_TRUE(RunUntil([&] {
    return near_.link->loans_returned() == 2 && far_.received.size() == 200'002;
  }));
  EXPECT_TRUE(far_.received == "a" + bytes + "b" + bytes);
}

TEST_F(LinkTest, ADroppedCallIsRejected) {
  Start();
  // Each caller's socket takes the number that the last one's had.
  for (int round = 0; round < 200; ++round) {
    End near;
    Dial(near);
    EXPECT_EQ(call_->caller().host(), "127.0.0.1");
    call_.reset();
    ASSERT_TRUE(RunUntil([&] { return !near.failure.ok(); }));
    ASSERT_EQ(near.failure.code(), absl::StatusCode::kUnavailable);
  }
}

// Each thread's sockets take the numbers that the others' have just had.
TEST_F(LinkTest, ARejectionLeavesNoEventForAnotherThreadsWorker) {
  Start();
  const auto reject_calls = [&] {
    const auto client = fabric_->CreateEngine().value();
    const auto server = fabric_->CreateEngine().value();
    const absl::Time deadline = absl::Now() + absl::Seconds(60);
    for (int round = 0; round < 300; ++round) {
      std::unique_ptr<backend::Call> call;
      const auto acceptor =
          server->Listen(Loopback(), [&](auto one) { call = std::move(one); })
              .value();
      End near;
      near.link = client->Connect(acceptor->address(), near).value();
      while (call == nullptr) {
        ASSERT_LT(absl::Now(), deadline) << near.failure;
        client->Progress(/*clock_moved=*/true);
        server->Progress(/*clock_moved=*/true);
        std::this_thread::yield();
      }
      call.reset();
      absl::SleepFor(absl::Microseconds(round % 4 * 50));
    }
  };
  const std::jthread second(reject_calls);
  const std::jthread third(reject_calls);
  reject_calls();
}

TEST_F(LinkTest, AnAcceptThatLacksADescriptorDoesNoLastingHarm) {
  Start();
  {
    End near;
    End far;
    Dial(near);
    // The answer opens a socket to the dialler's worker, which has none for it.
    const testing::DescriptorHoard hoard(/*spare=*/1);
    far.link = server_->Accept(std::move(call_), far).value();
    absl::SleepFor(absl::Milliseconds(50));
  }
  Connect(near_, far_);
}

TEST_F(LinkTest, AClosedPortIsUnavailable) {
  Start();
  acceptor_.reset();
  near_.link = client_->Connect(address_, near_).value();
  ASSERT_TRUE(RunUntil([&] { return !near_.failure.ok(); }));
  EXPECT_EQ(near_.failure.code(), absl::StatusCode::kUnavailable);
  EXPECT_THAT(near_.failure.ToString(), HasSubstr("could not reach"));
}

TEST_F(LinkTest, ACallOutlivesItsEngine) {
  Start();
  Dial(near_);
  acceptor_.reset();
  server_.reset();
  Answer(near_, far_, *client_);
  ASSERT_EQ(near_.Send("hello"), 5U);
  EXPECT_TRUE(RunUntil([&] { return far_.received == "hello"; }));
}

TEST_F(LinkTest, APortIsFreedWithItsLastCall) {
  Start();
  Dial(near_);
  acceptor_.reset();
  std::jthread other([call = std::move(call_)]() mutable { call.reset(); });
  ASSERT_TRUE(RunUntil([&] { return !near_.failure.ok(); }));
  other.join();
  EXPECT_EQ(server_->Listen(address_, [](auto) {}).status(), absl::OkStatus());
}

TEST_F(LinkTest, RegistersNothingWithoutANativePath) {
  Start();
  std::byte memory[8];
  EXPECT_EQ(fabric_->Register(memory, true, Access::kReadWrite).value(),
            nullptr);
}

TEST_F(LinkTest, CountsNativeTransfersOnceTheyHaveLanded) {
  Start({.force_native = true});
  Connect(near_, far_);
  std::vector<std::byte> source(1 << 20, std::byte{9});
  std::vector<std::byte> target(source.size());
  const auto local = fabric_->Register(source, true, Access::kLocal).value();
  const auto far = fabric_->Register(target, true, Access::kReadWrite).value();
  EXPECT_EQ(local->PackKey(), "");
  const auto remote = near_.link->Import(far->PackKey(), 0).value();
  const backend::Transfer all = {source.data(), local.get(), remote.get(), 0,
                                 source.size()};

  near_.link->Write({&all, 1}, /*signal=*/false);
  near_.link->Signal();
  ASSERT_TRUE(RunUntil([&] { return near_.link->transfers_done() == 2; }));
  EXPECT_TRUE(target == source);

  target.assign(target.size(), std::byte{4});
  near_.link->Read({&all, 1});
  ASSERT_TRUE(RunUntil([&] { return near_.link->transfers_done() == 3; }));
  EXPECT_TRUE(source == target);
}

}  // namespace
}  // namespace weft::ucx
