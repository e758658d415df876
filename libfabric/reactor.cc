#include "weft/libfabric/reactor.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <ctime>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/text.h"

namespace weft::libfabric {
namespace {

constexpr size_t kAlwaysPolled = 4;
// While some links are polled, the others' system call comes once in this many.
constexpr int kPollsPerLook = 16;
// Each nap is a quarter longer, and so about a fifth of the silence so far.
constexpr absl::Duration kShortestNap = absl::Microseconds(50);
// A wake-up costs up to 150 us, and an idle worker may take 1% of a core.
constexpr absl::Duration kLongestNap = absl::Milliseconds(32);

}  // namespace

absl::Status Reactor::Start() {
  epoll_ = internal::Descriptor(epoll_create1(EPOLL_CLOEXEC));
  timer_ = internal::Descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
  if (!epoll_ || !timer_)
    return internal::SystemError("cannot open descriptors");
  return Watch(timer_.get());
}

absl::Status Reactor::Watch(int fd, Client* client) {
  epoll_event interest = {.events = EPOLLIN, .data = {.ptr = client}};
  return fd < 0 || epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &interest) == 0
             ? absl::OkStatus()
             : internal::SystemError("cannot watch a descriptor");
}

absl::Status Reactor::Add(Client& client, int fd) {
  if (absl::Status status = Watch(fd, &client); !status.ok()) return status;
  all_.PushBack(&client);
  polled_.PushBack(&client);
  ++count_;
  nap_ = absl::ZeroDuration();
  return absl::OkStatus();
}

// A forked child may keep the descriptor open, and so among those watched.
void Reactor::Remove(Client& client, int fd) {
  if (!client.InAll::linked()) return;
  if (fd >= 0) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  Rouse(client);
  client.InAll::Unlink();
  client.InPolled::Unlink();
  --count_;
}

int Reactor::Progress(bool clock_moved) {
  if (clock_moved && count_ - resting_ > kAlwaysPolled) RestQuietOnes();
  if (resting_ > 0 && (clock_moved || --until_look_ < 0)) RouseReadyOnes();
  int events = 0;
  for (Client* client = polled_.front(); client != nullptr;) {
    Client& own = *std::exchange(client, polled_.next(client));
    if (const int count = own.Poll(); count > 0) {
      events += count;
      own.active_ = true;
      nap_ = absl::ZeroDuration();
    }
  }
  return events;
}

void Reactor::RestQuietOnes() {
  for (Client* client = polled_.front();
       client != nullptr && count_ - resting_ > kAlwaysPolled;) {
    Client& own = *std::exchange(client, polled_.next(client));
    if (!std::exchange(own.active_, false) &&
        own.TryRest() == Client::Rest::kOnEvent) {
      own.InPolled::Unlink();
      ++resting_;
    }
  }
}

void Reactor::RouseReadyOnes() {
  std::array<epoll_event, 64> ready;
  const int count = epoll_wait(epoll_.get(), ready.data(), ready.size(), 0);
  for (int i = 0; i < count; ++i) {
    if (ready[i].data.ptr == nullptr) continue;
    Client& client = *static_cast<Client*>(ready[i].data.ptr);
    Rouse(client);
    client.active_ = true;
  }
  until_look_ = polled_.empty() ? 0 : kPollsPerLook;
}

bool Reactor::Arm() {
  bool timed = false;
  for (Client* client = polled_.front(); client != nullptr;
       client = polled_.next(client)) {
    const Client::Rest rest = client->TryRest();
    if (rest == Client::Rest::kNotYet) return false;
    timed |= rest == Client::Rest::kOnTimer;
  }
  if (timed) nap_ = std::clamp(nap_ + nap_ / 4, kShortestNap, kLongestNap);
  if (std::exchange(timing_, timed) || timed) {
    SetTimer(timed ? nap_ : absl::ZeroDuration());
  }
  until_look_ = 0;
  return true;
}

// That also clears it.
void Reactor::SetTimer(absl::Duration nap) {
  const itimerspec once = {{}, absl::ToTimespec(nap)};
  timerfd_settime(timer_.get(), 0, &once, nullptr);
}

void Reactor::Tick() {
  for (Client* client = all_.front(); client != nullptr;) {
    std::exchange(client, all_.next(client))->Tick();
  }
}

}  // namespace weft::libfabric
