// Listening through the connection manager, for links on iWARP.

#ifndef WEFT_VERBS_ACCEPTOR_H_
#define WEFT_VERBS_ACCEPTOR_H_

#include <rdma/rdma_cma.h>

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/reactor.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {

// Turns a caller away.
void Refuse(CmId id, Refusal refusal);

struct Call final : backend::Call {
  Call(CmId id, const Port& port, const Terms& terms);
  ~Call() override;

  backend::SocketAddress caller() const override;

  CmId id;  // Null once a link has it.
  const Port port;
  const Terms terms;
};

// A call waits on `waiting_calls`, a channel that nobody reads and that
// outlives the engines, so that it is tied to no thread.
absl::StatusOr<std::unique_ptr<backend::Acceptor>> Listen(
    Reactor& reactor, rdma_event_channel* waiting_calls,
    const backend::SocketAddress& address, backend::CallHandler on_call);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_ACCEPTOR_H_
