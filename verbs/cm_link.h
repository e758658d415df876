// Links that come up through the connection manager, which takes the device,
// the GID and the path from the IP route. iWARP has no other way.

#ifndef WEFT_VERBS_CM_LINK_H_
#define WEFT_VERBS_CM_LINK_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/transport/link.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/acceptor.h"
#include "weft/verbs/reactor.h"

namespace weft::verbs {

// The route decides unless `source` is of the same family as `address`.
absl::StatusOr<std::unique_ptr<backend::Link>> Dial(
    Reactor& reactor, const backend::SocketAddress& source,
    const backend::SocketAddress& address, backend::LinkEvents& events);

absl::StatusOr<std::unique_ptr<backend::Link>> Answer(
    Reactor& reactor, Call& call, backend::LinkEvents& events);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_CM_LINK_H_
