// What the parts of a connection share, and the base of their operations.
//
// A backend's event never reaches the backend again: a part that an event gives
// work only notes it and calls Activate. The work is done in Connection::Pump.

#ifndef WEFT_TRANSPORT_INTERNAL_SESSION_SESSION_H_
#define WEFT_TRANSPORT_INTERNAL_SESSION_SESSION_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "weft/transport/insight.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/loop/event_loop.h"
#include "weft/transport/link.h"
#include "weft/transport/op.h"

namespace weft::internal {

class Session : public LoopMember {
 public:
  EventLoop& loop() const { return *loop_; }
  const Context* context() const { return context_; }
  backend::Link& link() const { return *link_; }
  const backend::LinkTraits& traits() const { return traits_; }
  const Description& description() const { return description_; }
  Counters& counters() { return counters_; }

  // OK while the user may send.
  const absl::Status& status() const { return status_; }
  // Whether the connection has failed. Its operations end in the next pump.
  bool failed() const { return !failure_.ok(); }

  void Activate() { loop_->Activate(*this); }
  // The same, for work on a lane's receiving half.
  void ActivateReceivers() {
    receivers_due_ = true;
    Activate();
  }

  // Each is safe anywhere, and only the first cause counts. Reject also tells
  // the peer why; Violation is for a peer that breaks the protocol.
  void Fail(const absl::Status& cause);
  void Reject(const absl::Status& cause);
  void Violation(std::string_view what);
  // Cuts the link and ends every operation now. Not from a backend's event.
  virtual void Abort(std::string_view why) = 0;

  // "peer 10.0.0.2:4711"
  std::string Name() const;
  // Each counts an error, and names the operation. `error` names the peer
  // already; Refusal adds it.
  absl::Status Error(const char* operation, const absl::Status& error);
  absl::Status Refusal(const char* operation, const absl::Status& cause);
  template <class T>
  Op<T> Failed(absl::Status error) {
    return FailedOp<T>(*loop_, std::move(error));
  }

  void AddRef() { ++references_; }
  void Unref() {
    if (--references_ == 0) delete this;
  }

 protected:
  Session(EventLoop& loop, std::string peer);
  virtual ~Session() = default;

  Ref<EventLoop> loop_;
  const Context* context_;
  absl::Status status_;
  absl::Status failure_;
  absl::Status rejection_;  // What the peer is still to be told.
  std::unique_ptr<backend::Link> link_;
  backend::LinkTraits traits_;
  Counters counters_;
  Description description_;
  size_t references_ = 1;
  bool receivers_due_ = false;
};

// The session outlives such an operation while that is pending, not after.
class SessionOp : public OpState {
 public:
  SessionOp(Session& session, const char* name)
      : OpState(session.loop(), name), session_(session) {}

  void FinishWith(const absl::Status& error) {
    if (!done()) Finish(error.ok() ? error : session_.Error(name(), error));
  }

 protected:
  std::string Describe() const override;

  Session& session_;
};

// An operation that sends. It ends OK when the last of its parts does: its
// place in a queue, each loan, each chain of transfers, each request. It lives
// until then even if it is cancelled, so that late answers have a place to go.
class MultipartOp : public SessionOp {
 public:
  // Starts with one part, normally for the queue.
  MultipartOp(Session& session, const char* name, bool lent = false)
      : SessionOp(session, name), lent_(lent ? 1 : 0) {
    AddRef();
  }

  // `lent` says that the fabric holds the caller's buffer meanwhile.
  void AddPart(bool lent = false) {
    ++parts_;
    lent_ += lent ? 1 : 0;
  }
  void EndPart(bool lent = false) {
    lent_ -= lent ? 1 : 0;
    if (--parts_ > 0) return;
    Finish();
    Unref();
  }
  // For the end of the connection.
  void FailPart(const absl::Status& error) {
    FinishWith(error);
    EndPart();
  }
  void LeaveQueue() {
    Unlink();
    EndPart();
  }
  bool only_queued() const { return parts_ == 1; }

 protected:
  // Whether the peer could not make sense of what follows, if this stopped now.
  virtual bool half_sent() const { return false; }
  void Withdraw() override;

 private:
  uint32_t parts_ = 1;
  uint32_t lent_;
};

// Ends each part that waits on `queue`.
template <class T>
void FailQueue(List<T>& queue, const absl::Status& error) {
  while (T* op = queue.PopFront()) op->FailPart(error);
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_SESSION_SESSION_H_
