#include "weft/transport/internal/connection/listener_state.h"

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/connection/open_connection.h"

namespace weft::internal {
namespace {

constexpr size_t kBacklog = 4096;

}  // namespace

// Handshakes run side by side, so that a silent caller delays no other. Each
// stops short of its last step, which only an Accept takes.
class ListenerState::Handshake final : public Waiter,
                                       public ListNode<Handshake> {
 public:
  Handshake(ListenerState& listener, Op<Owner<Connection>> op)
      : listener_(listener), op_(std::move(op)) {
    ++listener_.handshake_count_;
    listener_.handshakes_.PushBack(this);
    OpAccess::State(op_)->Notify(this);
  }
  ~Handshake() { --listener_.handshake_count_; }

  void Run() override {
    ListenerState& listener = listener_;
    absl::StatusOr<Owner<Connection>> opened = std::move(op_).Take();
    listener.worker_->Delete(this);
    if (opened.ok()) listener.ready_.push_back(*std::move(opened));
    listener.Pump();
  }

 private:
  ListenerState& listener_;
  Op<Owner<Connection>> op_;
};

absl::StatusOr<Owner<ListenerState>> ListenerState::Create(
    WorkerState& worker, const backend::SocketAddress& address,
    std::string name) {
  Owner<ListenerState> listener(new ListenerState(worker));
  listener->name_ = std::move(name);
  auto acceptor = worker.engines().front().Listen(
      address, [self = listener.get()](std::unique_ptr<backend::Call> call) {
        self->calls_.push_back(std::move(call));
        self->worker_->Activate(*self);
      });
  if (!acceptor.ok()) return acceptor.status();
  listener->acceptor_ = *std::move(acceptor);
  listener->address_ = listener->acceptor_->address();
  worker.Add(*listener);
  return listener;
}

ListenerState::~ListenerState() { Shutdown(); }

std::string ListenerState::url() const {
  return worker_->context()->backend + "://" +
         (name_.empty() ? address_.ToString()
                        : name_ + ":" + std::to_string(address_.port()));
}

void ListenerState::Pump() {
  const auto next_call = [this] {
    std::unique_ptr<backend::Call> call = std::move(calls_.front());
    calls_.pop_front();
    return call;
  };
  while (!requests_.empty() && !calls_.empty()) {
    requests_.front()->Deliver(
        Owner<RequestState>(new RequestState{worker_->context(), next_call()}));
  }
  while (!accepts_.empty() && !ready_.empty()) {
    Owner<Connection> caller = std::move(ready_.front());
    ready_.pop_front();
    if (caller->Admit()) accepts_.front()->Deliver(std::move(caller));
  }
  while (!accepts_.empty() && !calls_.empty() && handshake_count_ < kBacklog) {
    worker_->New<Handshake>(
        *this, AcceptCall<Owner<Connection>>(*worker_, next_call(), invitation_,
                                             /*held=*/true));
  }
  while (!ready_.empty() && ready_.front()->over()) ready_.pop_front();
  while (!calls_.empty() && calls_.size() + ready_.size() > kBacklog) {
    // Rejecting may drive the backend, which may add a call.
    const std::unique_ptr<backend::Call> excess = std::move(calls_.back());
    calls_.pop_back();
  }
}

void ListenerState::Shutdown() {
  Leave();
  while (OpState* op = accepts_.front()) op->Cancel();
  while (OpState* op = requests_.front()) op->Cancel();
  while (Handshake* handshake = handshakes_.front()) worker_->Delete(handshake);
  ready_.clear();
  acceptor_.reset();
  calls_.clear();
}

void Release(ListenerState* listener) { delete listener; }
void Release(RequestState* request) { delete request; }

}  // namespace weft::internal
