// Signs of life from the peer's kernel, which need no help from its process.
//
// Keepalive watches an idle socket, and Silence one with data in flight.
// TCP_USER_TIMEOUT would do for the second, but it also ends a connection whose
// peer is alive and has not read for that long.

#ifndef WEFT_TCP_PROBES_H_
#define WEFT_TCP_PROBES_H_

#include "absl/time/time.h"

namespace weft::tcp {

// Has the kernel give up on an idle socket as close under `timeout` as whole
// seconds allow, and after two at the least.
void KeepAlive(int socket, absl::Duration timeout);

// The kernel probes a peer that has stopped reading ever more rarely, at last
// every two minutes. From Linux 6.15 on, this keeps the probes close enough for
// Silence to see a cut within `timeout`. Call it once `socket` is connected.
void LimitBackoff(int socket, absl::Duration timeout);

class Silence {
 public:
  void NoteSend() { sent_ = true; }
  // Call it every quarter of `timeout`. True if the peer has stopped answering.
  bool Lasts(int socket, absl::Duration timeout);

 private:
  bool sent_ = false;  // Since the peer last had everything.
};

}  // namespace weft::tcp

#endif  // WEFT_TCP_PROBES_H_
