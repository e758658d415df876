#include "weft/verbs/engine.h"

#include <rdma/rdma_cma.h>

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/host/rdma_address.h"
#include "weft/transport/link.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/acceptor.h"
#include "weft/verbs/cm_link.h"
#include "weft/verbs/invitation.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/reactor.h"

namespace weft::verbs {
namespace {

using backend::SocketAddress;

class Engine final : public backend::Engine {
 public:
  Engine(const Nics& nics, rdma_event_channel* waiting_calls)
      : reactor_(nics), waiting_calls_(waiting_calls) {}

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
    return Dial(reactor_, address, events);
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
  // On iWARP.
  absl::StatusOr<backend::Site> ChooseSite(
      const backend::Meeting& meeting) override {
    const Nics& nics = reactor_.nics();
    const auto address = internal::ChooseRdmaAddress(
        nics.ports(), nics.options().interfaces, meeting.local);
    if (!address.ok()) return address.status();
    return backend::Site{address->address};
  }

 private:
  Reactor reactor_;
  rdma_event_channel* const waiting_calls_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(
    const Nics& nics, rdma_event_channel* waiting_calls) {
  auto engine = std::make_unique<Engine>(nics, waiting_calls);
  if (absl::Status status = engine->Start(); !status.ok()) return status;
  return engine;
}

}  // namespace weft::verbs
