// Links that come up from exchanged tickets, with no connection manager and so
// with no need for IP.

#ifndef WEFT_VERBS_INVITATION_H_
#define WEFT_VERBS_INVITATION_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/reactor.h"

namespace weft::verbs {

// As backend::Engine's. Null on iWARP, which needs the manager.
absl::StatusOr<std::unique_ptr<backend::Invitation>> Invite(
    Reactor& reactor, const backend::SocketAddress& local);
absl::StatusOr<std::unique_ptr<backend::Invitation>> InviteOn(Reactor& reactor,
                                                              size_t port);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_INVITATION_H_
