#include "weft/ucx/nic_worker.h"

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
#include "weft/ucx/config.h"
#include "weft/ucx/library.h"
#include "weft/ucx/log.h"
#include "weft/ucx/region.h"

namespace weft::ucx {
namespace {

// UCX 1.13 has room for 1024 descriptors in a worker, and crashes once that has
// run out. A link over TCP takes one.
constexpr size_t kMaxLinks = 16000;

// UCX aborts or spins in several places where it cannot open a descriptor.
constexpr int kDescriptorsPerWorker = 32;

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

}  // namespace

absl::StatusOr<std::unique_ptr<NicWorker>> NicWorker::Create(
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
      return std::make_unique<NicWorker>(context, std::move(worker), fd);
    }
  }
  return absl::UnavailableError(
      absl::StrCat("UCX cannot create a worker: ", complaint.Explain(status)));
}

NicWorker::NicWorker(const Context& context, SharedWorker worker, int fd)
    : context_(context),
      beacons_(context),
      pool_(context.request_size()),
      poller_(std::move(worker), context.log()),
      fd_(fd) {}

int NicWorker::Progress() {
  if (listens()) DropFinishedPorts();
  return poller_.Progress();
}

bool NicWorker::Arm() {
  const bool armed = poller_.Arm();
  DropFinishedPorts();
  return armed;
}

void NicWorker::Tick() {
  poller_.Tick();
  pool_.Trim();
}

absl::StatusOr<std::unique_ptr<backend::Acceptor>> NicWorker::Listen(
    const backend::SocketAddress& address, backend::CallHandler on_call) {
  DropFinishedPorts();
  auto port = std::make_shared<Port>(poller_.worker(), context_.log(),
                                     std::move(on_call));
  if (absl::Status status = port->Listen(address); !status.ok()) return status;
  return std::make_unique<Acceptor>(*ports_.emplace_back(std::move(port)),
                                    poller_);
}

absl::Status NicWorker::CheckRoomOnRdma() {
  if (can_send_) return absl::OkStatus();
  absl::Status room = CheckRoomToLock(context_, "a link", kLockedForSending);
  can_send_ = room.ok();
  return room;
}

absl::Status NicWorker::CheckRoomOnTcp() const {
  if (poller_.clients() < kMaxLinks) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "a worker holds at most ", kMaxLinks, " links over UCX's TCP"));
}

std::unique_ptr<Link> NicWorker::NewLink(Link::Place place,
                                         const backend::SocketAddress& peer,
                                         backend::LinkEvents& events) {
  return std::make_unique<Link>(context_, poller_, pool_, beacons_, place, peer,
                                events);
}

void NicWorker::DropFinishedPorts() {
  std::erase_if(ports_, [](const auto& port) { return port->Finish(); });
}

}  // namespace weft::ucx
