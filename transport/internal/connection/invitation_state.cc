#include "weft/transport/internal/connection/invitation_state.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/host/address.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/internal/loop/factory.h"

namespace weft::internal {
namespace {

using backend::SocketAddress;

// Many hosts have the same address on a bridge of their own. So an address that
// this host has too means the peer only if it has no other.
absl::StatusOr<Destination> DestinationOf(const Ticket& ticket) {
  const std::vector<SocketAddress> own =
      LocalAddresses({}).value_or(std::vector<SocketAddress>());
  std::vector<SocketAddress> here;
  std::vector<SocketAddress> elsewhere;
  for (const std::string& text : ticket.addresses) {
    const absl::StatusOr<SocketAddress> address = NumericAddress(text);
    if (!address.ok()) return Annotate("the ticket", address.status());
    const bool shared =
        std::ranges::count(own, address->host(), &SocketAddress::host) > 0;
    (shared ? here : elsewhere).push_back(*address);
  }
  return Destination{elsewhere.empty() ? here : elsewhere};
}

}  // namespace

absl::Status InvitationState::Open(std::string_view host) {
  const Context& context = *worker_->context();
  ticket_.backend = context.backend;
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  SocketAddress local;
  if (!host.empty()) {
    const absl::StatusOr<ResolvedHost> resolved = ResolveHost(host);
    if (!resolved.ok()) return resolved.status();
    if (!resolved->own_name) local = resolved->addresses[0];
  }

  if (backend::Engine* const fabric = worker_->engines().fabric()) {
    auto direct = fabric->Invite(local);
    if (direct.ok()) {
      direct_ = *std::move(direct);
    } else if (context.tcp == nullptr ||
               (context.insists() && local.is_wildcard())) {
      return direct.status();
    }
  }
  if (direct_ == nullptr) return Listen(local);
  ticket_.direct = direct_->ticket();
  // For a peer with another backend. A host with no IP does without.
  if (context.tcp != nullptr && !context.insists()) Listen(local).IgnoreError();
  return absl::OkStatus();
}

// Which of this host's addresses the peer can reach is for it to find out.
absl::Status InvitationState::Listen(const SocketAddress& local) {
  const auto& interfaces = worker_->context()->options.interfaces;
  std::vector<SocketAddress> addresses;
  if (local.is_wildcard()) {
    auto all = LocalAddresses(interfaces);
    if (!all.ok()) return all.status();
    addresses = *std::move(all);
    if (interfaces.size() == 1 || worker_->context()->tcp == nullptr) {
      addresses.resize(1);
    }
  } else {
    const auto confined = ConfineToInterfaces(local, interfaces);
    if (!confined.ok()) return confined.status();
    addresses = {*confined};
  }
  auto listener = ListenerState::Create(
      *worker_, addresses.size() == 1 ? addresses[0] : WildcardFor(addresses));
  if (!listener.ok()) return listener.status();
  listener_ = *std::move(listener);
  for (SocketAddress& address : addresses) {
    address.set_port(listener_->address().port());
    ticket_.addresses.push_back(address.ToString());
  }
  return absl::OkStatus();
}

std::string InvitationState::ticket() const { return ticket_.Encode(); }

// The peer comes to the same answer from the same two tickets.
absl::StatusOr<InvitationState::Way> InvitationState::FindWay(
    std::string_view peer_ticket) const {
  if (!worker_->alive()) {
    return absl::CancelledError("the worker was destroyed");
  }
  absl::StatusOr<Ticket> theirs = Ticket::Decode(peer_ticket);
  if (!theirs.ok()) return theirs.status();
  const absl::Status scheme = CheckScheme(*worker_->context(), theirs->backend);
  if (!scheme.ok()) {
    return absl::InvalidArgumentError("the ticket " +
                                      std::string(scheme.message()));
  }
  if (theirs->nonce == ticket_.nonce) {
    return absl::InvalidArgumentError(
        "the ticket is this invitation's own; give it the peer's");
  }
  if (theirs->backend != ticket_.backend &&
      (theirs->addresses.empty() || worker_->context()->insists())) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the ticket is for backend %s and this transport uses %s, and one of "
        "the two has no other way",
        Quote(theirs->backend), Quote(ticket_.backend)));
  }
  Way way = {.theirs = *theirs,
             .direct = direct_ != nullptr && !theirs->direct.empty() &&
                       theirs->backend == ticket_.backend,
             .listens = listener_ != nullptr && !theirs->addresses.empty(),
             .dialler = ticket_.nonce < theirs->nonce};
  if (!way.listens && way.direct) return way;
  if (!way.listens) {
    if (listener_ == nullptr && theirs->addresses.empty()) {
      return absl::InvalidArgumentError("the ticket is of another kind");
    }
    way.listens = true;
    way.dialler = listener_ == nullptr;
  }
  if (!way.dialler) return way;
  absl::StatusOr<Destination> destination = DestinationOf(*theirs);
  if (!destination.ok()) return destination.status();
  way.destination = *std::move(destination);
  return way;
}

void Release(InvitationState* invitation) { delete invitation; }

}  // namespace weft::internal
