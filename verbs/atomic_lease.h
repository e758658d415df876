// Keeps a transport's atomics on one device at a time, its home, because
// IBV_ATOMIC_HCA holds only among one device's queue pairs. Only a queue pair
// with a share of the lease serves them. The home can move once nobody has one,
// or once it has no port that is up: the queue pairs that are left there then
// fail for good, as a port may come back.
// With IBV_ATOMIC_GLOB everywhere, there is no home and all get a share.
//
// Thread-safe.

#ifndef WEFT_VERBS_ATOMIC_LEASE_H_
#define WEFT_VERBS_ATOMIC_LEASE_H_

#include <infiniband/verbs.h>

#include <memory>

#include "absl/base/thread_annotations.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

class AtomicLease {
 public:
  // Its queue pair must serve no more atomics by the time that it is destroyed.
  class Share : public internal::ListNode<> {
   public:
    Share(AtomicLease& lease, ibv_qp* qp) : lease_(lease), qp_(qp) {}
    ~Share();

    // As ibv_modify_qp. ENETDOWN, but for a reset, once the home has moved.
    int Modify(ibv_qp_attr& attributes, int mask);
    // Destroys the queue pair, which another thread may be about to stop.
    void Destroy(QpHandle qp);

   private:
    friend class AtomicLease;
    // Whether the queue pair will never serve an atomic again.
    bool Revoke(const Nic& nic);

    AtomicLease& lease_;
    internal::Mutex mutex_;
    ibv_qp* qp_ ABSL_GUARDED_BY(mutex_);
    bool revoked_ ABSL_GUARDED_BY(mutex_) = false;
  };

  explicit AtomicLease(const Nics& nics);

  // Whether the NICs serve atomics. If not, a CPU does.
  bool on_nics() const { return on_nics_; }
  // Null if `nic` has no atomics, or another stays the home. A share without a
  // `qp` cannot be revoked, so it is for one atomic only.
  std::unique_ptr<Share> Take(const Nic& nic, ibv_qp* qp = nullptr);

 private:
  bool HasPortUp(const Nic& nic) const;
  // Whether no share is left.
  bool RevokeAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Nics& nics_;
  bool on_nics_ = false;
  bool global_ = true;
  internal::Mutex mutex_;  // Before any share's.
  const Nic* home_ ABSL_GUARDED_BY(mutex_) = nullptr;
  internal::List<Share> shares_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_ATOMIC_LEASE_H_
