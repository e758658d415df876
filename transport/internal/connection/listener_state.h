// What stands behind a Listener: the backend's calls, until the user wants one.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_LISTENER_STATE_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_LISTENER_STATE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/internal/loop/event_loop.h"
#include "weft/transport/listener.h"
#include "weft/transport/op.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

// What stands behind a ConnectionRequest.
struct RequestState {
  std::shared_ptr<Context> context;
  std::unique_ptr<backend::Call> call;
};

// Starts the handshake with a caller.
Op<Endpoint> AcceptCall(EventLoop& loop, std::unique_ptr<backend::Call> call,
                        uint64_t invitation = 0);

class ListenerState final : public LoopMember {
 public:
  static absl::StatusOr<Owner<ListenerState>> Create(
      EventLoop& loop, const backend::SocketAddress& address);
  explicit ListenerState(EventLoop& loop) : loop_(&loop) {}
  ~ListenerState();

  const backend::SocketAddress& address() const { return address_; }
  // With the backend as its scheme.
  std::string url() const;

  Op<Endpoint> Accept();
  Op<ConnectionRequest> NextRequest();
  // Accepts only the caller who has `invitation`. The operation owns
  // `listener`.
  static Op<Endpoint> AcceptInvited(Owner<ListenerState> listener,
                                    uint64_t invitation);

 private:
  template <class T>
  class WaitOp;
  class Handshake;

  template <class T>
  WaitOp<T>* Wait(const char* name, List<OpState>& list);
  void Pump() override;
  void Shutdown() override;

  Ref<EventLoop> loop_;
  backend::SocketAddress address_;
  uint64_t invitation_ = 0;
  std::unique_ptr<backend::Acceptor> acceptor_;  // Null once shut down.
  std::deque<std::unique_ptr<backend::Call>> calls_;
  List<Handshake, Handshake> handshakes_;
  size_t handshake_count_ = 0;
  std::deque<Endpoint> ready_;
  List<OpState> accepts_;
  List<OpState> requests_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_LISTENER_STATE_H_
