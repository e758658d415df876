#include "weft/verbs/cm_link.h"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "weft/transport/link.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/acceptor.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/link.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/queue_pair.h"
#include "weft/verbs/reactor.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

using backend::SocketAddress;

// The link moves its queue pair through the states itself. With rdma_create_qp,
// the MTU and the retry count would be the dialler's alone.
class CmLink final : public Link, private CmHandler {
 public:
  CmLink(Reactor& reactor, backend::LinkEvents& events,
         const SocketAddress& peer)
      : Link(reactor) {
    Attach(events, peer.ToString());
  }
  // Destroying the id then tells the peer.
  ~CmLink() override { HangUp(/*always=*/false); }

  absl::Status Dial(const SocketAddress& source, const SocketAddress& address);
  absl::Status Answer(Call& call);

 private:
  void OnCmEvent(const CmEvent& event) override {
    absl::Status status = Handle(event);
    if (!status.ok()) Break(std::move(status));
  }
  absl::Status Handle(const CmEvent& event);
  absl::Status ResolveAddress();
  absl::Status OnAddressResolved();
  absl::Status OnRouteResolved();
  absl::Status OnResponse(const CmEvent& event);

  absl::Status Accept(const Call& call);
  absl::Status Prepare(const Port& port);
  absl::Status Initialise();
  absl::Status Start(const Terms& peer);
  absl::StatusOr<Transition> TransitionTo(ibv_qp_state state);
  rdma_conn_param Parameters(const std::string& terms, uint8_t read_depth);
  int TimeoutMilliseconds();

  CmId id_;
  bool dialler_ = false;
  SocketAddress source_;
  SocketAddress callee_;
  int milliseconds_to_resolve_ = 0;  // What earlier rounds have left.
};

int CmLink::TimeoutMilliseconds() {
  return static_cast<int>(absl::ToInt64Milliseconds(
      std::clamp(reactor().nics().options().connect_timeout,
                 absl::Milliseconds(1), absl::Minutes(1))));
}

absl::Status CmLink::Dial(const SocketAddress& source,
                          const SocketAddress& address) {
  dialler_ = true;
  source_ = source;
  callee_ = address;
  milliseconds_to_resolve_ = TimeoutMilliseconds();
  return ResolveAddress();
}

// In short rounds. The kernel waits out the whole timeout if it has given up on
// ARP, and if the reply came before it had begun to wait. Each round has a new
// id, as resolving twice on one is unsafe before Linux 5.15.
absl::Status CmLink::ResolveAddress() {
  const int round = std::min(milliseconds_to_resolve_, 250);
  milliseconds_to_resolve_ -= round;
  absl::StatusOr<CmId> id = reactor().CreateId(*this);
  if (!id.ok()) return id.status();
  id_ = *std::move(id);
  // The route depends on it: it selects the service level or the VLAN priority.
  if (const auto& option = reactor().nics().options().rdma.traffic_class) {
    auto service = static_cast<uint8_t>(*option);
    if (rdma_set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service,
                        sizeof(service)) != 0) {
      return Cannot("apply rdma.traffic_class");
    }
  }
  const sockaddr* const source =
      source_.family() == callee_.family() ? source_.get() : nullptr;
  if (rdma_resolve_addr(id_.get(), const_cast<sockaddr*>(source),
                        const_cast<sockaddr*>(callee_.get()), round) != 0) {
    return Cannot("find an RDMA device with a route there");
  }
  return absl::OkStatus();
}

absl::Status CmLink::Answer(Call& call) {
  id_ = std::move(call.id);
  const absl::Status status = Accept(call);
  if (!status.ok()) Refuse(std::move(id_), Refusal::kResources);
  return status;
}

absl::Status CmLink::Accept(const Call& call) {
  absl::Status status = reactor().Adopt(id_.get(), *this);
  if (status.ok()) status = Prepare(call.port);
  if (status.ok()) status = Start(call.terms);
  if (!status.ok()) return status;
  const std::string terms = EncodeTerms(queue_pair().terms());
  rdma_conn_param parameters =
      Parameters(terms, queue_pair().ReadDepth(call.terms));
  if (rdma_accept(id_.get(), &parameters) != 0) {
    return Cannot("accept the call, which may have been abandoned");
  }
  return absl::OkStatus();
}

absl::Status CmLink::Handle(const CmEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      return OnAddressResolved();
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      return OnRouteResolved();
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
      // The other side is connected by the first bytes, as iWARP requires.
      return dialler_ && connecting() ? OnResponse(event) : absl::OkStatus();
    case RDMA_CM_EVENT_ADDR_ERROR:
      if (event.status == -ETIMEDOUT && milliseconds_to_resolve_ > 0) {
        return ResolveAddress();
      }
      [[fallthrough]];
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return Cannot("find an RDMA device with a route there",
                    std::abs(event.status));
    case RDMA_CM_EVENT_UNREACHABLE:
      return absl::UnavailableError("the peer does not answer");
    case RDMA_CM_EVENT_REJECTED:
      return dialler_ ? RefusalStatus(event.private_data)
                      : absl::UnavailableError("the caller gave up");
    case RDMA_CM_EVENT_DISCONNECTED:
      return absl::UnavailableError("the peer closed the connection, or died");
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return absl::UnavailableError("the RDMA device was removed");
    case RDMA_CM_EVENT_ADDR_CHANGE:  // A bond failed over; probes will tell.
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
      return absl::OkStatus();
    default:
      return absl::UnavailableError(
          absl::StrCat("the connection manager reports ",
                       rdma_event_str(event.type), ", status ", event.status));
  }
}

absl::Status CmLink::OnAddressResolved() {
  const absl::StatusOr<Port> port = reactor().nics().PortOf(id_.get());
  if (!port.ok()) return port.status();
  if (absl::Status status = Prepare(*port); !status.ok()) return status;
  if (rdma_resolve_route(id_.get(), TimeoutMilliseconds()) != 0) {
    return Cannot("find a path from " + port->name());
  }
  return absl::OkStatus();
}

absl::Status CmLink::OnRouteResolved() {
  const std::string terms = EncodeTerms(queue_pair().terms());
  rdma_conn_param parameters =
      Parameters(terms, queue_pair().limits().read_depth);
  if (rdma_connect(id_.get(), &parameters) != 0) return Cannot("call the peer");
  return absl::OkStatus();
}

absl::Status CmLink::OnResponse(const CmEvent& event) {
  const absl::StatusOr<Terms> peer = DecodeTerms(event.private_data);
  if (!peer.ok()) return peer.status();
  if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
    SetPeer(*peer);  // On iWARP, the kernel has started the queue pair.
  } else {
    // Only now does the connection manager know the peer's access rights.
    absl::Status status = Initialise();
    if (status.ok()) status = Start(*peer);
    if (!status.ok()) return status;
    if (rdma_establish(id_.get()) != 0) return Cannot("confirm the connection");
  }
  Connected();
  return absl::OkStatus();
}

absl::Status CmLink::Prepare(const Port& port) {
  absl::Status status = CreateQueuePair(port);
  if (status.ok()) status = Initialise();
  return status.ok() ? OpenChannel() : status;
}

absl::Status CmLink::Initialise() {
  const absl::StatusOr<Transition> init = TransitionTo(IBV_QPS_INIT);
  return init.ok() ? queue_pair().Modify(*init) : init.status();
}

absl::Status CmLink::Start(const Terms& peer) {
  const absl::StatusOr<Transition> receive = TransitionTo(IBV_QPS_RTR);
  if (!receive.ok()) return receive.status();
  const absl::StatusOr<Transition> send = TransitionTo(IBV_QPS_RTS);
  if (!send.ok()) return send.status();
  SetPeer(peer);
  return queue_pair().Start(*receive, *send, peer);
}

absl::StatusOr<Transition> CmLink::TransitionTo(ibv_qp_state state) {
  Transition transition = Transition::To(state);
  if (rdma_init_qp_attr(id_.get(), &transition.attributes, &transition.mask) !=
      0) {
    return Cannot("set up the connection, which may have been abandoned");
  }
  return transition;
}

rdma_conn_param CmLink::Parameters(const std::string& terms,
                                   uint8_t read_depth) {
  rdma_conn_param parameters = {};
  parameters.private_data = terms.data();
  parameters.private_data_len = static_cast<uint8_t>(terms.size());
  parameters.responder_resources = parameters.initiator_depth = read_depth;
  parameters.retry_count = queue_pair().limits().retry_count;
  parameters.qp_num = queue_pair().number();
  return parameters;
}

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Link>> Dial(
    Reactor& reactor, const SocketAddress& source, const SocketAddress& address,
    backend::LinkEvents& events) {
  auto link = std::make_unique<CmLink>(reactor, events, address);
  absl::Status status = link->Dial(source, address);
  if (!status.ok()) return status;
  return link;
}

absl::StatusOr<std::unique_ptr<backend::Link>> Answer(
    Reactor& reactor, Call& call, backend::LinkEvents& events) {
  auto link = std::make_unique<CmLink>(reactor, events, call.caller());
  if (absl::Status status = link->Answer(call); !status.ok()) return status;
  return link;
}

}  // namespace weft::verbs
