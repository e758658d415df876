#include "weft/ucx/engine.h"

#include <sys/epoll.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/internal/host/limits.h"
#include "weft/transport/internal/host/port_news.h"
#include "weft/transport/internal/host/rdma_port.h"
#include "weft/transport/socket_address.h"
#include "weft/ucx/acceptor.h"
#include "weft/ucx/config.h"
#include "weft/ucx/context.h"
#include "weft/ucx/link.h"
#include "weft/ucx/nic_worker.h"
#include "weft/ucx/poller.h"
#include "weft/ucx/region.h"
#include "weft/ucx/site.h"

namespace weft::ucx {
namespace {

using backend::LinkEvents;
using backend::SocketAddress;
// A place among the ports, or none for UCX's own TCP.
using PortNumber = std::optional<size_t>;

// UCX aborts or spins in several places where it cannot open a descriptor.
constexpr int kDescriptorsPerLink = 8;

absl::Status CheckDescriptors() {
  return internal::CheckFreeDescriptors("a link on UCX", kDescriptorsPerLink);
}

class Engine final : public backend::Engine {
 public:
  explicit Engine(const Nics& nics) : nics_(nics), by_device_(nics.size()) {}

  // A worker locks megabytes. So where there are several, each waits for its
  // first link.
  absl::Status Start() {
    if (nics_.size() == 1) return WorkerFor(std::nullopt).status();
    epoll_ = internal::Descriptor(epoll_create1(EPOLL_CLOEXEC));
    return epoll_ ? absl::OkStatus()
                  : internal::SystemError("cannot create an epoll");
  }

  int Progress(bool clock_moved) override {
    if (only_ != nullptr) [[likely]] {
      return only_->Progress();
    }
    return ProgressEach(clock_moved);
  }

  // UCX's own is an epoll too.
  int fd() const override {
    return nics_.size() == 1 ? by_device_[0]->fd() : epoll_.get();
  }

  bool Arm() override {
    if (watch_.has_value() && watch_->Poll()) return false;
    for (NicWorker* worker : workers_) {
      if (worker->Arm()) continue;
      if (epoll_ && worker->poller().deaf() && !worker->in_use()) {
        Retire(*worker);
      }
      return false;
    }
    return true;
  }

  void Tick() override {
    for (NicWorker* worker : workers_) worker->Tick();
    if (watch_.has_value()) watch_->Survey();
  }

  bool IsUp(size_t port) override { return nics_.ports()[port].IsUp(); }

  void WatchPorts(absl::AnyInvocable<void()> on_change) override {
    only_ = nullptr;
    // Failing that, the ticks still bring the news.
    WakeFor(watch_.emplace(nics_.ports(), std::move(on_change)).fd());
  }

  absl::StatusOr<backend::Site> ChooseSite(
      const backend::Meeting& meeting) override {
    if (absl::Status room = CheckDescriptors(); !room.ok()) return room;
    const Context& first = nics_.first();
    const bool by_rdma_cm = meeting.rdma && first.host().has_rdma_cm;
    if (!by_rdma_cm && !AllowsTcp(first.options(), first.host())) {
      return absl::UnavailableError(
          "only one side has RDMA, and it does not use UCX's own TCP");
    }
    absl::StatusOr<backend::Site> site =
        by_rdma_cm ? RdmaSite(meeting) : SiteOnTcp(meeting, first.host());
    if (!site.ok()) return site;

    const auto worker = WorkerFor(nics_.PortAt(site->address));
    absl::Status room = worker.status();
    if (room.ok() && meeting.rdma) room = (*worker)->CheckRoomOnRdma();
    if (room.ok() && !by_rdma_cm) room = (*worker)->CheckRoomOnTcp();
    if (!room.ok()) return room;
    if (!by_rdma_cm) first.PrepareForTcp();
    if (UsesAllDevices(first.options(), first.host())) {
      site->method += ", and moves to any device";
    }
    return site;
  }

  absl::StatusOr<std::unique_ptr<backend::Acceptor>> Listen(
      const SocketAddress& address, backend::CallHandler on_call) override {
    const auto worker = WorkerFor(nics_.PortAt(address));
    if (!worker.ok()) return worker.status();
    only_ = nullptr;
    return (*worker)->Listen(address, std::move(on_call));
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Connect(
      const SocketAddress& address, LinkEvents& events) override {
    PortNumber port;
    if (!nics_.ports().empty()) {
      port =
          nics_.PortAt(internal::SourceFor(address).value_or(SocketAddress()));
    }
    return Dial(port, {}, address, events);
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> ConnectFrom(
      const backend::Site& own, const SocketAddress& address,
      LinkEvents& events) override {
    if (!IsOnRdma(own)) return Connect(address, events);
    // Ports on one subnet share a route, which always leads to the first.
    const bool bind = nics_.ports().size() > 1 ||
                      nics_.first().options().rdma.gid_index.has_value();
    return Dial(nics_.PortAt(own.address), bind ? own.address : SocketAddress(),
                address, events);
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Accept(
      std::unique_ptr<backend::Call> call, LinkEvents& events) override {
    Call& own = static_cast<Call&>(*call);
    const PortNumber port = nics_.PortAt(own.callee());
    const auto worker = WorkerFor(port);
    if (!worker.ok()) return worker.status();
    auto link = (*worker)->NewLink(PlaceOf(port), call->caller(), events);
    absl::Status status = own.Answer(
        [&](ucp_conn_request_h request) { return link->Answer(request); });
    if (!status.ok()) return status;
    return link;
  }

 private:
  // A worker that is not in use may still have a closed link to clear up.
  [[gnu::noinline]] int ProgressEach(bool clock_moved) {
    int events = 0;
    for (NicWorker* worker : workers_) {
      if (clock_moved || worker->in_use()) events += worker->Progress();
    }
    if (watch_.has_value()) {
      if (clock_moved && watch_->Poll()) ++events;
    } else if (nics_.size() == 1 && !workers_[0]->listens()) {
      only_ = &workers_[0]->poller();
    }
    return events;
  }

  bool WakeFor(int readable) const {
    epoll_event event = {.events = EPOLLIN, .data = {}};
    return epoll_ctl(fd(), EPOLL_CTL_ADD, readable, &event) == 0;
  }

  // Its descriptor would end every sleep. It stays for the sake of the keys
  // that it has imported, and is taken up again if a link needs it.
  void Retire(NicWorker& worker) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, worker.fd(), nullptr);
    std::erase(workers_, &worker);
  }

  std::string Name(size_t port) const {
    return "port " + nics_.ports()[port].description.name;
  }

  // A worker keeps its memory for as long as the engine lives. So one that
  // would only add speed must leave room for the user's own.
  absl::Status CheckRoomFor(PortNumber port) const {
    const auto works = [&](const internal::RdmaPort& other) {
      const auto& worker = by_device_[other.description.device];
      return worker != nullptr && worker->poller().AnyWorksOnPort() &&
             other.IsUp();
    };
    if (!port || std::ranges::none_of(nics_.ports(), works)) {
      return absl::OkStatus();
    }
    const absl::Status room =
        CheckRoomToSpare(nics_.context(nics_.ports()[*port].description.device),
                         "a worker on a further device", kLockedPerWorker);
    return room.ok() ? room : internal::Annotate(Name(*port), room);
  }

  absl::StatusOr<NicWorker*> WorkerFor(PortNumber port) {
    const size_t device = port ? nics_.ports()[*port].description.device : 0;
    std::unique_ptr<NicWorker>& own = by_device_[device];
    if (own == nullptr) {
      if (absl::Status room = CheckRoomFor(port); !room.ok()) return room;
      auto made = NicWorker::Create(nics_.context(device));
      if (!made.ok() && port) {
        return internal::Annotate(Name(*port), made.status());
      }
      if (!made.ok()) return made.status();
      own = *std::move(made);
    }
    if (std::ranges::count(workers_, own.get()) > 0) return own.get();
    if (epoll_ && !WakeFor(own->fd())) {
      return internal::SystemError("cannot wait for a UCX worker");
    }
    return workers_.emplace_back(own.get());
  }

  absl::StatusOr<backend::Site> RdmaSite(const backend::Meeting& meeting) {
    const TransportOptions& options = nics_.first().options();
    if (nics_.ports().empty()) {
      return SiteOnRdma(meeting.local, nics_.first().ports(),
                        options.interfaces);
    }
    PortNumber number = meeting.port;
    if (!number) number = nics_.PortAt(meeting.local);
    for (size_t i = 0; !number && i < nics_.ports().size(); ++i) {
      if (IsUp(i)) number = i;
    }
    if (!number) number = 0;
    const internal::RdmaPort& port = nics_.ports()[*number];
    if (!port.IsUp()) return absl::UnavailableError(Name(*number) + " is down");
    // The socket may be on another of the port's addresses.
    const bool as_socket = !meeting.port && !options.rdma.gid_index &&
                           nics_.PortAt(meeting.local) == number;
    return SiteOnRdma(as_socket ? meeting.local : port.own.address,
                      {port.device}, options.interfaces);
  }

  Link::Place PlaceOf(PortNumber port) const {
    if (!port) return {};
    return {&nics_.ports()[*port], *port};
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Dial(
      PortNumber port, const SocketAddress& source,
      const SocketAddress& address, LinkEvents& events) {
    // Once more, as a dialler that UCX cannot find an interface for just
    // stalls.
    if (absl::Status room = CheckDescriptors(); !room.ok()) return room;
    const auto worker = WorkerFor(port);
    if (!worker.ok()) return worker.status();
    auto link = (*worker)->NewLink(PlaceOf(port), address, events);
    if (absl::Status status = link->Dial(source); !status.ok()) return status;
    return link;
  }

  Poller* only_ = nullptr;  // While there is nothing else to look after.
  const Nics& nics_;
  internal::Descriptor epoll_;  // Where there are several devices.
  std::vector<std::unique_ptr<NicWorker>> by_device_;
  std::vector<NicWorker*> workers_;  // Those that are driven.
  std::optional<internal::PortNews> watch_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(
    const Nics& nics) {
  auto engine = std::make_unique<Engine>(nics);
  if (absl::Status status = engine->Start(); !status.ok()) return status;
  return engine;
}

}  // namespace weft::ucx
