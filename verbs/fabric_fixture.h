// Drives the backend through its own interface, on a device, with both ends of
// each link in this process.

#ifndef WEFT_VERBS_FABRIC_FIXTURE_H_
#define WEFT_VERBS_FABRIC_FIXTURE_H_

#include <arpa/inet.h>
#include <linux/capability.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <memory>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/testing/pattern.h"
#include "weft/transport/backend.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"

namespace weft::verbs {

inline auto CreateFabric(const TransportOptions& options) {
  const std::vector<backend::Backend> all = backend::RegisteredBackends();
  return std::ranges::find(all, "verbs", &backend::Backend::name)
      ->create(options);
}

// The core's part: it sends a pattern, and checks the one that arrives.
struct End final : backend::LinkEvents {
  void OnConnected() override { connected = true; }
  void OnBytes(std::span<const std::byte> bytes) override {
    EXPECT_TRUE(testing::HasPattern(bytes, 1, received));
    received += bytes.size();
  }
  void OnProgress() override { blocked = false; }
  void OnFailure(absl::Status status) override { failure = std::move(status); }
  bool MayReuse(uint64_t key) const override { return may_reuse(key); }

  // Once blocked, it waits for OnProgress, so a lost wake-up shows as a hang.
  void Pump() {
    while (connected && !blocked && sent < goal) {
      std::span<std::byte> buffer = link->Reserve();
      blocked = buffer.empty();
      if (blocked) return;
      buffer = buffer.first(std::min({buffer.size(), piece, goal - sent}));
      testing::FillPattern(buffer, 1, sent);
      link->Send(buffer.size(), {});
      sent += buffer.size();
      longest = std::max(longest, buffer.size());
    }
  }

  bool (*may_reuse)(uint64_t) = [](uint64_t) { return true; };
  bool connected = false;
  bool blocked = false;
  size_t goal = 0;
  size_t piece = SIZE_MAX;
  size_t sent = 0;
  size_t longest = 0;
  size_t received = 0;
  absl::Status failure;
  std::unique_ptr<backend::Link> link;
};

struct Pair {
  End dialler;
  End answerer;
};

// Sets RLIMIT_MEMLOCK while it lives. Only root can raise the hard limit.
class LockedMemory {
 public:
  explicit LockedMemory(rlim_t size) {
    EXPECT_EQ(getrlimit(RLIMIT_MEMLOCK, &before_), 0);
    const rlimit limit = {size, std::max(before_.rlim_max, size)};
    EXPECT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  }
  ~LockedMemory() { setrlimit(RLIMIT_MEMLOCK, &before_); }

 private:
  rlimit before_;
};

class FabricTest : public ::testing::Test {
 protected:
  // Gives up root's exemption from RLIMIT_MEMLOCK. That has to come first: the
  // kernel refuses an RDMA descriptor to a process whose credentials changed.
  static void SetUpTestSuite() {
    __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
    ASSERT_EQ(syscall(SYS_capget, &header, sets), 0);
    if ((sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) == 0) return;
    sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    ASSERT_EQ(syscall(SYS_capset, &header, sets), 0);
  }

  void Start() {
    const char* const host = std::getenv("WEFT_RDMA_ADDRESS");
    ASSERT_NE(host, nullptr) << "run this with `./dev guest`";
    if (options_.interfaces.empty()) {
      options_.interfaces = {std::getenv("WEFT_RDMA_INTERFACE")};
    }
    fabric_ = CreateFabric(options_).value();
    near_ = fabric_->CreateEngine().value();
    far_ = fabric_->CreateEngine().value();
    sockaddr_in address = {};
    address.sin_family = AF_INET;
    inet_pton(AF_INET, host, &address.sin_addr);
    acceptor_ =
        far_->Listen(
                backend::SocketAddress(reinterpret_cast<sockaddr*>(&address)),
                [this](auto call) { call_ = std::move(call); })
            .value();
  }

  // Whether `done` came true in time.
  bool Run(absl::FunctionRef<bool()> done,
           absl::Duration patience = absl::Seconds(60)) {
    const absl::Time deadline = absl::Now() + patience;
    while (!done()) {
      if (absl::Now() > deadline) return false;
      for (Pair& pair : pairs_) {
        pair.dialler.Pump();
        pair.answerer.Pump();
      }
      // Soft-RoCE needs the processor too.
      if (near_->Progress(true) + (far_ ? far_->Progress(true) : 0) == 0) {
        std::this_thread::yield();
      }
    }
    return true;
  }

  Pair& Dial() {
    Pair& pair = pairs_.emplace_back();
    pair.dialler.link =
        near_->Connect(acceptor_->address(), pair.dialler).value();
    EXPECT_TRUE(Run([&] { return call_ != nullptr; }));
    return pair;
  }
  Pair& Connect() {
    Pair& pair = Dial();
    pair.answerer.link = far_->Accept(std::move(call_), pair.answerer).value();
    EXPECT_TRUE(Exchange(pair, 1, 0));
    return pair;
  }
  // From invitations, with both ends on that port.
  Pair& ConnectOn(size_t port) {
    Pair& pair = pairs_.emplace_back();
    const auto ours = near_->InviteOn(port).value();
    const auto theirs = far_->InviteOn(port).value();
    pair.answerer.link =
        theirs->Join(ours->ticket(), false, pair.answerer).value();
    pair.dialler.link =
        ours->Join(theirs->ticket(), true, pair.dialler).value();
    EXPECT_TRUE(Exchange(pair, 1, 0));
    return pair;
  }
  bool Exchange(Pair& pair, size_t out, size_t back) {
    auto& [a, b] = pair;
    a.goal += out;
    b.goal += back;
    Run([&] {
      return (b.received == a.goal && a.received == b.goal) ||
             !a.failure.ok() || !b.failure.ok();
    });
    EXPECT_EQ(a.failure, absl::OkStatus());
    EXPECT_EQ(b.failure, absl::OkStatus());
    return b.received == a.goal && a.received == b.goal;
  }
  void Tick() {
    near_->Tick();
    far_->Tick();
    Run([] { return false; }, absl::Milliseconds(50));
  }

  TransportOptions options_;
  std::unique_ptr<backend::Fabric> fabric_;
  std::unique_ptr<backend::Engine> near_;
  std::unique_ptr<backend::Engine> far_;
  std::unique_ptr<backend::Acceptor> acceptor_;
  std::unique_ptr<backend::Call> call_;
  std::deque<Pair> pairs_;
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_FABRIC_FIXTURE_H_
