#include "weft/transport/internal/connection/invitation_state.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

absl::Status InvitationState::Open(std::string_view host) {
  absl::StatusOr<backend::SocketAddress> local = backend::SocketAddress();
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  if (!host.empty()) local = ResolveHost(host);
  if (!local.ok()) return local.status();

  auto direct = worker_->engine().Invite(*local);
  if (!direct.ok()) return direct.status();
  direct_ = *std::move(direct);
  if (direct_ != nullptr) {
    ticket_.direct = true;
    ticket_.address = direct_->ticket();
    return absl::OkStatus();
  }

  if (local->is_wildcard()) {
    local = LocalAddress(worker_->context()->options.interfaces);
    if (!local.ok()) return local.status();
  }
  auto listener = ListenerState::Create(*worker_, *local);
  if (!listener.ok()) return listener.status();
  listener_ = *std::move(listener);
  ticket_.address = listener_->address().ToString();
  return absl::OkStatus();
}

std::string InvitationState::ticket() const {
  return ticket_.Encode(worker_->context()->backend);
}

absl::StatusOr<Ticket> InvitationState::Check(
    std::string_view peer_ticket) const {
  if (!worker_->alive()) {
    return absl::CancelledError("the worker was destroyed");
  }
  auto theirs = Ticket::Decode(peer_ticket, worker_->context()->backend);
  if (theirs.ok() && theirs->nonce == ticket_.nonce) {
    return absl::InvalidArgumentError(
        "the ticket is this invitation's own; give it the peer's");
  }
  if (theirs.ok() && theirs->direct != ticket_.direct) {
    return absl::InvalidArgumentError("the ticket is of another kind");
  }
  return theirs;
}

void Release(InvitationState* invitation) { delete invitation; }

}  // namespace weft::internal
