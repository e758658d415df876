// The raw verbs baseline: one reliable-connected queue pair, polled, with
// inline data, selective signalling and chained batches. Its "stream" is sends
// into receives that already point at their final places, so it copies nothing
// and needs no credits.

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "weft/tools/bench/address.h"
#include "weft/tools/bench/pages.h"
#include "weft/tools/bench/peer.h"

namespace weft::bench {
namespace {

constexpr uint32_t kSendDepth = 256;
constexpr uint32_t kReceiveDepth = 512;
constexpr uint32_t kInline = 64;
constexpr size_t kChain = 32;
constexpr size_t kSignalEvery = kSendDepth / 4;
constexpr size_t kAnswerSize = 8;

struct Destroy {
  void operator()(rdma_cm_id* id) const { rdma_destroy_ep(id); }
  void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
};

class VerbsDriver final : public Driver {
 public:
  explicit VerbsDriver(const Setup& setup)
      : setup_(setup), pages_(setup.memory + kAnswerSize) {
    setup.initiator() ? Connect() : Accept();
    region_.reset(ibv_reg_mr(id_->pd, pages_.data(), pages_.bytes().size(),
                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                 IBV_ACCESS_REMOTE_WRITE));
    Require(region_ != nullptr, "ibv_reg_mr");
    base_ = reinterpret_cast<uintptr_t>(pages_.data());
    setup.partner.Send(std::to_string(base_));
    setup.partner.Send(std::to_string(region_->rkey));
    remote_ = std::stoull(setup.partner.Receive());
    remote_key_ = std::stoul(setup.partner.Receive());
    Report("link", ibv_get_device_name(id_->verbs->device));
  }

  std::span<std::byte> memory() override {
    return pages_.bytes().first(setup_.memory);
  }

  void Prepare(const Round& round) override {
    const Work& work = round.work;
    pause_us_ = round.pause_us;
    idle_polls_ = 0;
    ibv_wr_opcode opcode = IBV_WR_SEND;
    if (work.one_sided()) {
      opcode = work.pulls() ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
    }
    const bool answers = !setup_.initiator() && !work.echoed();
    const uint32_t size = answers ? kAnswerSize : work.size();
    flags_ = size <= kInline && !work.pulls() ? IBV_SEND_INLINE : 0;
    for (size_t i = 0; i < kChain; ++i) {
      elements_[i] = {.addr = 0, .length = size, .lkey = region_->lkey};
      requests_[i] = {};
      requests_[i].sg_list = &elements_[i];
      requests_[i].num_sge = 1;
      requests_[i].opcode = opcode;
      requests_[i].send_flags = flags_;
      if (i > 0) requests_[i - 1].next = &requests_[i];
      requests_[i].wr.rdma.rkey = remote_key_;
    }

    // Exactly the round's receives are posted, so that none is left for the
    // next.
    const size_t each = setup_.initiator() ? 1 : work.places().size();
    receives_due_ = work.one_sided() ? 0 : each * round.iterations;
    receives_posted_ = received_ = 0;
    PostReceives(work);
  }

  void Finish() override {
    if (pause_us_ != 0) Report("idle_polls", std::to_string(idle_polls_));
  }

  void Run(const Work& work, size_t iterations) override {
    const std::span<const Place> places = work.places();
    if (extended_ != nullptr && work.one_sided()) {
      if (work.pulls())
        return RunExtended<IBV_WR_RDMA_READ, 0>(work, iterations);
      if (flags_ == 0)
        return RunExtended<IBV_WR_RDMA_WRITE, 0>(work, iterations);
      RunExtended<IBV_WR_RDMA_WRITE, IBV_SEND_INLINE>(work, iterations);
    } else if (work.scattered()) {
      while (iterations-- > 0) {
        PostChains(places);
        Drain();
      }
    } else if (work.one_sided()) {
      while (iterations-- > 0) {
        PostEach(places, /*signal_last=*/true);
        Drain();
      }
    } else {
      while (iterations-- > 0) {
        PostEach(places, /*signal_last=*/false);
        PostReceives(work);
        AwaitReceives(1);
      }
    }
  }

  void Serve(const Work& work, size_t iterations) override {
    if (work.one_sided()) return;
    const Place answer = {work.echoed() ? 0 : setup_.memory, 0};
    while (iterations-- > 0) {
      AwaitReceives(work.places().size());
      PostEach({&answer, 1}, /*signal_last=*/false);
      PostReceives(work);
    }
  }

 private:
  // Each instruction in these loops is one that Weft is not charged for, so
  // room and signals are seen to once for a run of requests.
  void PostEach(std::span<const Place> places, bool signal_last) {
    ibv_send_wr& request = requests_[0];
    request.next = nullptr;
    while (!places.empty()) {
      const size_t count = std::min(places.size(), kSignalEvery);
      MakeRoom(count);
      request.send_flags = flags_;
      for (const Place& place : places.first(count - 1)) {
        Aim(0, place);
        Post();
      }
      Aim(0, places[count - 1]);
      places = places.subspan(count);
      EndRun(request, count, signal_last && places.empty());
      Post();
    }
  }

  void PostChains(std::span<const Place> places) {
    while (!places.empty()) {
      const size_t count = std::min(places.size(), kChain);
      MakeRoom(count);
      for (size_t i = 0; i < count; ++i) Aim(i, places[i]);
      places = places.subspan(count);
      ibv_send_wr& last = requests_[count - 1];
      ibv_send_wr* const next = std::exchange(last.next, nullptr);
      EndRun(last, count, places.empty());
      Post();
      last.next = next;
      last.send_flags = flags_;
    }
  }

  // The same two by the ibv_wr_ calls, which take fewer instructions.
  template <ibv_wr_opcode kOpcode, unsigned kFlags>
  void RunExtended(const Work& work, size_t iterations) {
    ibv_qp_ex* const qp = extended_;
    const size_t size = work.size();
    const bool chained = work.scattered();
    const auto build = [=, this](const Place& place) {
      kOpcode == IBV_WR_RDMA_READ
          ? ibv_wr_rdma_read(qp, remote_key_, remote_ + place.remote)
          : ibv_wr_rdma_write(qp, remote_key_, remote_ + place.remote);
      kFlags == IBV_SEND_INLINE
          ? ibv_wr_set_inline_data(qp, pages_.data() + place.local, size)
          : ibv_wr_set_sge(qp, region_->lkey, base_ + place.local, size);
    };
    while (iterations-- > 0) {
      for (std::span<const Place> places = work.places(); !places.empty();) {
        const size_t count =
            std::min(places.size(), chained ? kChain : kSignalEvery);
        MakeRoom(count);
        qp->wr_flags = kFlags;
        ibv_wr_start(qp);
        if (chained) {
          for (const Place& place : places.first(count - 1)) build(place);
        } else {
          for (const Place& place : places.first(count - 1)) {
            build(place);
            Check(ibv_wr_complete(qp), "ibv_wr_complete");
            ibv_wr_start(qp);
          }
        }
        if (Signals(count, count == places.size())) {
          qp->wr_flags |= IBV_SEND_SIGNALED;
          qp->wr_id = signalled_;
        }
        build(places[count - 1]);
        Check(ibv_wr_complete(qp), "ibv_wr_complete");
        places = places.subspan(count);
      }
      Drain();
    }
  }

  void Aim(size_t index, const Place& place) {
    elements_[index].addr = base_ + place.local;
    requests_[index].wr.rdma.remote_addr = remote_ + place.remote;
  }

  // A completion stands for all the work before it.
  bool Signals(size_t count, bool signal) {
    posted_ += count;
    if (!signal && posted_ - signalled_ < kSignalEvery) return false;
    signalled_ = posted_;
    return true;
  }

  void EndRun(ibv_send_wr& last, size_t count, bool signal) {
    if (!Signals(count, signal)) return;
    last.send_flags |= IBV_SEND_SIGNALED;
    last.wr_id = signalled_;
  }

  [[gnu::always_inline]] void Post() {
    ibv_send_wr* refused;
    Check(ibv_post_send(id_->qp, requests_.data(), &refused), "ibv_post_send");
  }

  void MakeRoom(size_t count) {
    while (posted_ + count - completed_ > kSendDepth) ReapSends();
  }

  void Drain() {
    while (completed_ != posted_) ReapSends();
  }

  void PostReceives(const Work& work) {
    for (;
         receives_posted_ < std::min(receives_due_, received_ + kReceiveDepth);
         ++receives_posted_) {
      ibv_sge element = {.addr = base_,
                         .length = static_cast<uint32_t>(work.size()),
                         .lkey = region_->lkey};
      if (!setup_.initiator()) {
        element.addr +=
            work.places()[receives_posted_ % work.places().size()].remote;
      } else if (work.echoed()) {
        element.addr += work.echo_offset();
      } else {
        element.addr += setup_.memory;
        element.length = kAnswerSize;
      }
      ibv_recv_wr request = {};
      request.sg_list = &element;
      request.num_sge = 1;
      ibv_recv_wr* refused;
      Check(ibv_post_recv(id_->qp, &request, &refused), "ibv_post_recv");
    }
  }

  void ReapSends() {
    completed_ = completions_[Poll(id_->send_cq, kChain) - 1].wr_id;
  }

  void AwaitReceives(size_t count) {
    for (const size_t goal = received_ + count; received_ < goal;) {
      received_ += Poll(id_->recv_cq, std::min(goal - received_, kChain));
    }
  }

  // Waits for at least one completion.
  int Poll(ibv_cq* queue, int most) {
    for (;; ++idle_polls_) {
      if (pause_us_ != 0) WeftBenchPause(pause_us_);
      const int count = ibv_poll_cq(queue, most, completions_.data());
      Require(count >= 0, "ibv_poll_cq");
      for (int i = 0; i < count; ++i) {
        if (completions_[i].status != IBV_WC_SUCCESS) [[unlikely]] {
          Fail(ibv_wc_status_str(completions_[i].status));
        }
      }
      if (count > 0) return count;
    }
  }

  static void Check(int error, const char* call) {
    if (error == 0) [[likely]]
      return;
    errno = error;
    FailErrno(call);
  }

  // An id with no event channel makes rdma_cm's calls synchronous.
  static std::unique_ptr<rdma_cm_id, Destroy> CreateId() {
    rdma_cm_id* id;
    Require(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) == 0,
            "rdma_create_id");
    return std::unique_ptr<rdma_cm_id, Destroy>(id);
  }

  void CreateQueuePair() {
    ibv_qp_init_attr attributes = {};
    attributes.qp_type = IBV_QPT_RC;
    attributes.cap = {.max_send_wr = kSendDepth,
                      .max_recv_wr = kReceiveDepth,
                      .max_send_sge = 1,
                      .max_recv_sge = 1,
                      .max_inline_data = kInline};
    ibv_qp_init_attr_ex extended = {};
    extended.qp_type = attributes.qp_type;
    extended.cap = attributes.cap;
    extended.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    extended.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
                              IBV_QP_EX_WITH_RDMA_READ;
    Require(rdma_create_qp_ex(id_.get(), &extended) == 0 ||
                rdma_create_qp(id_.get(), nullptr, &attributes) == 0,
            "rdma_create_qp");
    extended_ = ibv_qp_to_qp_ex(id_->qp);
  }

  // With no parameters, rdma_cm asks for all the reads in flight that the
  // device allows.
  void Connect() {
    constexpr int kTimeoutMs = 10'000;
    Address address = Address::Parse(setup_.address, setup_.partner.Receive());
    id_ = CreateId();
    Require(
        rdma_resolve_addr(id_.get(), nullptr, address.get(), kTimeoutMs) == 0,
        "rdma_resolve_addr");
    Require(rdma_resolve_route(id_.get(), kTimeoutMs) == 0,
            "rdma_resolve_route");
    CreateQueuePair();
    Require(rdma_connect(id_.get(), nullptr) == 0, "rdma_connect");
  }

  void Accept() {
    Address address = Address::Parse(setup_.address, "0");
    listener_ = CreateId();
    Require(rdma_bind_addr(listener_.get(), address.get()) == 0,
            "rdma_bind_addr");
    Require(rdma_listen(listener_.get(), 1) == 0, "rdma_listen");
    setup_.partner.Send(
        std::to_string(ntohs(rdma_get_src_port(listener_.get()))));
    rdma_cm_id* id;
    Require(rdma_get_request(listener_.get(), &id) == 0, "rdma_get_request");
    id_.reset(id);
    CreateQueuePair();
    Require(rdma_accept(id, nullptr) == 0, "rdma_accept");
  }

  const Setup& setup_;
  Pages pages_;  // The memory, and then the answer to a burst.
  std::unique_ptr<rdma_cm_id, Destroy> listener_;
  std::unique_ptr<rdma_cm_id, Destroy> id_;
  std::unique_ptr<ibv_mr, Destroy> region_;
  ibv_qp_ex* extended_ = nullptr;  // Null where the provider has no ibv_wr_.
  uint64_t base_ = 0;
  uint64_t remote_ = 0;
  uint32_t remote_key_ = 0;

  unsigned flags_ = 0;
  std::array<ibv_sge, kChain> elements_;
  std::array<ibv_send_wr, kChain> requests_;
  std::array<ibv_wc, kChain> completions_;
  uint64_t posted_ = 0;
  uint64_t signalled_ = 0;
  uint64_t completed_ = 0;
  size_t receives_due_ = 0;
  size_t receives_posted_ = 0;
  size_t received_ = 0;
  unsigned pause_us_ = 0;
  size_t idle_polls_ = 0;
};

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  return weft::bench::RunPeer<weft::bench::VerbsDriver>(argc, argv);
}
