// A queue pair that is connected to itself, for the atomics of peers that are
// served on the socket. Most NICs' atomics are not atomic against a CPU's, so
// these must pass through the NIC too. Thread-safe.

#ifndef WEFT_VERBS_LOOPBACK_H_
#define WEFT_VERBS_LOOPBACK_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

class Loopback {
 public:
  // It uses the first of them, and opens nothing until it is needed.
  explicit Loopback(const Nics& nics) : nics_(nics) {}

  // As backend::Region::ApplyAtomic. It waits for the NIC, which takes
  // microseconds.
  absl::StatusOr<uint64_t> Apply(uint64_t address, uint32_t rkey,
                                 uint64_t operand,
                                 std::optional<uint64_t> expected);
  const Nic& nic() const { return *nics_.all()[0]; }

 private:
  struct Parts {
    uint64_t result = 0;
    MrHandle result_region;
    CqHandle completions;
    QpHandle queue_pair;
  };
  absl::StatusOr<std::unique_ptr<Parts>> Open() const;

  const Nics& nics_;
  internal::Mutex mutex_;
  std::unique_ptr<Parts> parts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_LOOPBACK_H_
