// What stands behind a Listener: the backend's calls, until the user wants one.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_LISTENER_STATE_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_LISTENER_STATE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/async/handle_op.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/connection/worker_state.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/internal/loop/event_loop.h"
#include "weft/transport/op.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

// What stands behind a ConnectionRequest.
struct RequestState {
  std::shared_ptr<Context> context;
  std::unique_ptr<backend::Call> call;
};

class ListenerState;
void Release(ListenerState* listener);
void Release(RequestState* request);

class ListenerState final : public LoopMember {
 public:
  // `address` is confined to the allowed interfaces already. `name`, if there
  // is one, is the host that url() gives.
  static absl::StatusOr<Owner<ListenerState>> Create(
      WorkerState& worker, const backend::SocketAddress& address,
      std::string name = {});
  explicit ListenerState(WorkerState& worker) : worker_(&worker) {}
  ~ListenerState();

  const backend::SocketAddress& address() const { return address_; }
  // With the backend as its scheme.
  std::string url() const;

  // `Handle` owns a Connection, or for NextRequest a RequestState.
  template <class Handle>
  Op<Handle> Accept() {
    return OpAccess::Wrap<Handle>(Wait<Handle>("Accept", accepts_));
  }
  template <class Handle>
  Op<Handle> NextRequest() {
    return OpAccess::Wrap<Handle>(Wait<Handle>("NextRequest", requests_));
  }
  // Accepts only the caller who has `invitation`. The operation owns
  // `listener`.
  template <class Handle>
  static Op<Handle> AcceptInvited(Owner<ListenerState> listener,
                                  uint64_t invitation) {
    listener->invitation_ = invitation;
    const absl::Duration timeout =
        listener->worker_->context()->options.connect_timeout;
    auto* op =
        listener->Wait<Handle>("Connect by invitation", listener->accepts_);
    op->owned = std::move(listener);
    return OpAccess::Wrap<Handle>(op).WithTimeout(timeout);
  }

 private:
  class Handshake;

  template <class State>
  class WaitOp : public OpState {
   public:
    WaitOp(ListenerState& listener, const char* name)
        : OpState(*listener.worker_, name), listener_(listener) {}

    virtual void Deliver(Owner<State> state) = 0;

    Owner<ListenerState> owned;

   private:
    std::string Describe() const final {
      return name() + (" on " + listener_.url());
    }

    ListenerState& listener_;
  };

  template <class Handle, class State>
  WaitOp<State>* Wait(const char* name, List<WaitOp<State>>& list) {
    class HandleWaitOp final : public HandleOp<Handle, WaitOp<State>> {
     public:
      using HandleOp<Handle, WaitOp<State>>::HandleOp;
      void Deliver(Owner<State> state) override {
        this->Hold(state.release());
        this->Finish();
      }
    };
    auto* op = worker_->NewOp<HandleWaitOp>(*this, name);
    list.PushBack(op);
    acceptor_ == nullptr ? op->Cancel() : Pump();
    return op;
  }

  void Pump() override;
  void Shutdown() override;

  Ref<WorkerState> worker_;
  backend::SocketAddress address_;
  std::string name_;
  uint64_t invitation_ = 0;
  std::unique_ptr<backend::Acceptor> acceptor_;  // Null once shut down.
  std::deque<std::unique_ptr<backend::Call>> calls_;
  List<Handshake, Handshake> handshakes_;
  size_t handshake_count_ = 0;
  std::deque<Owner<Connection>> ready_;  // Each waits to be let in.
  List<WaitOp<Connection>> accepts_;
  List<WaitOp<RequestState>> requests_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_LISTENER_STATE_H_
