// The ways to be connected to: a listener, or a pair of invitations.
//
//   Listener listener = *worker.Listen("10.0.0.2:0");
//   Publish(listener.address());
//   Endpoint endpoint = *listener.Accept().Wait();

#ifndef WEFT_TRANSPORT_LISTENER_H_
#define WEFT_TRANSPORT_LISTENER_H_

#include <string>
#include <string_view>

#include "weft/transport/endpoint.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/op.h"

namespace weft {

class Worker;

namespace internal {
class InvitationState;
class ListenerState;
struct RequestState;
void Release(InvitationState* invitation);
void Release(ListenerState* listener);
void Release(RequestState* request);
}  // namespace internal

// A caller that waits to be let in. It may move to any thread. The destructor
// rejects.
class ConnectionRequest {
 public:
  ConnectionRequest() = default;
  explicit operator bool() const { return state_ != nullptr; }

  // The caller's address: "10.0.0.1:50312".
  std::string peer() const;

  // Accepts on any worker of the listener's transport, from that worker's
  // thread. Unavailable if the caller or the listener has gone.
  Op<Endpoint> Accept(Worker& worker) &&;
  // The caller's Connect ends with PermissionDenied.
  void Reject() &&;

 private:
  friend struct internal::OwnerAccess;
  explicit ConnectionRequest(internal::RequestState* state) : state_(state) {}

  internal::Owner<internal::RequestState> state_;
};

// Has its worker's thread rule. A caller's Connect stays pending until an
// Accept or a NextRequest lets it in; 4096 can wait, and more are rejected.
// The destructor ends pending operations with Cancelled and turns waiting
// callers away. Endpoints that were accepted live on.
class Listener {
 public:
  Listener() = default;
  explicit operator bool() const { return state_ != nullptr; }

  // What to give to Connect: "ucx://10.0.0.2:4711".
  std::string address() const;

  // The next caller that completes Weft's handshake. Strays never show here,
  // and delay nobody.
  Op<Endpoint> Accept();

  // The next caller, before any handshake: to see who it is, or to accept it on
  // another thread's worker. Use either this or Accept on one listener.
  Op<ConnectionRequest> NextRequest();

 private:
  friend struct internal::OwnerAccess;
  explicit Listener(internal::ListenerState* state) : state_(state) {}

  internal::Owner<internal::ListenerState> state_;
};

// Half of a connection that needs no listener. Has its worker's thread rule.
//
//   Invitation invitation = *worker.Invite();
//   std::string theirs = SwapWithPeer(invitation.ticket());  // by any channel
//   Endpoint endpoint = *invitation.Connect(theirs).Wait();  // on both sides
class Invitation {
 public:
  Invitation() = default;
  explicit operator bool() const { return state_ != nullptr; }

  // Opaque bytes for the peer.
  std::string ticket() const;

  // Uses up the invitation, leaving it empty. Both sides call this within
  // connect_timeout of each other. InvalidArgument, which uses up nothing, for
  // a damaged ticket, this invitation's own, or one of a backend that this
  // transport cannot talk to.
  Op<Endpoint> Connect(std::string_view peer_ticket);

 private:
  friend struct internal::OwnerAccess;
  explicit Invitation(internal::InvitationState* state) : state_(state) {}

  internal::Owner<internal::InvitationState> state_;
};

}  // namespace weft

#endif  // WEFT_TRANSPORT_LISTENER_H_
