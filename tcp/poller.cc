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

// Enough to pay for leaving epoll and coming back.
constexpr int kMinStreak = 8;
// Others then wait a few microseconds at the most.
constexpr int kReadsBetweenEpolls = 16;

}  // namespace

absl::Status Poller::Start() {
  epoll_ = internal::Descriptor(epoll_create1(EPOLL_CLOEXEC));
  return epoll_ ? absl::OkStatus()
                : internal::SystemError("cannot create an epoll descriptor");
}

int Poller::Progress(bool clock_moved) {
  if (direct_ == nullptr) return AskEpoll();
  int events = 0;
  if (clock_moved || --reads_left_ <= 0) {
    reads_left_ = kReadsBetweenEpolls;
    if (clock_moved && !std::exchange(had_input_, false)) EndDirect();
    events = AskEpoll();
  }
  if (direct_ == nullptr || !direct_->OnEvents(direct_events_)) return events;
  // The others' turn comes while this one's peer is busy with the answer.
  reads_left_ = 0;
  return events + 1;
}

int Poller::AskEpoll() {
  std::array<epoll_event, 64> ready;
  const int count =
      epoll_wait(epoll_.get(), ready.data(), static_cast<int>(ready.size()), 0);
  int events = 0;
  for (const epoll_event& event : std::span(ready).first(std::max(count, 0))) {
    if (static_cast<Client*>(event.data.ptr)->OnEvents(event.events)) ++events;
  }
  return events;
}

void Poller::NoteInput(int fd, Client& client) {
  had_input_ = true;
  if (&client == direct_ || !EndDirect()) return;
  if (std::exchange(last_reader_, &client) != &client) streak_ = 0;
  if (++streak_ < kMinStreak) return;
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  direct_ = &client;
  direct_fd_ = fd;
  direct_events_ = EPOLLIN;
}

bool Poller::EndDirect() {
  if (direct_ != nullptr) {
    if (!Watch(direct_fd_, direct_events_, *direct_).ok()) return false;
    direct_ = nullptr;
    streak_ = 0;
  }
  return true;
}

absl::Status Poller::Watch(int fd, uint32_t events, Client& client) {
  epoll_event event = {.events = events, .data = {.ptr = &client}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0
             ? absl::OkStatus()
             : internal::SystemError("cannot watch a socket");
}

void Poller::Change(int fd, uint32_t events, Client& client) {
  if (&client == direct_) {
    direct_events_ = events;
    EndDirect();
    return;
  }
  epoll_event event = {.events = events, .data = {.ptr = &client}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
}

void Poller::Forget(int fd, Client& client) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  if (&client == direct_) direct_ = nullptr;
  if (&client == last_reader_) last_reader_ = nullptr;
}

}  // namespace weft::tcp
