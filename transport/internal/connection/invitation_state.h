// What stands behind an Invitation: the backend's own or, where it has none, a
// listener.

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
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/base/random.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/connection/listener_state.h"
#include "weft/transport/internal/connection/open_connection.h"
#include "weft/transport/internal/connection/worker_state.h"
#include "weft/transport/internal/host/address.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/internal/loop/event_loop.h"
#include "weft/transport/internal/wire/key_format.h"
#include "weft/transport/link.h"
#include "weft/transport/op.h"

namespace weft::internal {

class InvitationState final : public LoopMember {
 public:
  explicit InvitationState(WorkerState& worker) : worker_(&worker) {
    worker.Add(*this);
  }
  absl::Status Open(std::string_view host);

  WorkerState& worker() const { return *worker_; }
  std::string ticket() const;

  // The peer's ticket, if Connect can take it.
  absl::StatusOr<Ticket> Check(std::string_view peer_ticket) const;
  // Called once. See open_connection.h for `Handle`.
  template <class Handle>
  Op<Handle> Connect(const Ticket& theirs);

 private:
  void Shutdown() override {
    direct_.reset();
    listener_.reset();
  }

  Ref<WorkerState> worker_;
  Ticket ticket_ = {.nonce = RandomId(), .address = {}};
  std::unique_ptr<backend::Invitation> direct_;
  Owner<ListenerState> listener_;
};

void Release(InvitationState* invitation);

template <class Handle>
Op<Handle> InvitationState::Connect(const Ticket& theirs) {
  const bool dialler = ticket_.nonce < theirs.nonce;
  const uint64_t pair = ticket_.nonce ^ theirs.nonce;
  if (direct_ != nullptr) {
    return OpenConnection<Handle>(*worker_, {dialler, "by invitation", pair},
                                  [&](backend::LinkEvents& events) {
                                    return direct_->Join(theirs.address,
                                                         dialler, events);
                                  });
  }
  if (!dialler) {
    return ListenerState::AcceptInvited<Handle>(std::move(listener_), pair);
  }
  const auto address =
      ResolveAddress(theirs.address, worker_->context()->backend);
  if (!address.ok()) return FailedOp<Handle>(*worker_, address.status());
  return Dial<Handle>(*worker_, *address, pair);
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_INVITATION_STATE_H_
