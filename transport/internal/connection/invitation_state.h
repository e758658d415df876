// What stands behind an Invitation: the backend's own, a listener, or both.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_INVITATION_STATE_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_INVITATION_STATE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/async/handle_op.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/base/random.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/connection/dialler.h"
#include "weft/transport/internal/connection/either_way.h"
#include "weft/transport/internal/connection/link_set.h"
#include "weft/transport/internal/connection/listener_state.h"
#include "weft/transport/internal/connection/open_connection.h"
#include "weft/transport/internal/connection/worker_state.h"
#include "weft/transport/internal/loop/engines.h"
#include "weft/transport/internal/loop/event_loop.h"
#include "weft/transport/internal/wire/key_format.h"
#include "weft/transport/link.h"
#include "weft/transport/op.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

class InvitationState final : public LoopMember {
 public:
  explicit InvitationState(WorkerState& worker) : worker_(&worker) {
    worker.Add(*this);
  }
  absl::Status Open(std::string_view host);

  WorkerState& worker() const { return *worker_; }
  std::string ticket() const;

  // How to reach the maker of a ticket.
  struct Way {
    Ticket theirs;
    bool direct = false;   // By the backends' own tickets.
    bool listens = false;  // By either side's listener.
    bool dialler = false;
    Destination destination = {};  // For the dialler of a listener.
  };
  // InvalidArgument if there is none.
  absl::StatusOr<Way> FindWay(std::string_view peer_ticket) const;
  // Called once. See open_connection.h for `Handle`.
  template <class Handle>
  Op<Handle> Connect(Way way);

 private:
  absl::Status Listen(const backend::SocketAddress& local);
  template <class Handle>
  Op<Handle> ConnectDirectly(const Way& way, bool held);
  // A function that starts that way.
  template <class Handle>
  auto ByListener(Way way);
  void Shutdown() override {
    direct_.reset();
    listener_.reset();
  }

  Ref<WorkerState> worker_;
  Ticket ticket_ = {.nonce = RandomId()};
  std::unique_ptr<backend::Invitation> direct_;
  Owner<ListenerState> listener_;
};

void Release(InvitationState* invitation);

template <class Handle>
Op<Handle> InvitationState::ConnectDirectly(const Way& way, bool held) {
  const auto join = [&](backend::LinkEvents& events) {
    return direct_->Join(way.theirs.direct, way.dialler, events);
  };
  return OpenConnection<Handle>(
      *worker_,
      {way.dialler, "by invitation", ticket_.nonce ^ way.theirs.nonce, held},
      [&](LinkSet& links) { links.Adopt(Engines::kFabric, join); });
}

template <class Handle>
auto InvitationState::ByListener(Way way) {
  const uint64_t pair = ticket_.nonce ^ way.theirs.nonce;
  return [&worker = *worker_, listener = std::move(listener_), pair,
          way = std::move(way)]() mutable {
    return way.dialler ? Dial<Handle>(worker, std::move(way.destination), pair)
                       : ListenerState::AcceptInvited<Handle>(
                             std::move(listener), pair);
  };
}

template <class Handle>
Op<Handle> InvitationState::Connect(Way way) {
  if (!way.listens) return ConnectDirectly<Handle>(way, /*held=*/false);
  if (!way.direct) return ByListener<Handle>(std::move(way))();

  class HandleEitherWayOp final : public HandleOp<Handle, EitherWayOp> {
   public:
    using HandleOp<Handle, EitherWayOp>::HandleOp;
    void Deliver(Connection* connection) override { this->Hold(connection); }
  };
  const bool dialler = way.dialler;
  auto direct = ConnectDirectly<Owner<Connection>>(way, /*held=*/!dialler);
  auto* op = worker_->NewOp<HandleEitherWayOp>(
      *worker_, dialler, worker_->context()->options.connect_timeout,
      std::move(direct), ByListener<Owner<Connection>>(std::move(way)));
  return OpAccess::Wrap<Handle>(op);
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_INVITATION_STATE_H_
