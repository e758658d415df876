// Four faults of UCX, from 1.13 to 1.22 at least, that no setting or call
// avoids. Each is mended by redirecting a call that UCX's own libraries make.
// A UCX that is linked statically keeps them.
//
// 1. It opens descriptors without close-on-exec. A child process would keep its
//    parent's ports bound, and hide its parent's death from every peer.
// 2. A send that finds the connection reset fails the endpoint on the spot.
//    That discards bytes which had arrived, and aborts the process if the send
//    was the reply to an emulated get.
// 3. To reject a caller, it asks to hear when the socket is writable, writes,
//    and closes it. The event can then reach the next caller, whose socket has
//    the same number, and abort the process.
// 4. A caller in mid-request outlives its listener: see doorway.h.

#ifndef WEFT_UCX_SHIMS_H_
#define WEFT_UCX_SHIMS_H_

#include <utility>

namespace weft::ucx {

// Call it once UCX is loaded. Thread-safe; later calls do nothing.
void InstallShims();

// Says what this thread is doing in UCX. Outside such a scope the second and
// third shims do nothing, as the program may have a use of its own for UCX.
class ShimScope {
 public:
  enum Activity { kNone, kSending, kRejecting };

  explicit ShimScope(Activity activity)
      : outer_(std::exchange(current_, activity)) {}
  ShimScope(const ShimScope&) = delete;
  ShimScope& operator=(const ShimScope&) = delete;
  ~ShimScope() { current_ = outer_; }

  static Activity current() { return current_; }

 private:
  static constinit inline thread_local Activity current_ = kNone;
  const Activity outer_;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_SHIMS_H_
