#include "weft/verbs/acceptor.h"

#include <rdma/rdma_cma.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/backend.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/reactor.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

using backend::SocketAddress;

class Acceptor final : public backend::Acceptor, private CmHandler {
 public:
  Acceptor(const Nics& nics, rdma_event_channel* waiting_calls,
           backend::CallHandler on_call)
      : nics_(nics),
        waiting_calls_(waiting_calls),
        on_call_(std::move(on_call)) {}

  absl::Status Start(Reactor& reactor, SocketAddress address) {
    absl::StatusOr<CmId> id = reactor.CreateId(*this);
    if (!id.ok()) return id.status();
    id_ = *std::move(id);
    if (rdma_bind_addr(id_.get(), const_cast<sockaddr*>(address.get())) != 0) {
      return errno == ENODEV || errno == EADDRNOTAVAIL
                 ? absl::UnavailableError("no RDMA device has this address")
                 : Cannot("bind the address");
    }
    if (!address.is_wildcard()) {
      const absl::StatusOr<Port> port = nics_.PortOf(id_.get());
      if (!port.ok()) return port.status();
    }
    // 0 asks for the longest backlog that the kernel allows.
    if (rdma_listen(id_.get(), 0) != 0) return Cannot("listen");
    return absl::OkStatus();
  }

  SocketAddress address() const override {
    return SocketAddress(rdma_get_local_addr(id_.get()));
  }

 private:
  void OnCmEvent(const CmEvent& event) override {
    if (event.type != RDMA_CM_EVENT_CONNECT_REQUEST) {
      return Warn(absl::StrCat("the listener on ", address().ToString(),
                               " got ", rdma_event_str(event.type)));
    }
    CmId id(event.id);
    const absl::StatusOr<Terms> terms = DecodeTerms(event.private_data);
    if (!terms.ok()) {
      return TurnAway(std::move(id), Refusal::kVersion, terms.status());
    }
    const absl::StatusOr<Port> port = nics_.PortOf(id.get());
    if (!port.ok()) {
      return TurnAway(std::move(id), Refusal::kRoute, port.status());
    }
    if (rdma_migrate_id(id.get(), waiting_calls_) != 0) {
      const absl::Status cause = Cannot("hold the call");
      return TurnAway(std::move(id), Refusal::kResources, cause);
    }
    on_call_(std::make_unique<Call>(std::move(id), *port, *terms));
  }

  void TurnAway(CmId id, Refusal refusal, const absl::Status& cause) const {
    Warn(absl::StrCat("refused a call from ",
                      SocketAddress(rdma_get_peer_addr(id.get())).ToString(),
                      ": ", cause.message()));
    Refuse(std::move(id), refusal);
  }

  void Warn(const std::string& line) const {
    if (const LogSink& log = nics_.options().log) {
      log(absl::LogSeverity::kWarning, line);
    }
  }

  const Nics& nics_;
  rdma_event_channel* const waiting_calls_;
  backend::CallHandler on_call_;
  CmId id_;
};

}  // namespace

void Refuse(CmId id, Refusal refusal) {
  const std::string bytes = EncodeRefusal(refusal);
  rdma_reject(id.get(), bytes.data(), static_cast<uint8_t>(bytes.size()));
}

Call::Call(CmId id, const Port& port, const Terms& terms)
    : id(std::move(id)), port(port), terms(terms) {}

Call::~Call() {
  if (id != nullptr) Refuse(std::move(id), Refusal::kRejected);
}

SocketAddress Call::caller() const {
  return SocketAddress(rdma_get_peer_addr(id.get()));
}

absl::StatusOr<std::unique_ptr<backend::Acceptor>> Listen(
    Reactor& reactor, rdma_event_channel* waiting_calls,
    const SocketAddress& address, backend::CallHandler on_call) {
  auto acceptor = std::make_unique<Acceptor>(reactor.nics(), waiting_calls,
                                             std::move(on_call));
  absl::Status status = acceptor->Start(reactor, address);
  if (!status.ok()) return status;
  return acceptor;
}

}  // namespace weft::verbs
