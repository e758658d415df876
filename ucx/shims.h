// Six faults of UCX, from 1.13 to 1.22 at least, that no setting or call
// avoids. Each is mended by redirecting a call that UCX's own libraries make.
// A UCX that is linked statically keeps them, as does one on a processor that
// imports.h does not know.
//
// 1. It opens descriptors without close-on-exec. A child process would keep its
//    parent's ports bound, and hide its parent's death from every peer.
// 2. A send that finds the connection reset fails the endpoint on the spot.
//    That discards bytes which had arrived, and aborts the process if the send
//    was the reply to an emulated get.
// 3. It queues events by descriptor number. "Writable" for a socket that has
//    since been closed, by a rejection or an abandoned call, can reach the next
//    caller's socket, and abort the process. Before 1.18, so can any event that
//    a busy worker missed, once another worker has that number.
// 4. A caller in mid-request outlives its listener, and has no deadline: see
//    doorway.h.
// 5. Only one side of a connection notices a cut link: see probes.h.
// 6. A shortage of descriptors ruins a worker for good: see spare.h.

#ifndef WEFT_UCX_SHIMS_H_
#define WEFT_UCX_SHIMS_H_

namespace weft::ucx {

// Call it once UCX is loaded. Thread-safe; later calls do nothing.
void InstallShims();

// False if a worker can keep the events that it missed on a closed socket until
// it is polled: on a UCX before 1.18 that is linked with -Bsymbolic-functions.
bool DropsStaleEvents();

class Rejecting {
 public:
  Rejecting() { now = true; }
  ~Rejecting() { now = false; }
  static constinit inline thread_local bool now = false;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_SHIMS_H_
