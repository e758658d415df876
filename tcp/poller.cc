#include "weft/tcp/poller.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "weft/transport/internal/base/text.h"

namespace weft::tcp {
namespace {

constexpr uint64_t kMinStreak = 4;
// Others then wait a few microseconds at the most.
constexpr int kReadsBetweenEpolls = 16;

}  // namespace

absl::Status Poller::Start() {
  epoll_ = internal::Descriptor(epoll_create1(EPOLL_CLOEXEC));
  return epoll_ ? absl::OkStatus()
                : internal::SystemError("cannot create an epoll descriptor");
}

int Poller::Progress(bool clock_moved) {
  if (clock_moved && !std::exchange(had_input_, false)) streak_ = 0;
  if (clock_moved || reads_left_ == 0) return AskEpoll();
  const bool found = last_reader_->OnEvents(EPOLLIN);
  // The others' turn comes while this one's peer is busy with the answer.
  reads_left_ = found ? 0 : std::max(reads_left_ - 1, 0);
  return found ? 1 : 0;
}

int Poller::AskEpoll() {
  std::array<epoll_event, 64> ready;
  const int count =
      epoll_wait(epoll_.get(), ready.data(), static_cast<int>(ready.size()), 0);
  int events = 0;
  for (const epoll_event& event : std::span(ready).first(std::max(count, 0))) {
    auto* const client = static_cast<Client*>(event.data.ptr);
    if (client != last_reader_ || event.events != EPOLLIN) streak_ = 0;
    events += client->OnEvents(event.events) ? 1 : 0;
  }
  reads_left_ = streak_ >= kMinStreak ? kReadsBetweenEpolls : 0;
  return events;
}

absl::Status Poller::Watch(int fd, uint32_t events, Client& client) {
  epoll_event event = {.events = events, .data = {.ptr = &client}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0
             ? absl::OkStatus()
             : internal::SystemError("cannot watch a socket");
}

void Poller::Change(int fd, uint32_t events, Client& client) {
  epoll_event event = {.events = events, .data = {.ptr = &client}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
  streak_ = reads_left_ = 0;
}

void Poller::Forget(int fd, Client& client) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  if (&client != last_reader_) return;
  last_reader_ = nullptr;
  streak_ = reads_left_ = 0;
}

}  // namespace weft::tcp
