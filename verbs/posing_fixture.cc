#include "weft/verbs/posing_fixture.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <pthread.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "gtest/gtest.h"

namespace weft::verbs {

Pose pose;
Seen seen;

namespace {

struct Original {
  ibv_context_ops ops;
  ibv_transport_type transport;
};
std::map<ibv_context*, Original> originals;
ibv_qp_ex original_calls;
std::mutex registering;
bool posing = false;

template <class Function>
Function* Next(const char* name, const char* version) {
  return reinterpret_cast<Function*>(dlvsym(RTLD_NEXT, name, version));
}

bool IsDead(const ibv_context& context) {
  if (pose.dead != context.device->name) return false;
  errno = EIO;
  return true;
}

int PostSend(ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** refused) {
  for (const ibv_send_wr* work = chain; work != nullptr; work = work->next) {
    const bool atomic = work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
                        work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
    Seen::Request request = {
        work->opcode, (work->send_flags & IBV_SEND_SIGNALED) != 0,
        atomic ? work->wr.atomic.rkey : work->wr.rdma.rkey};
    for (const ibv_sge& piece : std::span(work->sg_list, work->num_sge)) {
      if ((work->send_flags & IBV_SEND_INLINE) == 0) request.lkey = piece.lkey;
      request.length += piece.length;
    }
    seen.requests.push_back(request);
  }
  const auto post = originals.at(qp->context).ops.post_send;
  if (!pose.takes_only_first_request || chain->next == nullptr) {
    return post(qp, chain, refused);
  }
  ibv_send_wr first = *chain;
  first.next = nullptr;
  EXPECT_EQ(post(qp, &first, refused), 0);
  *refused = chain->next;
  return ENOMEM;
}

int PostReceive(ibv_qp* qp, ibv_recv_wr* chain, ibv_recv_wr** refused) {
  for (const ibv_recv_wr* work = chain; work != nullptr; work = work->next) {
    seen.receive_keys.push_back(work->sg_list->lkey);
  }
  return originals.at(qp->context).ops.post_recv(qp, chain, refused);
}

template <ibv_wr_opcode kOpcode, auto kCall>
void Begin(ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
  seen.requests.push_back(
      {kOpcode, (qp->wr_flags & IBV_SEND_SIGNALED) != 0, rkey});
  (original_calls.*kCall)(qp, rkey, address);
}

void WatchWrCalls(ibv_qp_ex& qp) {
  original_calls = qp;
  qp.wr_rdma_write = Begin<IBV_WR_RDMA_WRITE, &ibv_qp_ex::wr_rdma_write>;
  qp.wr_rdma_read = Begin<IBV_WR_RDMA_READ, &ibv_qp_ex::wr_rdma_read>;
  qp.wr_set_sge = [](ibv_qp_ex* qp, uint32_t lkey, uint64_t address,
                     uint32_t length) {
    seen.requests.back().lkey = lkey;
    seen.requests.back().length = length;
    original_calls.wr_set_sge(qp, lkey, address, length);
  };
  qp.wr_set_inline_data = [](ibv_qp_ex* qp, void* data, size_t length) {
    seen.requests.back().length = length;
    original_calls.wr_set_inline_data(qp, data, length);
  };
}

void Disguise(ibv_context* context, ibv_device_attr& attributes) {
  if (pose.vendor != 0) attributes.vendor_id = pose.vendor;
  if (pose.bare) {
    attributes.atomic_cap = IBV_ATOMIC_NONE;
    attributes.max_mw = 0;
  }
  if (const auto found = pose.atomics.find(context->device->name);
      found != pose.atomics.end()) {
    attributes.atomic_cap = found->second;
  }
  originals.try_emplace(
      context, Original{context->ops, context->device->transport_type});
  context->ops.post_send = PostSend;
  context->ops.post_recv = PostReceive;
  if (pose.iwarp) context->device->transport_type = IBV_TRANSPORT_IWARP;
}

}  // namespace

std::vector<ibv_wr_opcode> Seen::Signalled() const {
  std::vector<ibv_wr_opcode> opcodes;
  for (const Request& request : requests) {
    if (request.signalled && request.opcode != IBV_WR_SEND) {
      opcodes.push_back(request.opcode);
    }
  }
  return opcodes;
}

PosingTest::PosingTest() {
  seen = {};
  posing = true;
}

PosingTest::~PosingTest() {
  pairs_.clear();
  for (const auto& [context, original] : originals) {
    context->ops = original.ops;
    context->device->transport_type = original.transport;
  }
  originals.clear();
  pose = {};
  posing = false;
}

// These take libibverbs' place.

extern "C" int ibv_query_device(ibv_context* context,
                                ibv_device_attr* device_attr) {
  const int error = Next<decltype(::ibv_query_device)>(
      "ibv_query_device", "IBVERBS_1.1")(context, device_attr);
  if (error == 0 && posing) Disguise(context, *device_attr);
  return error;
}

extern "C" ibv_context* ibv_open_device(ibv_device* device) {
  ++seen.opened;
  return Next<decltype(::ibv_open_device)>("ibv_open_device",
                                           "IBVERBS_1.1")(device);
}

extern "C" ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  ++seen.wr_lookups;
  ibv_qp_ex* const extended =
      Next<decltype(::ibv_qp_to_qp_ex)>("ibv_qp_to_qp_ex", "IBVERBS_1.6")(qp);
  if (posing) WatchWrCalls(*extended);
  return extended;
}

extern "C" int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  seen.transitions[attr->qp_state] = *attr;
  return Next<decltype(::ibv_modify_qp)>("ibv_modify_qp", "IBVERBS_1.1")(
      qp, attr, attr_mask);
}

extern "C" ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  if (IsDead(*context)) return nullptr;
  return Next<decltype(::ibv_create_comp_channel)>("ibv_create_comp_channel",
                                                   "IBVERBS_1.0")(context);
}

extern "C" ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length,
                                    uint64_t iova, unsigned access) {
  if (IsDead(*pd->context)) return nullptr;
  ibv_mr* const mr = Next<decltype(::ibv_reg_mr_iova2)>(
      "ibv_reg_mr_iova2", "IBVERBS_1.8")(pd, addr, length, iova, access);
  if (mr == nullptr) return nullptr;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  const std::lock_guard lock(registering);
  seen.registered.push_back({pd->context->device->name, length, access,
                             mr->lkey, sigismember(&blocked, SIGINT) == 1});
  return mr;
}

}  // namespace weft::verbs
