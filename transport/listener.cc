#include "weft/transport/listener.h"

#include <string>
#include <string_view>
#include <utility>

#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/connection/invitation_state.h"
#include "weft/transport/internal/connection/listener_state.h"

namespace weft {

std::string ConnectionRequest::peer() const {
  return state_ == nullptr ? "" : state_->call->caller().ToString();
}

// ConnectionRequest::Accept takes a Worker, so it is in worker.cc.

void ConnectionRequest::Reject() && { state_.reset(); }

std::string Listener::address() const {
  return state_ == nullptr ? "" : state_->url();
}

Op<Endpoint> Listener::Accept() {
  return state_ == nullptr ? Op<Endpoint>() : state_->Accept<Endpoint>();
}

Op<ConnectionRequest> Listener::NextRequest() {
  if (state_ == nullptr) return {};
  return state_->NextRequest<ConnectionRequest>();
}

std::string Invitation::ticket() const {
  return state_ == nullptr ? "" : state_->ticket();
}

Op<Endpoint> Invitation::Connect(std::string_view peer_ticket) {
  if (state_ == nullptr) return {};
  auto way = state_->FindWay(peer_ticket);
  if (!way.ok()) {
    return internal::FailedOp<Endpoint>(
        state_->worker(), internal::Annotate("Connect", way.status()));
  }
  const auto invitation = std::move(state_);
  return invitation->Connect<Endpoint>(*std::move(way));
}

}  // namespace weft
