#include "weft/verbs/queue_pair.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/options.h"
#include "weft/verbs/completions.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/route.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {

Transition Transition::To(ibv_qp_state state, int mask) {
  Transition transition = {.mask = IBV_QP_STATE | mask};
  transition.attributes.qp_state = state;
  return transition;
}

Transitions DirectTransitions(uint8_t port, uint16_t partition, unsigned access,
                              const ibv_ah_attr& path, uint32_t peer,
                              uint32_t peers_first_packet,
                              uint32_t own_first_packet) {
  Transition init = Transition::To(
      IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  init.attributes.port_num = port;
  init.attributes.pkey_index = partition;
  init.attributes.qp_access_flags = access;

  Transition receive = Transition::To(
      IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                       IBV_QP_MIN_RNR_TIMER);
  receive.attributes.ah_attr = path;
  receive.attributes.path_mtu = IBV_MTU_4096;
  receive.attributes.dest_qp_num = peer;
  receive.attributes.rq_psn = peers_first_packet;

  Transition send = Transition::To(
      IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  send.attributes.sq_psn = own_first_packet;
  return {init, receive, send};
}

absl::StatusOr<std::unique_ptr<QueuePair>> QueuePair::Create(
    Completions& completions, AtomicLease& lease, const Port& port,
    const RdmaOptions& options, Owner& owner) {
  if (port.nic->failed()) return port.CheckUp();
  // An interface's MTU can change, so each link asks again.
  ibv_port_attr attributes;
  if (const int error =
          ibv_query_port(port.nic->context(), port.number, &attributes)) {
    return Cannot("query " + port.name(), error);
  }
  auto page = port.nic->SharePage();
  if (!page.ok()) return page.status();
  auto reservation = completions.Reserve(*port.nic, owner);
  if (!reservation.ok()) return reservation.status();
  QpHandle qp = port.nic->CreateQueuePair((*reservation)->queue());
  if (qp == nullptr) return Cannot("create a queue pair on " + port.name());
  auto atomics = lease.Take(*port.nic, qp.get());
  return std::make_unique<QueuePair>(port, options, owner, attributes,
                                     *std::move(page), std::move(atomics),
                                     *std::move(reservation), std::move(qp));
}

QueuePair::QueuePair(const Port& port, const RdmaOptions& options, Owner& owner,
                     const ibv_port_attr& port_attributes,
                     std::shared_ptr<const Slab> page,
                     std::unique_ptr<AtomicLease::Share> atomics,
                     std::unique_ptr<Completions::Reservation> reservation,
                     QpHandle qp)
    : port_(port),
      options_(options),
      owner_(owner),
      port_attributes_(port_attributes),
      page_(std::move(page)),
      atomics_(std::move(atomics)),
      reservation_(std::move(reservation)),
      qp_(std::move(qp)) {}

QueuePair::~QueuePair() {
  if (atomics_ != nullptr) atomics_->Destroy(std::move(qp_));
}

Terms QueuePair::terms() const {
  return {port_.nic->index(),  port_attributes_.active_mtu,
          limits().read_depth, limits().receive_depth,
          atomics_ != nullptr, {page_->At(0, 0).Piece(0).addr, page_->rkey()}};
}

uint8_t QueuePair::ReadDepth(const Terms& peer) const {
  return std::min(limits().read_depth, peer.read_depth);
}

absl::Status QueuePair::Modify(Transition transition) {
  if (atomics_ == nullptr) {
    transition.attributes.qp_access_flags &= ~IBV_ACCESS_REMOTE_ATOMIC;
  }
  const int error =
      atomics_ != nullptr
          ? atomics_->Modify(transition.attributes, transition.mask)
          : ibv_modify_qp(qp_.get(), &transition.attributes, transition.mask);
  if (error == 0) return absl::OkStatus();
  return Cannot(transition.attributes.qp_state == IBV_QPS_RTR
                    ? "find a path to the peer from " + port_.name()
                    : "configure the queue pair on " + port_.name(),
                error);
}

// The masks stay as they are given: iWARP takes none of these attributes.
absl::Status QueuePair::Start(Transition receive, Transition send,
                              const Terms& peer) {
  ibv_qp_attr& rtr = receive.attributes;
  // On RoCE, the connection manager considers only the dialler's MTU.
  rtr.path_mtu =
      std::min({rtr.path_mtu, port_attributes_.active_mtu, peer.mtu});
  rtr.max_dest_rd_atomic = ReadDepth(peer);
  if (options_.traffic_class) {
    SetTrafficClass(rtr.ah_attr, static_cast<uint8_t>(*options_.traffic_class));
  } else if (port_attributes_.link_layer == IBV_LINK_LAYER_ETHERNET) {
    SetTrafficClass(rtr.ah_attr, kDefaultRoceTrafficClass);
  }
  if (absl::Status status = Modify(receive); !status.ok()) return status;

  ibv_qp_attr& rts = send.attributes;
  rts.max_rd_atomic = ReadDepth(peer);
  rts.timeout = limits().ack_timeout;
  rts.retry_cnt = limits().retry_count;
  rts.rnr_retry = 0;  // Every send has a credit, and so a posted receive.
  return Modify(send);
}

void QueuePair::Halt() {
  if (Modify(Transition::To(IBV_QPS_ERR)).ok()) atomics_.reset();
}

absl::Status QueuePair::Reset() {
  const absl::Status status = Modify(Transition::To(IBV_QPS_RESET));
  reservation_->Renew();
  return status;
}

void QueuePair::Post(ibv_recv_wr* chain) {
  ibv_recv_wr* refused;
  if (const int error = ibv_post_recv(qp_.get(), chain, &refused)) {
    owner_.OnPostFailed(error);
  }
}

void QueuePair::PostProbe(uint64_t id) {
  // No scatter element for no bytes: some devices read a zero length as 2 GiB.
  ibv_send_wr request = {};
  request.wr_id = id;
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_SIGNALED;
  ibv_sge piece = page_->At(0, 0).Piece(1);
  request.sg_list = &piece;
  if (limits().iwarp) {
    // A write is complete when it has left, so only a read will do. It has
    // exactly one element, and its keys go unchecked but must not be 0.
    piece = {.addr = 0, .length = 0, .lkey = 1};
    request.opcode = IBV_WR_RDMA_READ;
    request.num_sge = 1;
    request.wr.rdma.rkey = 1;
  } else if (peer_word_.address != 0) {
    request.num_sge = 1;
    request.wr.rdma = {peer_word_.address + kScratchAt, peer_word_.rkey};
    if (limits().inline_size > 0) request.send_flags |= IBV_SEND_INLINE;
  }
  Post(&request);
}

void QueuePair::PostConfirmation(uint64_t id) {
  // A peer that is too old to have a word has no rails or relaxed keys either.
  peer_word_.address != 0 ? PostRead(id, peer_word_) : PostProbe(id);
}

void QueuePair::PostRead(uint64_t id, const ExposedWord& word) {
  ibv_sge piece = page_->At(1, kScratchAt).Piece(1);
  ibv_send_wr request = {};
  request.wr_id = id;
  request.sg_list = &piece;
  request.num_sge = 1;
  request.opcode = IBV_WR_RDMA_READ;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.rdma = {word.address, word.rkey};
  Post(&request);
}

absl::Status CompletionError(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_REM_ACCESS_ERR:
      return absl::PermissionDeniedError(
          "the peer's device refused a remote access: the key is revoked or "
          "stale, or the peer has died");
    case IBV_WC_RETRY_EXC_ERR:
      return absl::UnavailableError(
          "the peer's device stopped answering: the peer is gone, or the link "
          "is cut");
    case IBV_WC_WR_FLUSH_ERR:
      return absl::UnavailableError(
          "the device broke the connection, as it does when the peer uses a "
          "revoked or stale key");
    default:
      return absl::UnavailableError(std::string("the device reports: ") +
                                    ibv_wc_status_str(status));
  }
}

}  // namespace weft::verbs
