#include "weft/verbs/reactor.h"

#include <rdma/rdma_cma.h>
#include <sys/epoll.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/host/limits.h"
#include "weft/transport/internal/host/retries.h"
#include "weft/verbs/buffers.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

absl::Status Reactor::Start() {
  epoll_ = internal::Descriptor(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll_) return Cannot("create an epoll descriptor");
  cm_channel_ = OwnChannel<CmChannel>(rdma_create_event_channel());
  if (cm_channel_ == nullptr || !SetNonBlocking(cm_channel_->fd)) {
    return Cannot("open the RDMA connection manager");
  }
  const size_t count = nics_.all().size();
  send_budget_ = receive_budget_ =
      PoolBudget(PoolCapacity(internal::LockedMemoryLimit(), count), count);

  absl::Status status = Watch(cm_channel_->fd, Source::kCm, 0);
  for (const std::unique_ptr<Nic>& nic : nics_.all()) {
    pools_.push_back({{nic->pd(), send_budget_}, {nic->pd(), receive_budget_}});
    const absl::StatusOr<int> channel = completions_.AddNic(*nic);
    if (!channel.ok()) {
      if (absl::IsResourceExhausted(channel.status())) return channel.status();
      nic->set_failed();  // Nothing else makes a device refuse.
      continue;
    }
    status.Update(Watch(*channel, Source::kCompletions, nic->index()));
    status.Update(
        Watch(nic->context()->async_fd, Source::kDevice, nic->index()));
  }
  return status;
}

void Reactor::WatchPorts(absl::AnyInvocable<void()> on_change) {
  on_change_ = std::move(on_change);
  deaf_ = !watch_.Start();
  const auto watch = [&](int fd, Source source, uint8_t nic) {
    if (fd >= 0 && !Watch(fd, source, nic).ok()) deaf_ = true;
  };
  watch(watch_.bell_fd(), Source::kBell, 0);
  watch(watch_.removals_fd(), Source::kRemovals, 0);
  for (const std::unique_ptr<Nic>& nic : nics_.all()) {
    watch(watch_.events_fd(*nic), Source::kPorts, nic->index());
  }
}

absl::Status Reactor::Watch(int fd, Source source, uint8_t nic) {
  epoll_event event = {};
  event.events = source == Source::kBell ? EPOLLIN | EPOLLET : EPOLLIN;
  event.data.u64 = static_cast<uint64_t>(fd) << 16 |
                   static_cast<uint64_t>(source) << 8 | nic;
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return Cannot("watch a descriptor");
  }
  return absl::OkStatus();
}

int Reactor::Progress(bool clock_moved) {
  int events = completions_.Poll();
  // If completions ended the sleep, the descriptors can wait for the answer.
  if (clock_moved || (expecting_ && events == 0)) {
    expecting_ = false;
    events += ReadDescriptors();
  }
  return due_.empty() ? events : events + ServeDue();
}

bool Reactor::Arm() {
  int events = ReadDescriptors();
  expecting_ = true;
  if (!completions_.Arm()) {
    ReadChanges();
    ServeDue();
    return false;
  }
  events += completions_.Poll();
  return events + ServeDue() == 0;
}

void Reactor::Tick() {
  for (const std::unique_ptr<Nic>& nic : nics_.all()) nic->CheckPresent();
  if (ReadChanges() == 0 && deaf_) on_change_();
  for (Client* client = clients_.front(); client != nullptr;
       client = clients_.next(client)) {
    client->Tick();
  }
  ServeDue();
  retired_.erase(retired_.begin(), retired_.upper_bound(internal::Now()));
  for (BufferPools& pools : pools_) {
    pools.sends.Trim();
    pools.receives.Trim();
  }
}

// Soft-RoCE (Linux 6.12) destroys a queue pair only once its packets have gone,
// and those for a port without a carrier wait 3 s for ARP. A reset stops it as
// surely, and waits only for the packet that is being handled.
void Reactor::Retire(std::unique_ptr<QueuePair> queue_pair) {
  const DeviceLimits& limits = queue_pair->limits();
  if (limits.software && !limits.iwarp && !queue_pair->port().CheckUp().ok() &&
      queue_pair->Reset().ok()) {
    retired_.emplace(internal::After(internal::kSoftRoceAfterlife),
                     std::move(queue_pair));
  }
}

int Reactor::ServeDue() {
  int count = 0;
  for (; Client* client = due_.PopFront(); ++count) client->Serve();
  return count;
}

int Reactor::ReadDescriptors() {
  std::array<epoll_event, 16> ready;
  const int count =
      epoll_wait(epoll_.get(), ready.data(), static_cast<int>(ready.size()), 0);
  if (count <= 0) return 0;
  int events = 0;
  for (const epoll_event& event : std::span(ready).first(count)) {
    const uint64_t word = event.data.u64;
    const auto source = static_cast<Source>(word >> 8);
    Nic& nic = *nics_.all()[word & 0xff];
    switch (source) {
      case Source::kCm:
        events += ReadCmEvents();
        continue;
      case Source::kRemovals:
        watch_.ReadRemovals();
        continue;
      case Source::kBell:
        continue;
      case Source::kCompletions:
        completions_.OnReadable(nic);
        break;
      case Source::kDevice:
        nic.ReadEvents(nic.context(), nics_.options().log);
        break;
      case Source::kPorts:
        watch_.ReadEvents(nic);
        break;
    }
    if ((event.events & (EPOLLERR | EPOLLHUP)) != 0) {
      // The device has been removed, and the descriptor stays ready for ever.
      epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, static_cast<int>(word >> 16),
                nullptr);
      nic.set_failed();
    }
  }
  return events + ReadChanges();
}

int Reactor::ReadChanges() {
  uint64_t changes = 0;
  for (const std::unique_ptr<Nic>& nic : nics_.all()) changes += nic->changes();
  if (std::exchange(changes_, changes) == changes) return 0;
  for (Client* client = clients_.front(); client != nullptr;
       client = clients_.next(client)) {
    client->CheckDevice();
  }
  if (on_change_) on_change_();
  return 1;
}

int Reactor::ReadCmEvents() {
  int count = 0;
  rdma_cm_event* raw;
  for (; count < 32 && rdma_get_cm_event(cm_channel_.get(), &raw) == 0;
       ++count) {
    CmEvent event = {raw->event, raw->status, raw->id, {}};
    if (const void* data = raw->param.conn.private_data) {
      event.private_data.assign(static_cast<const char*>(data),
                                raw->param.conn.private_data_len);
    }
    rdma_ack_cm_event(raw);
    // A new call has its listener's context.
    static_cast<CmHandler*>(event.id->context)->OnCmEvent(event);
  }
  // One step of connecting leads straight to the next.
  if (count > 0) expecting_ = true;
  return count;
}

absl::StatusOr<CmId> Reactor::CreateId(CmHandler& handler) {
  rdma_cm_id* id;
  // UCX listens in RDMA_PS_TCP, and aborts when a caller's private data is not
  // its own. In another port space, a mistaken address finds nobody.
  if (rdma_create_id(cm_channel_.get(), &id, &handler, RDMA_PS_IB) != 0) {
    return Cannot("create a connection id");
  }
  return CmId(id);
}

absl::Status Reactor::Adopt(rdma_cm_id* id, CmHandler& handler) {
  id->context = &handler;
  if (rdma_migrate_id(id, cm_channel_.get()) != 0) {
    return Cannot("move the call to this worker");
  }
  return absl::OkStatus();
}

}  // namespace weft::verbs
