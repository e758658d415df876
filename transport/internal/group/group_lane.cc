#include "weft/transport/internal/group/group_lane.h"

#include <string>

#include "weft/transport/bytes.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/session/lane_receiver.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {

Op<void> SendOnGroupLane(Endpoint& endpoint, std::string bytes, Tag tag) {
  if (!endpoint) return {};
  const Bytes part = bytes;
  return OwnerAccess::State(endpoint)->Send(
      kGroupLane, {{&part, 1}, part.size(), tag, nullptr, &bytes});
}

Op<Message> RecvOnGroupLane(Endpoint& endpoint) {
  if (!endpoint) return {};
  LaneReceiver& lane =
      OwnerAccess::State(endpoint)->lanes().receiver(kGroupLane);
  return OpAccess::Wrap<Message>(lane.Receive(LaneReceiver::Kind::kRecv, {}));
}

}  // namespace weft::internal
