// Keeps a transport's atomics on one device at a time, its home, because
// IBV_ATOMIC_HCA holds only among one device's queue pairs. Only a queue pair
// with a share of the lease serves them. The home can move once nobody has one.
// With IBV_ATOMIC_GLOB everywhere, there is no home and all get a share.
//
// Thread-safe.

#ifndef WEFT_VERBS_ATOMIC_LEASE_H_
#define WEFT_VERBS_ATOMIC_LEASE_H_

#include <cstddef>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

class AtomicLease {
  struct Return {
    void operator()(AtomicLease* lease) const;
  };

 public:
  using Share = std::unique_ptr<AtomicLease, Return>;

  explicit AtomicLease(const Nics& nics);

  // Whether the NICs serve atomics. If not, a CPU does.
  bool on_nics() const { return on_nics_; }
  // Null if `nic` has no atomics, or another is the home.
  Share Take(const Nic& nic);

 private:
  bool on_nics_ = false;
  bool global_ = true;
  internal::Mutex mutex_;
  const Nic* home_ ABSL_GUARDED_BY(mutex_) = nullptr;
  size_t shares_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_ATOMIC_LEASE_H_
