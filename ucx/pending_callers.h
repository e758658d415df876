// The TCP callers that UCX has accepted, and whose request it has not yet read.
//
// UCX, from 1.13 to 1.22 at least, keeps these sockets when their listener is
// destroyed, and follows a dangling pointer when the request arrives. It shows
// them to nobody, so they are noted where it accepts them: see shims.h.

#ifndef WEFT_UCX_PENDING_CALLERS_H_
#define WEFT_UCX_PENDING_CALLERS_H_

#include <sys/socket.h>

#include <map>
#include <string>

#include "weft/transport/socket_address.h"

namespace weft::ucx {

// One for each listener, which it must outlive. Thread-safe.
class PendingCallers {
 public:
  explicit PendingCallers(const backend::SocketAddress& listener);
  PendingCallers(const PendingCallers&) = delete;
  PendingCallers& operator=(const PendingCallers&) = delete;
  ~PendingCallers();

  // Stands in for UCX's accept, on any of its listening sockets.
  static int Accept(int listener, sockaddr* address, socklen_t* size);

  // UCX has reported this caller's request.
  void Pass(const backend::SocketAddress& caller);
  // Hangs up on those who have not passed, and lets nobody else in. UCX then
  // reads no further request, so the listener can be destroyed.
  void Shut();

 private:
  void HangUp(int number, const std::string& caller) const;

  const std::string address_;
  bool shut_ = false;
  // By descriptor. UCX may have closed any of them.
  std::map<int, std::string> callers_;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_PENDING_CALLERS_H_
