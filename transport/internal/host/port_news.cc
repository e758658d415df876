#include "weft/transport/internal/host/port_news.h"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <utility>

namespace weft::internal {
namespace {

constexpr int kMaxMessagesPerPoll = 64;

Descriptor Subscribe() {
  Descriptor subscriber(socket(
      AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
  sockaddr_nl address = {};
  address.nl_family = AF_NETLINK;
  address.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR;
  if (bind(subscriber.get(), reinterpret_cast<sockaddr*>(&address),
           sizeof(address)) != 0) {
    return {};
  }
  return subscriber;
}

}  // namespace

PortNews::PortNews(std::span<const RdmaPort> ports,
                   absl::AnyInvocable<void()> on_change)
    : ports_(ports),
      on_change_(std::move(on_change)),
      socket_(Subscribe()),
      surveyed_(States()) {}

// What a message says does not matter, nor that some were lost.
bool PortNews::Poll() {
  int messages = 0;
  while (socket_ && messages < kMaxMessagesPerPoll &&
         (recv(socket_.get(), nullptr, 0, 0) >= 0 || errno == ENOBUFS)) {
    ++messages;
  }
  if (messages == 0) return false;
  announced_ = true;
  on_change_();
  return true;
}

// A device can lag behind its interface, so an announcement is repeated once.
void PortNews::Survey() {
  const PortStates before = std::exchange(surveyed_, States());
  if (std::exchange(announced_, false) || before != surveyed_) on_change_();
}

PortNews::PortStates PortNews::States() const {
  PortStates states;
  for (size_t i = 0; i < ports_.size(); ++i) states[i] = ports_[i].IsUp();
  return states;
}

}  // namespace weft::internal
