// Five faults of UCX's own TCP, from 1.13 to 1.22 at least, that no setting or
// call avoids. Each is mended by redirecting a call that UCX's libraries make,
// and each has a test that fails without that. A UCX that is linked statically
// keeps them, as does one on a processor that imports.h does not know.
//
// 1. It opens sockets without close-on-exec, so a child process keeps them.
//    (Guest.Rule12_DescriptorsCloseOnExec)
// 2. A send that finds the connection reset fails the endpoint on the spot.
//    That discards bytes which had arrived, and aborts the process if the send
//    was the reply to an emulated get. (SendingToADeadPeerLosesNoneOfItsBytes)
// 3. It queues events by descriptor number. "Writable" for a socket that has
//    since been closed can reach the next caller's, and abort the process.
//    (Listener.Rule11_EitherSideMayGiveUpAtAnyStepOfAnOpening) Before 1.18, so
//    can any event that a busy worker missed, once another worker has that
//    number. (ARejectionLeavesNoEventForAnotherThreadsWorker)
// 4. A caller in mid-request outlives its listener: see pending_callers.h.
//    (Listener.Rule11_EitherSideMayGiveUpAtAnyStepOfAnOpening)
// 5. A shortage of descriptors ruins a worker for good: see spare_descriptor.h.
//    (AnAcceptThatLacksADescriptorDoesNoLastingHarm)

#ifndef WEFT_UCX_SHIMS_H_
#define WEFT_UCX_SHIMS_H_

namespace weft::ucx {

// Only for `ucx` by name, before its TCP carries a link. Thread-safe; later
// calls do nothing.
void InstallShims();

// Whether this thread's last write to a socket left bytes over. UCX calls a
// small send done even so, and keeps the rest until it is next driven. Always
// false without the shims.
bool LastWriteWasShort();

// While one lives, this thread's sends report a reset. UCX never looks at a
// rejected caller's socket again, so it would leak one that seemed full.
class Rejecting {
 public:
  Rejecting();
  Rejecting(const Rejecting&) = delete;
  Rejecting& operator=(const Rejecting&) = delete;
  ~Rejecting();
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_SHIMS_H_
