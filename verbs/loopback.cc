#include "weft/verbs/loopback.h"

#include <infiniband/verbs.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/verbs/atomic_lease.h"
#include "weft/verbs/queue_pair.h"
#include "weft/verbs/route.h"
#include "weft/verbs/source.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

// Only a NIC that has failed takes this long.
constexpr std::chrono::seconds kPatience{2};
constexpr int kRounds = 16;

}  // namespace

absl::StatusOr<std::unique_ptr<AtomicLease::Share>> Loopback::Settle() {
  if (parts_ != nullptr && parts_->changes == parts_->nic->changes()) {
    if (auto share = lease_.Take(*parts_->nic)) return share;
  }
  parts_.reset();
  absl::Status failure;
  // No port gets a share if the home moves to one that has just been tried.
  for (int round = 0; round < kRounds && failure.ok(); ++round) {
    for (size_t place = 0; place < nics_.ports().size(); ++place) {
      const Port port = nics_.port(place);
      std::unique_ptr<AtomicLease::Share> share = lease_.Take(*port.nic);
      if (share == nullptr) continue;
      auto parts = Open(port);
      if (parts.ok()) {
        parts_ = *std::move(parts);
        return share;
      }
      failure.Update(parts.status());
    }
  }
  return failure.ok() ? absl::UnavailableError("no device can serve an atomic")
                      : failure;
}

absl::StatusOr<std::unique_ptr<Loopback::Parts>> Loopback::Open(
    const Port& port) const {
  const Nic& nic = *port.nic;
  auto parts = std::make_unique<Parts>();
  parts->nic = &nic;
  parts->changes = nic.changes();
  const absl::StatusOr<Source> source = SourceOn(nics_, port.place);
  if (!source.ok()) return source.status();
  ibv_port_attr attributes;
  if (const int error =
          ibv_query_port(nic.context(), port.number, &attributes)) {
    return Cannot("query " + port.name(), error);
  }
  const PortAddress self = AddressOf(source->gid, attributes);
  const auto path = PathBetween(self, port.number,
                                static_cast<uint8_t>(source->gid.index), self);
  if (!path.ok()) return path.status();
  const auto partition = port.FindPartition(nics_.options().rdma);
  if (!partition.ok()) return partition.status();

  parts->result_region.reset(ibv_reg_mr_iova2(
      nic.pd(), &parts->result, sizeof(parts->result),
      reinterpret_cast<uintptr_t>(&parts->result), IBV_ACCESS_LOCAL_WRITE));
  if (parts->result_region == nullptr) return Cannot("register a word");
  parts->completions.reset(
      ibv_create_cq(nic.context(), 1, nullptr, nullptr, 0));
  if (parts->completions == nullptr) return Cannot("create a completion queue");
  parts->queue_pair = nic.CreateQueuePair(parts->completions.get());
  if (parts->queue_pair == nullptr) return Cannot("create a queue pair");

  auto steps =
      DirectTransitions(port.number, *partition, IBV_ACCESS_REMOTE_ATOMIC,
                        *path, parts->queue_pair->qp_num, 0, 0);
  steps.receive.attributes.path_mtu = IBV_MTU_256;
  steps.receive.attributes.max_dest_rd_atomic = 1;
  steps.send.attributes.max_rd_atomic = 1;
  steps.send.attributes.timeout = nic.limits().ack_timeout;
  steps.send.attributes.retry_cnt = nic.limits().retry_count;
  for (Transition* step : {&steps.init, &steps.receive, &steps.send}) {
    if (const int error = ibv_modify_qp(parts->queue_pair.get(),
                                        &step->attributes, step->mask)) {
      return Cannot("connect a queue pair to itself", error);
    }
  }
  return parts;
}

absl::StatusOr<uint64_t> Loopback::Apply(uint64_t address, KeyOn key_on,
                                         uint64_t operand,
                                         std::optional<uint64_t> expected) {
  const internal::MutexLock lock(mutex_);
  const auto share = Settle();
  if (!share.ok()) return share.status();
  const absl::StatusOr<uint32_t> rkey = key_on(*parts_->nic);
  if (!rkey.ok()) return rkey.status();
  // A failure leaves the queue pair of no more use.
  std::unique_ptr<Parts> parts = std::move(parts_);
  ibv_sge result = {reinterpret_cast<uintptr_t>(&parts->result),
                    sizeof(parts->result), parts->result_region->lkey};
  ibv_send_wr work = {};
  work.sg_list = &result;
  work.num_sge = 1;
  work.opcode =
      expected ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD;
  work.send_flags = IBV_SEND_SIGNALED;
  work.wr.atomic = {address, expected.value_or(operand), operand, *rkey};
  ibv_send_wr* refused;
  if (const int error =
          ibv_post_send(parts->queue_pair.get(), &work, &refused)) {
    return Cannot("post an atomic", error);
  }
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  ibv_wc completion;
  int found;
  while ((found = ibv_poll_cq(parts->completions.get(), 1, &completion)) == 0 &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::yield();
  }
  if (found != 1 || completion.status != IBV_WC_SUCCESS) {
    return absl::UnavailableError(parts->nic->name() + " failed an atomic");
  }
  parts_ = std::move(parts);
  return parts_->result;
}

}  // namespace weft::verbs
