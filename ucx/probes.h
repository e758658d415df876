// The kernel's TCP keepalive, which finds a cut link with no help from the
// peer's process.
//
// UCX, from 1.13 to 1.22, turns it on at only one end of a data socket, so the
// other side would never notice. Weft therefore turns it on at both ends of the
// socket over which the connection was made. That one is always idle, so it is
// probed in mid-transfer too.
//
// TCP_USER_TIMEOUT is left alone: it also ends a connection whose peer is alive
// but has not read for that long.

#ifndef WEFT_UCX_PROBES_H_
#define WEFT_UCX_PROBES_H_

#include "absl/time/time.h"

namespace weft::ucx {

// The kernel gives up after idle + count * interval seconds.
struct TcpProbes {
  // As close under `timeout` as whole seconds allow, and two at the least.
  static TcpProbes Within(absl::Duration timeout);

  bool enabled() const { return count > 0; }
  void ApplyTo(int socket) const;

  int idle = 0;
  int interval = 0;
  int count = 0;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_PROBES_H_
