#include "weft/verbs/engine.h"

#include <rdma/rdma_cma.h>

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/rdma_address.h"
#include "weft/transport/link.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/acceptor.h"
#include "weft/verbs/atomic_lease.h"
#include "weft/verbs/cm_link.h"
#include "weft/verbs/invitation.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/port_watch.h"
#include "weft/verbs/reactor.h"
#include "weft/verbs/source.h"

namespace weft::verbs {
namespace {

using backend::SocketAddress;

class Engine final : public backend::Engine {
 public:
  Engine(const Nics& nics, AtomicLease& lease, PortWatch& watch,
         rdma_event_channel* waiting_calls)
      : reactor_(nics, lease, watch), waiting_calls_(waiting_calls) {}

  absl::Status Start() { return reactor_.Start(); }

  int Progress(bool clock_moved) override {
    return reactor_.Progress(clock_moved);
  }
  int fd() const override { return reactor_.fd(); }
  bool Arm() override { return reactor_.Arm(); }
  void Tick() override { reactor_.Tick(); }

  absl::StatusOr<std::unique_ptr<backend::Acceptor>> Listen(
      const SocketAddress& address, backend::CallHandler on_call) override {
    return verbs::Listen(reactor_, waiting_calls_, address, std::move(on_call));
  }
  absl::StatusOr<std::unique_ptr<backend::Link>> Connect(
      const SocketAddress& address, backend::LinkEvents& events) override {
    return Dial(reactor_, {}, address, events);
  }
  absl::StatusOr<std::unique_ptr<backend::Link>> Accept(
      std::unique_ptr<backend::Call> call,
      backend::LinkEvents& events) override {
    return Answer(reactor_, static_cast<Call&>(*call), events);
  }
  absl::StatusOr<std::unique_ptr<backend::Invitation>> Invite(
      const SocketAddress& local) override {
    return verbs::Invite(reactor_, local);
  }
  absl::StatusOr<std::unique_ptr<backend::Invitation>> InviteOn(
      size_t port) override {
    return verbs::InviteOn(reactor_, port);
  }
  // On iWARP.
  absl::StatusOr<backend::Site> ChooseSite(
      const backend::Meeting& meeting) override {
    const Nics& nics = reactor_.nics();
    std::vector<Device> ports = nics.ports();
    if (meeting.port) {
      absl::Status status = nics.port(*meeting.port).CheckUp();
      if (!status.ok()) return status;
      ports = {nics.ports()[*meeting.port]};
    }
    const auto address = internal::ChooseRdmaAddress(
        ports, nics.options().interfaces, meeting.local);
    if (!address.ok()) return address.status();
    return backend::Site{address->address};
  }
  absl::StatusOr<std::unique_ptr<backend::Link>> ConnectFrom(
      const backend::Site& own, const SocketAddress& address,
      backend::LinkEvents& events) override {
    return Dial(reactor_, own.address, address, events);
  }

  // A port that comes back is of no use until its address has.
  bool IsUp(size_t port) override {
    const Port own = reactor_.nics().port(port);
    return own.nic->limits().iwarp ? own.CheckUp().ok()
                                   : SourceOn(reactor_.nics(), port).ok();
  }
  void WatchPorts(absl::AnyInvocable<void()> on_change) override {
    reactor_.WatchPorts(std::move(on_change));
  }

 private:
  Reactor reactor_;
  rdma_event_channel* const waiting_calls_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(
    const Nics& nics, AtomicLease& lease, PortWatch& watch,
    rdma_event_channel* waiting_calls) {
  auto engine = std::make_unique<Engine>(nics, lease, watch, waiting_calls);
  if (absl::Status status = engine->Start(); !status.ok()) return status;
  return engine;
}

}  // namespace weft::verbs
