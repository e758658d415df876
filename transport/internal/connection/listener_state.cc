#include "weft/transport/internal/connection/listener_state.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/host/address.h"

namespace weft::internal {
namespace {

constexpr size_t kBacklog = 4096;

}  // namespace

Op<Endpoint> AcceptCall(EventLoop& loop, std::unique_ptr<backend::Call> call,
                        uint64_t invitation) {
  return Connection::Open(loop, {false, call->caller().ToString(), invitation},
                          [&](backend::LinkEvents& events) {
                            return loop.engine().Accept(std::move(call),
                                                        events);
                          });
}

template <class T>
class ListenerState::WaitOp final : public OpState {
 public:
  WaitOp(ListenerState& listener, const char* name)
      : OpState(*listener.loop_, name), listener_(listener) {
    set_value(&value_);
  }

  void Deliver(T value) {
    value_ = std::move(value);
    Finish();
  }

  Owner<ListenerState> owned;

 private:
  std::string Describe() const override {
    return absl::StrFormat("%s on %s", name(), listener_.url());
  }

  ListenerState& listener_;
  T value_;
};

// Handshakes run side by side, so that a silent caller delays no other.
class ListenerState::Handshake final : public Waiter,
                                       public ListNode<Handshake> {
 public:
  Handshake(ListenerState& listener, Op<Endpoint> op)
      : listener_(listener), op_(std::move(op)) {
    ++listener_.handshake_count_;
    listener_.handshakes_.PushBack(this);
    OpAccess::State(op_)->Notify(this);
  }
  ~Handshake() { --listener_.handshake_count_; }

  void Run() override {
    ListenerState& listener = listener_;
    absl::StatusOr<Endpoint> endpoint = std::move(op_).Take();
    listener.loop_->Delete(this);
    if (endpoint.ok()) listener.ready_.push_back(*std::move(endpoint));
    listener.Pump();
  }

 private:
  ListenerState& listener_;
  Op<Endpoint> op_;
};

absl::StatusOr<Owner<ListenerState>> ListenerState::Create(
    EventLoop& loop, const backend::SocketAddress& address) {
  const absl::StatusOr<backend::SocketAddress> confined =
      ConfineToInterfaces(address, loop.context()->options.interfaces);
  if (!confined.ok()) return confined.status();

  Owner<ListenerState> listener(new ListenerState(loop));
  auto acceptor = loop.engine().Listen(
      *confined, [self = listener.get()](std::unique_ptr<backend::Call> call) {
        self->calls_.push_back(std::move(call));
        self->loop_->Activate(*self);
      });
  if (!acceptor.ok()) return acceptor.status();
  listener->acceptor_ = *std::move(acceptor);
  listener->address_ = listener->acceptor_->address();
  loop.Add(*listener);
  return listener;
}

ListenerState::~ListenerState() { Shutdown(); }

std::string ListenerState::url() const {
  return loop_->context()->backend + "://" + address_.ToString();
}

template <class T>
ListenerState::WaitOp<T>* ListenerState::Wait(const char* name,
                                              List<OpState>& list) {
  auto* op = loop_->NewOp<WaitOp<T>>(*this, name);
  list.PushBack(op);
  acceptor_ == nullptr ? op->Cancel() : Pump();
  return op;
}

Op<Endpoint> ListenerState::Accept() {
  return OpAccess::Wrap<Endpoint>(Wait<Endpoint>("Accept", accepts_));
}

Op<ConnectionRequest> ListenerState::NextRequest() {
  return OpAccess::Wrap<ConnectionRequest>(
      Wait<ConnectionRequest>("NextRequest", requests_));
}

Op<Endpoint> ListenerState::AcceptInvited(Owner<ListenerState> listener,
                                          uint64_t invitation) {
  listener->invitation_ = invitation;
  const absl::Duration timeout =
      listener->loop_->context()->options.connect_timeout;
  auto* op =
      listener->Wait<Endpoint>("Connect by invitation", listener->accepts_);
  op->owned = std::move(listener);
  return OpAccess::Wrap<Endpoint>(op).WithTimeout(timeout);
}

void ListenerState::Pump() {
  const auto next_call = [this] {
    std::unique_ptr<backend::Call> call = std::move(calls_.front());
    calls_.pop_front();
    return call;
  };
  while (!requests_.empty() && !calls_.empty()) {
    auto request = std::make_unique<RequestState>(
        RequestState{loop_->context(), next_call()});
    static_cast<WaitOp<ConnectionRequest>*>(requests_.front())
        ->Deliver(OwnerAccess::Make<ConnectionRequest>(request.release()));
  }
  while (!accepts_.empty() && !ready_.empty()) {
    static_cast<WaitOp<Endpoint>*>(accepts_.front())
        ->Deliver(std::move(ready_.front()));
    ready_.pop_front();
  }
  while (!accepts_.empty() && !calls_.empty() && handshake_count_ < kBacklog) {
    loop_->New<Handshake>(*this, AcceptCall(*loop_, next_call(), invitation_));
  }
  while (calls_.size() > kBacklog) {
    // Rejecting may drive the backend, which may add a call.
    const std::unique_ptr<backend::Call> excess = std::move(calls_.back());
    calls_.pop_back();
  }
}

void ListenerState::Shutdown() {
  Leave();
  while (OpState* op = accepts_.front()) op->Cancel();
  while (OpState* op = requests_.front()) op->Cancel();
  while (Handshake* handshake = handshakes_.front()) loop_->Delete(handshake);
  ready_.clear();
  acceptor_.reset();
  calls_.clear();
}

void Release(ListenerState* listener) { delete listener; }
void Release(RequestState* request) { delete request; }

}  // namespace weft::internal
