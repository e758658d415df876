// The ways to start a connection. Each gives an operation that is done when the
// handshake is. `Handle` is Endpoint, or Owner<Connection> below the API.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_OPEN_CONNECTION_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_OPEN_CONNECTION_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "weft/transport/backend.h"
#include "weft/transport/internal/async/handle_op.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/connection/worker_state.h"
#include "weft/transport/internal/session/session_op.h"
#include "weft/transport/link.h"
#include "weft/transport/op.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

class OpenOp : public SessionOp {
 public:
  using SessionOp::SessionOp;

 private:
  void Withdraw() final {
    Unlink();
    session_.Abort("it was cancelled while connecting");
  }
};

template <class Handle>
Op<Handle> OpenConnection(WorkerState& worker, Connection::Opening opening,
                          Connection::LinkFactory make_link) {
  const char* name = opening.dialler ? "Connect" : "Accept";
  auto* connection = new Connection(worker, std::move(opening));
  auto* op =
      worker.NewOp<HandleOp<Handle, OpenOp>>(connection->session(), name);
  op->Hold(connection);
  connection->Open(*op, make_link);
  return OpAccess::Wrap<Handle>(op);
}

template <class Handle>
Op<Handle> Dial(WorkerState& worker, const backend::SocketAddress& address,
                uint64_t invitation = 0) {
  return OpenConnection<Handle>(worker, {true, address.ToString(), invitation},
                                [&](backend::LinkEvents& events) {
                                  return worker.engine().Connect(address,
                                                                 events);
                                });
}

template <class Handle>
Op<Handle> AcceptCall(WorkerState& worker, std::unique_ptr<backend::Call> call,
                      uint64_t invitation = 0) {
  return OpenConnection<Handle>(
      worker, {false, call->caller().ToString(), invitation},
      [&](backend::LinkEvents& events) {
        return worker.engine().Accept(std::move(call), events);
      });
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_OPEN_CONNECTION_H_
