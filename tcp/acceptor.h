// Listening. A caller is shown to the core only once it has greeted as Weft
// does, so strays and older versions are hung up on even if nobody accepts.

#ifndef WEFT_TCP_ACCEPTOR_H_
#define WEFT_TCP_ACCEPTOR_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/tcp/poller.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"

namespace weft::tcp {

struct Call final : backend::Call {
  Call(internal::Descriptor socket, const backend::SocketAddress& address);
  ~Call() override;

  backend::SocketAddress caller() const override { return address; }

  internal::Descriptor socket;  // Empty once a link has it.
  const backend::SocketAddress address;
};

// One engine's listeners, and what they share.
class Acceptors final : private Poller::Client {
 public:
  Acceptors(const TransportOptions& options, Poller& poller)
      : options_(options), poller_(poller) {}
  absl::Status Start();

  absl::StatusOr<std::unique_ptr<backend::Acceptor>> Listen(
      const backend::SocketAddress& address, backend::CallHandler on_call);

  // Follows each poll.
  void ServeAlarm() {
    if (alarm_rang_) [[unlikely]] {
      OnAlarm();
    }
  }

 private:
  class Acceptor;

  bool OnEvents(uint32_t /*events*/) override { return alarm_rang_ = true; }
  void OnAlarm();
  void SetAlarm(internal::Instant time);
  // Tells the next caller of `listener` that no descriptor is left. False if
  // not even that can be done.
  bool TurnAway(int listener);

  const TransportOptions& options_;
  Poller& poller_;
  internal::List<Acceptor> acceptors_;
  internal::Descriptor spare_;  // Makes room for TurnAway.
  internal::Descriptor alarm_;
  internal::Instant alarm_time_ = internal::kNever;
  bool alarm_rang_ = false;
};

}  // namespace weft::tcp

#endif  // WEFT_TCP_ACCEPTOR_H_
