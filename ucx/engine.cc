#include "weft/ucx/engine.h"

#include <sys/socket.h>

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/socket_address.h"
#include "weft/ucx/acceptor.h"
#include "weft/ucx/library.h"
#include "weft/ucx/link.h"
#include "weft/ucx/log.h"
#include "weft/ucx/poller.h"
#include "weft/ucx/probes.h"
#include "weft/ucx/request.h"

namespace weft::ucx {
namespace {

using backend::LinkEvents;
using backend::SocketAddress;

// A caller over IPv6 aborts a listener on UCX 1.13, and corrupts its heap on
// 1.20 and 1.22.
absl::Status CheckFamily(const SocketAddress& address) {
  if (address.family() == AF_INET) return absl::OkStatus();
  return absl::UnavailableError(
      "the UCX backend does not support IPv6; use an IPv4 address, or the "
      "verbs backend");
}

// UCX's TCP transport listens on an interface's first address alone, but is
// dialled at the address of the listener, so half of all calls would fail.
absl::Status CheckPrimary(const SocketAddress& address) {
  const auto all = internal::ListInterfaceAddresses();
  if (!all.ok()) return absl::OkStatus();
  std::map<std::string, std::string> primaries;
  for (const internal::InterfaceAddress& own : *all) {
    if (own.address.family() != AF_INET) continue;
    const std::string host = own.address.host();
    if (host.starts_with("169.254.")) continue;  // UCX 1.22 passes these over.
    const auto& [interface, primary] =
        *primaries.emplace(own.interface, host).first;
    if (host == address.host() && host != primary) {
      return absl::UnavailableError(
          absl::StrCat("UCX over TCP serves only the first address of ",
                       interface, "; listen on ", primary));
    }
  }
  return absl::OkStatus();
}

// A build without the worker's lock grants a lesser mode, and says nothing.
void WarnIfUnlocked(ucp_worker_h worker, const LogSink& log) {
  ucp_worker_attr_t attributes = {};
  attributes.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE;
  if (log && lib().ucp_worker_query(worker, &attributes) == UCS_OK &&
      attributes.thread_mode != UCS_THREAD_MODE_MULTI) {
    log(absl::LogSeverity::kWarning,
        "this UCX was built without --enable-mt, so a peer's last bytes can be "
        "lost, and destroying a listener on RDMA can hang");
  }
}

class Engine final : public backend::Engine {
 public:
  Engine(const Context& context, SharedWorker worker, int fd)
      : context_(context),
        pool_(context.request_size()),
        poller_(std::move(worker),
                TcpProbes::Within(context.options().peer_timeout)),
        fd_(fd) {}

  int Progress(bool clock_moved) override {
    if (!ports_.empty()) DropFinishedPorts();
    return poller_.Progress(clock_moved);
  }

  int fd() const override { return fd_; }

  bool Arm() override {
    const bool armed = poller_.Arm();
    DropFinishedPorts();
    return armed;
  }

  void Tick() override {
    poller_.Tick();
    pool_.Trim();
    for (const auto& port : ports_)
      port->Expire(context_.options().connect_timeout);
  }

  absl::StatusOr<std::unique_ptr<backend::Acceptor>> Listen(
      const SocketAddress& address, backend::CallHandler on_call) override {
    if (absl::Status status = CheckFamily(address); !status.ok()) return status;
    if (!context_.lanes().any_rdma) {
      if (absl::Status status = CheckPrimary(address); !status.ok())
        return status;
    }
    DropFinishedPorts();
    auto port = std::make_shared<Port>(poller_.worker(), std::move(on_call));
    if (absl::Status status = port->Listen(address, poller_.probes());
        !status.ok()) {
      return status;
    }
    return std::make_unique<Acceptor>(*ports_.emplace_back(std::move(port)),
                                      poller_);
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Connect(
      const SocketAddress& address, LinkEvents& events) override {
    if (absl::Status status = CheckFamily(address); !status.ok()) return status;
    auto link =
        std::make_unique<Link>(context_, poller_, pool_, address, events);
    if (absl::Status status = link->Dial(); !status.ok()) return status;
    return link;
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Accept(
      std::unique_ptr<backend::Call> call, LinkEvents& events) override {
    auto link = std::make_unique<Link>(context_, poller_, pool_, call->caller(),
                                       events);
    absl::Status status = static_cast<Call&>(*call).Answer(
        [&](ucp_conn_request_h request) { return link->Answer(request); });
    if (!status.ok()) return status;
    return link;
  }

 private:
  void DropFinishedPorts() {
    std::erase_if(ports_, [](const auto& port) { return port->Finish(); });
  }

  const Context& context_;
  RequestPool pool_;
  Poller poller_;
  std::vector<std::shared_ptr<Port>> ports_;
  const int fd_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(
    const Context& context) {
  ucp_worker_params_t params = {};
  params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  // One thread uses it at a time. But in this mode, UCX's own thread cannot
  // slip a disconnect in between a poll that found no data and the handling of
  // failures, which would discard the peer's last bytes (1.13 to 1.22).
  params.thread_mode = UCS_THREAD_MODE_MULTI;
  const Complaint complaint;
  ucp_worker_h created = nullptr;
  ucs_status_t status =
      lib().ucp_worker_create(context.get(), &params, &created);
  if (status == UCS_OK) {
    SharedWorker worker(created, Releaser<&Library::ucp_worker_destroy>());
    WarnIfUnlocked(created, context.options().log);
    int fd = -1;
    status = lib().ucp_worker_get_efd(created, &fd);
    if (status == UCS_OK) {
      return std::make_unique<Engine>(context, std::move(worker), fd);
    }
  }
  return absl::UnavailableError(
      absl::StrCat("UCX cannot create a worker: ", complaint.Explain(status)));
}

}  // namespace weft::ucx
