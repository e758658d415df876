#include "weft/verbs/atomic_lease.h"

#include <infiniband/verbs.h>

#include "weft/transport/internal/base/mutex.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

AtomicLease::AtomicLease(const Nics& nics) {
  if (nics.options().verbs.cpu_atomics) return;
  for (const auto& nic : nics.all()) {
    if (nic->limits().atomics != IBV_ATOMIC_NONE) on_nics_ = true;
    if (nic->limits().atomics == IBV_ATOMIC_HCA) global_ = false;
  }
}

AtomicLease::Share AtomicLease::Take(const Nic& nic) {
  if (!on_nics_ || nic.limits().atomics == IBV_ATOMIC_NONE) return nullptr;
  const internal::MutexLock lock(mutex_);
  if (!global_ && shares_ > 0 && home_ != &nic) return nullptr;
  home_ = &nic;
  ++shares_;
  return Share(this);
}

void AtomicLease::Return::operator()(AtomicLease* lease) const {
  const internal::MutexLock lock(lease->mutex_);
  --lease->shares_;
}

}  // namespace weft::verbs
