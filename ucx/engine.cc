#include "weft/ucx/engine.h"

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/internal/host/limits.h"
#include "weft/transport/socket_address.h"
#include "weft/ucx/acceptor.h"
#include "weft/ucx/beacons.h"
#include "weft/ucx/config.h"
#include "weft/ucx/library.h"
#include "weft/ucx/link.h"
#include "weft/ucx/log.h"
#include "weft/ucx/poller.h"
#include "weft/ucx/region.h"
#include "weft/ucx/request.h"
#include "weft/ucx/site.h"

namespace weft::ucx {
namespace {

using backend::LinkEvents;
using backend::SocketAddress;

// UCX 1.13 has room for 1024 descriptors in a worker, and crashes once that has
// run out. A link over TCP takes one.
constexpr size_t kMaxLinks = 16000;

// UCX aborts or spins in several places where it cannot open a descriptor.
constexpr int kDescriptorsPerWorker = 32;
constexpr int kDescriptorsPerLink = 8;

absl::Status CheckDescriptors() {
  return internal::CheckFreeDescriptors("a link on UCX", kDescriptorsPerLink);
}

// The setting is the whole process's, and later versions have no such limit.
void MakeRoomForLinks() {
  constexpr char kName[] = "ASYNC_MAX_EVENTS";
  constexpr size_t kEvents = 2 * kMaxLinks + 768;
  static constinit std::once_flag once;
  std::call_once(once, [&] {
    std::array<char, 32> text = {};
    size_t events = 0;
    if (std::string_view(lib().ucp_get_version_string()).starts_with("1.13.") &&
        lib().ucs_global_opts_get_value(kName, text.data(), text.size()) ==
            UCS_OK &&
        absl::SimpleAtoi(text.data(), &events) && events < kEvents) {
      lib().ucs_global_opts_set_value(kName, std::to_string(kEvents).c_str());
    }
  });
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
        beacons_(context),
        pool_(context.request_size()),
        poller_(std::move(worker), context.log()),
        fd_(fd) {}

  int Progress(bool /*clock_moved*/) override {
    if (!ports_.empty()) DropFinishedPorts();
    return poller_.Progress();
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
  }

  absl::StatusOr<backend::Site> ChooseSite(
      const backend::Meeting& meeting) override {
    absl::StatusOr<backend::Site> site = FindSite(meeting);
    if (site.ok() && UsesAllDevices(context_.options(), context_.host())) {
      site->method += ", and moves to any device";
    }
    return site;
  }

  absl::StatusOr<std::unique_ptr<backend::Acceptor>> Listen(
      const SocketAddress& address, backend::CallHandler on_call) override {
    DropFinishedPorts();
    auto port = std::make_shared<Port>(poller_.worker(), context_.log(),
                                       std::move(on_call));
    if (absl::Status status = port->Listen(address); !status.ok()) {
      return status;
    }
    return std::make_unique<Acceptor>(*ports_.emplace_back(std::move(port)),
                                      poller_);
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Connect(
      const SocketAddress& address, LinkEvents& events) override {
    // Once more, as a dialler that UCX cannot find an interface for just
    // stalls.
    if (absl::Status room = CheckDescriptors(); !room.ok()) return room;
    auto link = std::make_unique<Link>(context_, poller_, pool_, beacons_,
                                       address, events);
    if (absl::Status status = link->Dial(); !status.ok()) return status;
    return link;
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Accept(
      std::unique_ptr<backend::Call> call, LinkEvents& events) override {
    auto link = std::make_unique<Link>(context_, poller_, pool_, beacons_,
                                       call->caller(), events);
    absl::Status status = static_cast<Call&>(*call).Answer(
        [&](ucp_conn_request_h request) { return link->Answer(request); });
    if (!status.ok()) return status;
    return link;
  }

 private:
  absl::StatusOr<backend::Site> FindSite(const backend::Meeting& meeting) {
    absl::Status room = CheckDescriptors();
    if (room.ok() && meeting.rdma && !can_send_) {
      room = CheckRoomToLock(context_, "a link", kLockedForSending);
      can_send_ = room.ok();
    }
    if (!room.ok()) return room;
    const Host& host = context_.host();
    if (meeting.rdma && host.has_rdma_cm) {
      return SiteOnRdma(meeting, context_.ports(),
                        context_.options().interfaces);
    }
    if (!AllowsTcp(context_.options(), host)) {
      return absl::UnavailableError(
          "only one side has RDMA, and it does not use UCX's own TCP");
    }
    if (poller_.clients() >= kMaxLinks) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "a worker holds at most ", kMaxLinks, " links over UCX's TCP"));
    }
    context_.PrepareForTcp();
    return SiteOnTcp(meeting, host);
  }

  void DropFinishedPorts() {
    std::erase_if(ports_, [](const auto& port) { return port->Finish(); });
  }

  const Context& context_;
  Beacons beacons_;
  RequestPool pool_;
  Poller poller_;
  std::vector<std::shared_ptr<Port>> ports_;
  const int fd_;
  bool can_send_ = false;  // Whether there was room for its buffers on RDMA.
};

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(
    const Context& context) {
  absl::Status room =
      internal::CheckFreeDescriptors("a UCX worker", kDescriptorsPerWorker);
  if (room.ok()) room = CheckRoomToLock(context, "a worker", kLockedPerWorker);
  if (!room.ok()) return room;
  if (AllowsTcp(context.options(), context.host())) MakeRoomForLinks();
  ucp_worker_params_t params = {};
  params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  // One thread uses it at a time. But in this mode, UCX's own thread cannot
  // slip a disconnect in between a poll that found no data and the handling of
  // failures, which would discard the peer's last bytes (1.13 to 1.22).
  params.thread_mode = UCS_THREAD_MODE_MULTI;
  const Complaint complaint(context.log());
  ucp_worker_h created = nullptr;
  ucs_status_t status =
      lib().ucp_worker_create(context.get(), &params, &created);
  if (status == UCS_OK) {
    SharedWorker worker(created, [&context](ucp_worker_h own) {
      const CallScope scope(context.log());
      lib().ucp_worker_destroy(own);
    });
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
