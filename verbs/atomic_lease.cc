#include "weft/verbs/atomic_lease.h"

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstddef>
#include <memory>

#include "weft/transport/internal/base/mutex.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

AtomicLease::Share::~Share() {
  const internal::MutexLock lock(lease_.mutex_);
  Unlink();
}

int AtomicLease::Share::Modify(ibv_qp_attr& attributes, int mask) {
  const internal::MutexLock lock(mutex_);
  if (revoked_ && attributes.qp_state != IBV_QPS_RESET) return ENETDOWN;
  return ibv_modify_qp(qp_, &attributes, mask);
}

void AtomicLease::Share::Destroy(QpHandle qp) {
  const internal::MutexLock lock(mutex_);
  qp.reset();
  qp_ = nullptr;
  revoked_ = true;
}

bool AtomicLease::Share::Revoke(const Nic& nic) {
  const internal::MutexLock lock(mutex_);
  if (qp_ == nullptr) return revoked_;
  ibv_qp_attr attributes = {};
  attributes.qp_state = IBV_QPS_ERR;
  // Linux has no way from RESET to that state.
  revoked_ = qp_->state == IBV_QPS_RESET ||
             ibv_modify_qp(qp_, &attributes, IBV_QP_STATE) == 0 || nic.failed();
  return revoked_;
}

AtomicLease::AtomicLease(const Nics& nics) : nics_(nics) {
  if (nics.options().verbs.cpu_atomics) return;
  for (const auto& nic : nics.all()) {
    if (nic->limits().atomics != IBV_ATOMIC_NONE) on_nics_ = true;
    if (nic->limits().atomics == IBV_ATOMIC_HCA) global_ = false;
  }
}

std::unique_ptr<AtomicLease::Share> AtomicLease::Take(const Nic& nic,
                                                      ibv_qp* qp) {
  if (!on_nics_ || nic.limits().atomics == IBV_ATOMIC_NONE) return nullptr;
  const internal::MutexLock lock(mutex_);
  if (!global_ && !shares_.empty() && home_ != &nic &&
      (HasPortUp(*home_) || !HasPortUp(nic) || !RevokeAll())) {
    return nullptr;
  }
  home_ = &nic;
  auto share = std::make_unique<Share>(*this, qp);
  shares_.PushBack(share.get());
  return share;
}

bool AtomicLease::HasPortUp(const Nic& nic) const {
  for (size_t place = 0; place < nics_.ports().size(); ++place) {
    const Port port = nics_.port(place);
    if (port.nic == &nic && port.CheckUp().ok()) return true;
  }
  return false;
}

bool AtomicLease::RevokeAll() {
  while (!shares_.empty() && shares_.front()->Revoke(*home_)) {
    shares_.PopFront();
  }
  return shares_.empty();
}

}  // namespace weft::verbs
