#include "weft/transport/listener.h"

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/connection/listener_state.h"
#include "weft/transport/internal/host/address.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/internal/loop/event_loop.h"
#include "weft/transport/internal/wire/key_format.h"
#include "weft/transport/socket_address.h"
#include "weft/transport/worker.h"

namespace weft {
namespace internal {

// Holds the backend's invitation or, where it has none, a listener.
class InvitationState final : public LoopMember {
 public:
  explicit InvitationState(EventLoop& loop) : loop(&loop) { loop.Add(*this); }

  absl::Status Open(std::string_view host);
  Op<Endpoint> Connect(const Ticket& theirs);

  Ref<EventLoop> loop;
  Ticket ticket = {.nonce = RandomId(), .address = {}};

 private:
  void Shutdown() override {
    direct_.reset();
    listener_.reset();
  }

  std::unique_ptr<backend::Invitation> direct_;
  Owner<ListenerState> listener_;
};

absl::Status InvitationState::Open(std::string_view host) {
  absl::StatusOr<backend::SocketAddress> local = backend::SocketAddress();
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  if (!host.empty()) local = ResolveHost(host);
  if (!local.ok()) return local.status();

  auto direct = loop->engine().Invite(*local);
  if (!direct.ok()) return direct.status();
  direct_ = *std::move(direct);
  if (direct_ != nullptr) {
    ticket.direct = true;
    ticket.address = direct_->ticket();
    return absl::OkStatus();
  }

  if (local->is_wildcard()) {
    local = LocalAddress(loop->context()->options.interfaces);
    if (!local.ok()) return local.status();
  }
  auto listener = ListenerState::Create(*loop, *local);
  if (!listener.ok()) return listener.status();
  listener_ = *std::move(listener);
  ticket.address = listener_->address().ToString();
  return absl::OkStatus();
}

Op<Endpoint> InvitationState::Connect(const Ticket& theirs) {
  const bool dialler = ticket.nonce < theirs.nonce;
  const uint64_t pair = ticket.nonce ^ theirs.nonce;
  if (direct_ != nullptr) {
    return Connection::Open(*loop, {dialler, "by invitation", pair},
                            [&](backend::LinkEvents& events) {
                              return direct_->Join(theirs.address, dialler,
                                                   events);
                            });
  }
  if (!dialler) return ListenerState::AcceptInvited(std::move(listener_), pair);
  const auto address = ResolveAddress(theirs.address, loop->context()->backend);
  if (!address.ok()) return FailedOp<Endpoint>(*loop, address.status());
  return Connection::Open(*loop, {true, address->ToString(), pair},
                          [&](backend::LinkEvents& events) {
                            return loop->engine().Connect(*address, events);
                          });
}

void Release(InvitationState* invitation) { delete invitation; }

}  // namespace internal

using internal::OwnerAccess;

std::string ConnectionRequest::peer() const {
  return state_ == nullptr ? "" : state_->call->caller().ToString();
}

Op<Endpoint> ConnectionRequest::Accept(Worker& worker) && {
  const auto request = std::move(state_);
  internal::EventLoop* loop = OwnerAccess::State(worker);
  if (request == nullptr || !worker) return {};
  if (loop->context() != request->context) {
    return internal::FailedOp<Endpoint>(
        *loop, absl::FailedPreconditionError(
                   "Accept: the worker belongs to another transport"));
  }
  return internal::AcceptCall(*loop, std::move(request->call));
}

void ConnectionRequest::Reject() && { state_.reset(); }

std::string Listener::address() const {
  return state_ == nullptr ? "" : state_->url();
}

Op<Endpoint> Listener::Accept() {
  return state_ == nullptr ? Op<Endpoint>() : state_->Accept();
}

Op<ConnectionRequest> Listener::NextRequest() {
  return state_ == nullptr ? Op<ConnectionRequest>() : state_->NextRequest();
}

absl::StatusOr<Invitation> Worker::Invite(std::string_view host) {
  if (!*this) return internal::EmptyError();
  auto invitation =
      OwnerAccess::Make<Invitation>(new internal::InvitationState(*state_));
  const absl::Status status =
      OwnerAccess::State(invitation)->Open(internal::Trim(host));
  if (!status.ok()) return internal::Annotate("Invite", status);
  return invitation;
}

std::string Invitation::ticket() const {
  if (state_ == nullptr) return "";
  return state_->ticket.Encode(state_->loop->context()->backend);
}

Op<Endpoint> Invitation::Connect(std::string_view peer_ticket) {
  if (state_ == nullptr) return {};
  internal::EventLoop& loop = *state_->loop;
  auto theirs = internal::Ticket::Decode(peer_ticket, loop.context()->backend);
  if (!loop.alive()) {
    theirs = absl::CancelledError("the worker was destroyed");
  } else if (theirs.ok() && theirs->nonce == state_->ticket.nonce) {
    theirs = absl::InvalidArgumentError(
        "the ticket is this invitation's own; give it the peer's");
  } else if (theirs.ok() && theirs->direct != state_->ticket.direct) {
    theirs = absl::InvalidArgumentError("the ticket is of another kind");
  }
  if (!theirs.ok()) {
    return internal::FailedOp<Endpoint>(
        loop, internal::Annotate("Connect", theirs.status()));
  }
  const auto invitation = std::move(state_);
  return invitation->Connect(*theirs);
}

}  // namespace weft
