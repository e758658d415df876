#include "weft/transport/internal/group/group_lane.h"

#include <string>

#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/session/lane_receiver.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {

Op<void> SendOnGroupLane(Endpoint& endpoint, std::string bytes, Tag tag) {
  if (!endpoint) return {};
  return OwnerAccess::State(endpoint)->SendString(kGroupLane, bytes, tag);
}

Op<Message> RecvOnGroupLane(Endpoint& endpoint) {
  if (!endpoint) return {};
  return OwnerAccess::State(endpoint)->Receive<Message>(
      kGroupLane, LaneReceiver::Kind::kRecv);
}

void DropEndpoint(Endpoint& endpoint) {
  if (endpoint) OwnerAccess::State(endpoint)->Drop("its group was destroyed");
}

bool AbortedByPeer(const Endpoint& endpoint) {
  return endpoint && OwnerAccess::State(endpoint)->aborted_by_peer();
}

backend::SocketAddress LocalAddressOf(const Endpoint& endpoint) {
  return OwnerAccess::State(endpoint)->links().local_address();
}

}  // namespace weft::internal
