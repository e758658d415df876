// A second sequence of messages on each endpoint, with its own credits, so that
// a group's collectives never take or hold up the user's messages. The calls
// behave as Endpoint's Send and Recv do.

#ifndef WEFT_TRANSPORT_INTERNAL_GROUP_GROUP_LANE_H_
#define WEFT_TRANSPORT_INTERNAL_GROUP_GROUP_LANE_H_

#include <string>

#include "weft/transport/endpoint.h"
#include "weft/transport/message.h"
#include "weft/transport/op.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

Op<void> SendOnGroupLane(Endpoint& endpoint, std::string bytes, Tag tag);
Op<Message> RecvOnGroupLane(Endpoint& endpoint);

// What its destructor does, but the endpoint stays.
void DropEndpoint(Endpoint& endpoint);
// Whether it ended because the peer called Abort.
bool AbortedByPeer(const Endpoint& endpoint);

// The address from which `endpoint` reached its peer, or was reached.
backend::SocketAddress LocalAddressOf(const Endpoint& endpoint);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_GROUP_GROUP_LANE_H_
