// A mutex that Clang's thread-safety analysis follows; `./dev lint` runs that.
//
// It is not absl::Mutex, because a system's Abseil is built without
// ThreadSanitizer, which then reports a race on all that such a mutex guards.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_MUTEX_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_MUTEX_H_

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace weft::internal {

class ABSL_LOCKABLE Mutex {
 private:
  friend class MutexLock;
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : lock_(mutex.mutex_) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() {}

 private:
  std::lock_guard<std::mutex> lock_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_MUTEX_H_
