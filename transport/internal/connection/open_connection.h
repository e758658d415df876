// The ways to start a connection. Each gives an operation that is done when the
// handshake is. `Handle` is Endpoint, or Owner<Connection> below the API.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_OPEN_CONNECTION_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_OPEN_CONNECTION_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/async/handle_op.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/connection/dialler.h"
#include "weft/transport/internal/connection/link_set.h"
#include "weft/transport/internal/connection/worker_state.h"
#include "weft/transport/internal/loop/engines.h"
#include "weft/transport/internal/session/session_op.h"
#include "weft/transport/link.h"
#include "weft/transport/op.h"

namespace weft::internal {

class OpenOp : public SessionOp {
 public:
  using SessionOp::SessionOp;

 private:
  void Withdraw() final {
    Unlink();
    session_.owner().Abort("it was cancelled while connecting");
  }
};

template <class Handle>
Op<Handle> OpenConnection(WorkerState& worker, Connection::Opening opening,
                          absl::FunctionRef<void(LinkSet&)> start) {
  const char* name = opening.dialler ? "Connect" : "Accept";
  auto* connection = new Connection(worker, std::move(opening));
  auto* op =
      worker.NewOp<HandleOp<Handle, OpenOp>>(connection->session(), name);
  op->Hold(connection);
  connection->Open(*op, start);
  return OpAccess::Wrap<Handle>(op);
}

template <class Handle>
Op<Handle> Dial(WorkerState& worker, Destination destination,
                uint64_t invitation = 0) {
  return OpenConnection<Handle>(
      worker, {true, destination.ToString(), invitation},
      [&](LinkSet& links) { links.Dial(std::move(destination)); });
}

template <class Handle>
Op<Handle> AcceptCall(WorkerState& worker, std::unique_ptr<backend::Call> call,
                      uint64_t invitation = 0, bool held = false) {
  Engines& engines = worker.engines();
  const auto accept = [&](backend::LinkEvents& events) {
    return engines.front().Accept(std::move(call), events);
  };
  return OpenConnection<Handle>(
      worker, {false, call->caller().ToString(), invitation, held},
      [&](LinkSet& links) { links.Adopt(engines.front_kind(), accept); });
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_OPEN_CONNECTION_H_
