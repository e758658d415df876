#include "weft/verbs/nic.h"

#include <endian.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/fork.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/transport/internal/host/device_list.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/internal/host/limits.h"
#include "weft/transport/internal/host/ports.h"
#include "weft/transport/internal/host/rdma_address.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/buffers.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/route.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

bool IsGone(const std::string& file) {
  return access(file.c_str(), F_OK) != 0 && errno == ENOENT;
}

bool ConcernsPorts(ibv_event_type type) {
  return type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR ||
         type == IBV_EVENT_GID_CHANGE || type == IBV_EVENT_LID_CHANGE ||
         type == IBV_EVENT_PKEY_CHANGE;
}

// Whether the port has the entries that the options name.
absl::Status CheckEntries(const Port& port, const Device& device,
                          const TransportOptions& options) {
  if (options.rdma.gid_index && internal::BestGid(device, options) == nullptr) {
    return absl::UnavailableError(
        absl::StrCat(port.name(), " has no allowed GID at rdma.gid_index ",
                     *options.rdma.gid_index));
  }
  return port.FindPartition(options.rdma).status();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Nic>> Nic::Open(
    ibv_context* context, uint8_t index, const TransportOptions& options) {
  ibv_device_attr attributes;
  if (const int error = ibv_query_device(context, &attributes)) {
    return Cannot("query it", error);
  }
  const absl::StatusOr<DeviceLimits> limits = ChooseLimits(
      attributes, context->device->transport_type == IBV_TRANSPORT_IWARP,
      options, internal::LockedMemoryLimit());
  if (!limits.ok()) return limits.status();
  PdHandle pd(ibv_alloc_pd(context));
  if (pd == nullptr) return Cannot("allocate a protection domain");
  if (!SetNonBlocking(context->async_fd)) return Cannot("watch its events");
  auto nic = std::make_unique<Nic>(std::move(pd), index, *limits);
  absl::Status status = nic->FitQueuePair(options.rdma.inline_size.has_value());
  if (!status.ok()) return status;
  return nic;
}

Nic::Nic(PdHandle pd, uint8_t index, const DeviceLimits& limits)
    : pd_(std::move(pd)),
      index_(index),
      name_(ibv_get_device_name(pd_->context->device)),
      files_{context()->device->dev_path,
             absl::StrCat(kDeviceFiles, context()->device->dev_name)},
      limits_(limits) {
  std::erase_if(files_, IsGone);
}

void Nic::CheckPresent() {
  if (std::ranges::any_of(files_, IsGone)) set_failed();
}

absl::StatusOr<std::shared_ptr<const Slab>> Nic::SharePage() {
  const internal::MutexLock lock(mutex_);
  if (std::shared_ptr<const Slab> page = page_.lock()) return page;
  absl::StatusOr<Slab> slab = Slab::Create(
      pd(), kSmallBuffer, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
  if (!slab.ok()) return slab.status();
  auto page = std::make_shared<const Slab>(*std::move(slab));
  page_ = page;
  return page;
}

// No attribute gives the inline limit, or tells of the ibv_wr_ calls, so this
// tries queue pairs. `exactly` refuses a smaller inline size.
absl::Status Nic::FitQueuePair(bool exactly) {
  const CqHandle completions(ibv_create_cq(context(), 1, nullptr, nullptr, 0));
  if (completions == nullptr) return Cannot("create a completion queue");
  const uint32_t wish = limits_.inline_size;
  const bool wr_calls = limits_.wr_calls;
  while (CreateQueuePair(completions.get()) == nullptr) {
    if (std::exchange(limits_.wr_calls, false)) continue;
    limits_.wr_calls = wr_calls;
    if (limits_.inline_size == 0 && std::exchange(limits_.pieces, 1) > 1) {
      limits_.inline_size = wish;
      continue;
    }
    if (limits_.inline_size == 0) {
      return Cannot(
          absl::StrCat("create a reliable queue pair with "
                       "rdma.send_depth ",
                       limits_.transfers));
    }
    limits_.inline_size = (limits_.inline_size - 1) / 16 * 16;
  }
  if (!exactly || limits_.inline_size == wish) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("rdma.inline_size is ", wish,
                                                 ", but the device allows ",
                                                 limits_.inline_size));
}

QpHandle Nic::CreateQueuePair(ibv_cq* completions) const {
  ibv_qp_init_attr_ex attributes = {};
  attributes.qp_type = IBV_QPT_RC;
  // Otherwise mlx5 puts the answer to a small read into its completion, and the
  // CPU copies that to an address which may be disguised, or a GPU's.
  attributes.sq_sig_all = 0;
  attributes.send_cq = attributes.recv_cq = completions;
  attributes.cap = {
      .max_send_wr = limits_.send_queue(),
      .max_recv_wr = limits_.receive_depth,
      .max_send_sge = std::max<uint32_t>(kSendPieces, limits_.pieces),
      .max_recv_sge = 1,
      .max_inline_data = limits_.inline_size};
  attributes.pd = pd();
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
  if (limits_.wr_calls) attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  // The device sizes its queue by these, for ibv_post_send too.
  attributes.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
                              IBV_QP_EX_WITH_RDMA_READ;
  if (limits_.windows > 0) attributes.send_ops_flags |= IBV_QP_EX_WITH_BIND_MW;
  if (limits_.atomics != IBV_ATOMIC_NONE) {
    attributes.send_ops_flags |=
        IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  }
  return QpHandle(ibv_create_qp_ex(context(), &attributes));
}

void Nic::ReadEvents(ibv_context* context, const LogSink& log) {
  ibv_async_event event;
  for (int i = 0; i < 32 && ibv_get_async_event(context, &event) == 0; ++i) {
    const ibv_event_type type = event.event_type;
    ibv_ack_async_event(&event);
    if (type == IBV_EVENT_DEVICE_FATAL) set_failed();
    if (ConcernsPorts(type)) ++changes_;
    // A first packet that beats the connection manager is routine.
    if (log && type != IBV_EVENT_COMM_EST) {
      log(absl::LogSeverity::kWarning,
          absl::StrCat(name_, " reports: ", ibv_event_type_str(type)));
    }
  }
}

std::string Port::name() const {
  return absl::StrCat(nic->name(), ":", number);
}

absl::Status Port::CheckUp() const {
  nic->CheckPresent();
  if (nic->failed()) {
    return absl::UnavailableError(
        name() + " is down: its device has failed, or was removed");
  }
  ibv_port_attr attributes;
  if (const int error = ibv_query_port(nic->context(), number, &attributes)) {
    return Cannot("query " + name(), error);
  }
  return attributes.state == IBV_PORT_ACTIVE ||
                 attributes.state == IBV_PORT_ACTIVE_DEFER
             ? absl::OkStatus()
             : absl::UnavailableError(name() + " is down");
}

absl::StatusOr<uint16_t> Port::FindPartition(const RdmaOptions& options) const {
  if (!options.partition_key) return 0;
  constexpr int kFullMember = 0x8000;
  // Unused entries have partition 0.
  if (const int partition = *options.partition_key & ~kFullMember) {
    for (const int key : {partition | kFullMember, partition}) {
      const int index = ibv_get_pkey_index(nic->context(), number,
                                           htobe16(static_cast<uint16_t>(key)));
      if (index >= 0) return static_cast<uint16_t>(index);
    }
  }
  return absl::UnavailableError(
      absl::StrCat(name(), " is not in the partition of rdma.partition_key 0x",
                   absl::Hex(*options.partition_key)));
}

absl::StatusOr<Nics> Nics::Open(const TransportOptions& options) {
  const absl::StatusOr<std::vector<Device>> ports =
      internal::FindQueuePairDevices(options);
  if (!ports.ok()) return ports.status();
  internal::ForkGuard& guard = internal::RdmaCmGuard();
  if (absl::Status status = guard.Check("RDMA"); !status.ok()) return status;
  guard.Enter();
  // Before Linux 5.12, a fork would take pinned pages away from the parent.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();

  Nics nics(options);
  int count = 0;
  nics.contexts_.reset(rdma_get_devices(&count));
  if (nics.contexts_ == nullptr) {
    return Cannot(
        "open the RDMA devices (they need their provider library, the rdma_ucm "
        "module and access to /dev/infiniband)");
  }
  std::vector<std::string> reasons;
  bool misfit = false;  // Whether an option has ruled a port out.
  for (ibv_context* context : std::span(nics.contexts_.get(), count)) {
    if (context == nullptr || nics.nics_.size() == kMaxNics) continue;
    const std::string name = ibv_get_device_name(context->device);
    if (std::ranges::count(*ports, name, &Device::name) == 0) continue;
    auto nic =
        Nic::Open(context, static_cast<uint8_t>(nics.nics_.size()), options);
    if (!nic.ok()) {
      reasons.push_back(absl::StrCat(name, ": ", nic.status().message()));
      if (!absl::IsInvalidArgument(nic.status())) continue;
      return absl::InvalidArgumentError(reasons.back());
    }
    const size_t before = nics.ports_.size();
    for (const Device& port : *ports) {
      if (port.name != name) continue;
      const absl::Status status = CheckEntries(
          {nic->get(), static_cast<uint8_t>(port.port)}, port, options);
      if (status.ok()) {
        nics.ports_.insert(
            std::ranges::upper_bound(nics.ports_, port.gbps, std::greater(),
                                     &Device::gbps),
            port);
      } else {
        misfit = true;
        reasons.emplace_back(status.message());
      }
    }
    if (nics.ports_.size() > before) nics.nics_.push_back(*std::move(nic));
  }
  if (!nics.nics_.empty()) {
    if (options.log && !reasons.empty()) {
      options.log(absl::LogSeverity::kWarning,
                  "verbs leaves out: " + absl::StrJoin(reasons, "; "));
    }
    return nics;
  }
  if (misfit) return absl::InvalidArgumentError(absl::StrJoin(reasons, "; "));
  if (reasons.empty()) {
    reasons.push_back("libibverbs cannot open " + ports->front().name);
  }
  return absl::UnavailableError("no RDMA device is usable: " +
                                absl::StrJoin(reasons, "; "));
}

Port Nics::port(size_t place) const {
  const Device& port = ports_[place];
  return {std::ranges::find(nics_, port.name, &Nic::name)->get(),
          static_cast<uint8_t>(port.port), place};
}

std::vector<backend::Port> Nics::DescribePorts() const {
  const auto addresses = internal::ListInterfaceAddresses().value_or(
      std::vector<internal::InterfaceAddress>());
  std::vector<backend::Port> described;
  for (Device device : ports_) {
    const Nic& nic = *port(described.size()).nic;
    // An iWARP port's GID is its MAC address, which names no subnet.
    if (nic.limits().iwarp) {
      const auto own =
          internal::ChooseRdmaAddress({device}, options_->interfaces);
      if (own.ok()) {
        device.gids = {GidOf(0, internal::BytesOf(own->address),
                             GidType::kRoceV2,
                             internal::InterfaceWith(own->address))};
      }
    }
    described.push_back(internal::DescribePort(device, *options_, addresses));
    described.back().device = nic.index();
  }
  return described;
}

absl::StatusOr<Port> Nics::PortOf(rdma_cm_id* id) const {
  if (id->verbs == nullptr) {
    return absl::UnavailableError("the address is not on an RDMA device");
  }
  const char* const device = ibv_get_device_name(id->verbs->device);
  Port port;
  for (size_t place = 0; place < ports_.size(); ++place) {
    const Port one = this->port(place);
    if (one.nic->context() == id->verbs && one.number == id->port_num) {
      port = one;
    }
  }
  if (port.nic == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "the route is over ", device, ":", id->port_num,
        ", which the options do not allow, or which was not usable when the "
        "transport was created"));
  }
  if (options_->interfaces.empty()) return port;
  const std::string interface =
      internal::InterfaceWith(backend::SocketAddress(rdma_get_local_addr(id)));
  if (internal::Allows(options_->interfaces, interface)) return port;
  return absl::UnavailableError("the route is over " + interface +
                                ", which is not among the allowed interfaces");
}

int QueryMtu(const std::string& device, int port) {
  int count = 0;
  const Handle<ibv_device*, ibv_free_device_list> list(
      ibv_get_device_list(&count));
  if (list == nullptr) return 0;
  for (ibv_device* candidate : std::span(list.get(), count)) {
    if (device != ibv_get_device_name(candidate)) continue;
    const Handle<ibv_context, ibv_close_device> context(
        ibv_open_device(candidate));
    ibv_port_attr attributes;
    if (context != nullptr &&
        ibv_query_port(context.get(), static_cast<uint8_t>(port),
                       &attributes) == 0) {
      return 128 << attributes.active_mtu;
    }
  }
  return 0;
}

}  // namespace weft::verbs
