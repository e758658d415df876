// A queue pair that is connected to itself, for the atomics of peers whose link
// does not reach the NIC that serves them. Most NICs' atomics are not atomic
// against a CPU's, so these must pass through that NIC too. Thread-safe.

#ifndef WEFT_VERBS_LOOPBACK_H_
#define WEFT_VERBS_LOOPBACK_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/verbs/atomic_lease.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

class Loopback {
 public:
  // Gives the word's rkey on a device.
  using KeyOn = absl::FunctionRef<absl::StatusOr<uint32_t>(const Nic&)>;

  // It opens nothing until it is needed.
  Loopback(const Nics& nics, AtomicLease& lease) : nics_(nics), lease_(lease) {}

  // As backend::Region::ApplyAtomic, on the lease's home, or else on any device
  // that works. It waits for the NIC, which takes microseconds.
  absl::StatusOr<uint64_t> Apply(uint64_t address, KeyOn key_on,
                                 uint64_t operand,
                                 std::optional<uint64_t> expected);

 private:
  struct Parts {
    const Nic* nic = nullptr;
    uint64_t changes = 0;  // The device's, before the rest was made.
    uint64_t result = 0;
    MrHandle result_region;
    CqHandle completions;
    QpHandle queue_pair;
  };
  // Leaves `parts_` on the device of the share.
  absl::StatusOr<std::unique_ptr<AtomicLease::Share>> Settle()
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::unique_ptr<Parts>> Open(const Port& port) const;

  const Nics& nics_;
  AtomicLease& lease_;
  internal::Mutex mutex_;
  std::unique_ptr<Parts> parts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_LOOPBACK_H_
