#include "weft/transport/internal/group/inbox.h"

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "weft/transport/internal/group/group_lane.h"

namespace weft::internal {

Op<Message> Inbox::Receive() {
  if (!sweeping_) return RecvOnGroupLane(endpoint_);
  OpAccess::State(sweeping_)->Forget(this);
  Unlink();
  return std::move(sweeping_);
}

void Inbox::Sweep(uint64_t sequence) {
  swept_ = sequence;
  if (kept_ && IsSwept(*kept_)) kept_.reset();
  if (kept_ || sweeping_) return;
  sweeping_ = RecvOnGroupLane(endpoint_);
  if (sweeping_) OpAccess::State(sweeping_)->Notify(this);
}

void Inbox::Run() {
  absl::StatusOr<Message> message = std::move(sweeping_).Take();
  if (!message.ok()) return;
  if (message->tag == Tag{}) {
    absl::StatusOr<GroupMessage> decoded =
        DecodeGroupMessage(std::move(message->bytes));
    if (!decoded.ok()) return;
    if (!IsSwept(*decoded)) return Keep(*std::move(decoded));
  }
  Sweep(swept_);
}

}  // namespace weft::internal
