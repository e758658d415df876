// What one member has sent on the group lane, as collectives read it.

#ifndef WEFT_TRANSPORT_INTERNAL_GROUP_INBOX_H_
#define WEFT_TRANSPORT_INTERNAL_GROUP_INBOX_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "weft/transport/endpoint.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/group/group_wire.h"
#include "weft/transport/message.h"
#include "weft/transport/op.h"

namespace weft::internal {

class Inbox final : private Waiter {
 public:
  explicit Inbox(Endpoint& endpoint) : endpoint_(endpoint) {}

  // A message that was read, and is left for later collectives.
  void Keep(GroupMessage message) { kept_ = std::move(message); }
  std::optional<GroupMessage> TakeKept() { return std::exchange(kept_, {}); }
  // The next one after that.
  Op<Message> Receive();

  // Until the next Receive, discards all that comes for collectives up to this
  // one. Or the member could wait for ever to send what nobody wants.
  void Sweep(uint64_t sequence);

 private:
  void Run() override;
  bool IsSwept(const GroupMessage& message) const {
    return message.step != GroupStep::kLeave && message.sequence <= swept_;
  }

  Endpoint& endpoint_;
  std::optional<GroupMessage> kept_;
  uint64_t swept_ = 0;
  Op<Message> sweeping_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_GROUP_INBOX_H_
