// Connects two invitations that have both a direct way and a socket between
// them. Either may lead nowhere, so the socket is tried soon after the direct
// way, and the side that does not dial lets in whichever gets there first.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_EITHER_WAY_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_EITHER_WAY_H_

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/async/timers.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/op.h"

namespace weft::internal {

// The base of a HandleOp.
class EitherWayOp : public OpState {
 public:
  using Way = Op<Owner<Connection>>;

  // Unless this side dials, `direct` is held: see Connection::Opening.
  EitherWayOp(Executor& executor, bool dialler, absl::Duration timeout,
              Way direct, absl::AnyInvocable<Way()> start_socket);

 protected:
  // Takes the connection that has won.
  virtual void Deliver(Connection* connection) = 0;

 private:
  struct Watcher final : Waiter {
    explicit Watcher(EitherWayOp& op) : op(op) {}
    void Run() override { op.Look(); }
    EitherWayOp& op;
  };

  void StartSocket();
  void Look();
  void GiveUp();
  void Withdraw() override;

  const bool dialler_;
  Way direct_;
  Way socket_;
  absl::AnyInvocable<Way()> start_socket_;  // Null once it has.
  absl::Status failure_;
  Watcher direct_watcher_{*this};
  Watcher socket_watcher_{*this};
  MethodTimer<EitherWayOp, &EitherWayOp::StartSocket> timer_{*this};
  MethodTimer<EitherWayOp, &EitherWayOp::GiveUp> deadline_{*this};
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_EITHER_WAY_H_
