#include "weft/verbs/loopback.h"

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/device.h"
#include "weft/verbs/queue_pair.h"
#include "weft/verbs/route.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

// Only a NIC that has failed takes this long.
constexpr std::chrono::seconds kPatience{2};

}  // namespace

absl::StatusOr<std::unique_ptr<Loopback::Parts>> Loopback::Open() const {
  std::vector<Device> ports = nics_.ports();
  std::erase_if(ports,
                [&](const Device& port) { return port.name != nic().name(); });
  const auto choice = ChooseGid(ports, nics_.options().interfaces, {}, "");
  if (!choice.ok()) return choice.status();
  const auto port = static_cast<uint8_t>(choice->port->port);
  ibv_port_attr attributes;
  if (const int error = ibv_query_port(nic().context(), port, &attributes)) {
    return Cannot("query the port", error);
  }
  const PortAddress self = AddressOf(*choice->gid, attributes);
  const auto path =
      PathBetween(self, port, static_cast<uint8_t>(choice->gid->index), self);
  if (!path.ok()) return path.status();

  auto parts = std::make_unique<Parts>();
  parts->result_region.reset(ibv_reg_mr_iova2(
      nic().pd(), &parts->result, sizeof(parts->result),
      reinterpret_cast<uintptr_t>(&parts->result), IBV_ACCESS_LOCAL_WRITE));
  if (parts->result_region == nullptr) return Cannot("register a word");
  parts->completions.reset(
      ibv_create_cq(nic().context(), 1, nullptr, nullptr, 0));
  if (parts->completions == nullptr) return Cannot("create a completion queue");
  parts->queue_pair = nic().CreateQueuePair(parts->completions.get());
  if (parts->queue_pair == nullptr) return Cannot("create a queue pair");

  auto steps = DirectTransitions(port, IBV_ACCESS_REMOTE_ATOMIC, *path,
                                 parts->queue_pair->qp_num, 0, 0);
  steps.receive.attributes.path_mtu = IBV_MTU_256;
  steps.receive.attributes.max_dest_rd_atomic = 1;
  steps.send.attributes.max_rd_atomic = 1;
  steps.send.attributes.timeout = nic().limits().ack_timeout;
  steps.send.attributes.retry_cnt = nic().limits().retry_count;
  for (Transition* step : {&steps.init, &steps.receive, &steps.send}) {
    if (const int error = ibv_modify_qp(parts->queue_pair.get(),
                                        &step->attributes, step->mask)) {
      return Cannot("connect a queue pair to itself", error);
    }
  }
  return parts;
}

absl::StatusOr<uint64_t> Loopback::Apply(uint64_t address, uint32_t rkey,
                                         uint64_t operand,
                                         std::optional<uint64_t> expected) {
  const internal::MutexLock lock(mutex_);
  if (parts_ == nullptr) {
    auto parts = Open();
    if (!parts.ok()) return parts.status();
    parts_ = *std::move(parts);
  }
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
  work.wr.atomic = {address, expected.value_or(operand), operand, rkey};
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
    return absl::UnavailableError(nic().name() + " failed an atomic");
  }
  parts_ = std::move(parts);
  return parts_->result;
}

}  // namespace weft::verbs
