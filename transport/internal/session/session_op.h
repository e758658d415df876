// The bases of a connection's operations.

#ifndef WEFT_TRANSPORT_INTERNAL_SESSION_SESSION_OP_H_
#define WEFT_TRANSPORT_INTERNAL_SESSION_SESSION_OP_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/internal/session/session.h"

namespace weft::internal {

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

inline void FinishAll(List<SessionOp>& ops, const absl::Status& status) {
  while (SessionOp* op = ops.front()) op->FinishWith(status);
}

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

  // Counts its `bytes` as in flight until it ends. Called at most once, with
  // its own session, which the caller has closer to hand.
  void Carry(Session& session, size_t bytes) {
    carried_ = bytes;
    session.traffic().in_flight.Add(bytes);
  }

  // `lent` says that the fabric holds the caller's buffer meanwhile.
  void AddPart(bool lent = false) {
    ++parts_;
    lent_ += lent ? 1 : 0;
  }
  void EndPart(bool lent = false) {
    lent_ -= lent ? 1 : 0;
    if (--parts_ > 0) return;
    session_.traffic().in_flight.Take(carried_);
    Finish();
    Unref();
  }
  void FinishWith(const absl::Status& error) {
    Unload();
    SessionOp::FinishWith(error);
  }
  // For the end of the connection.
  void FailPart(const absl::Status& error) {
    FinishWith(error);
    EndPart();
  }
  bool only_queued() const { return parts_ == 1; }

 protected:
  bool lent() const { return lent_ > 0; }
  // For Withdraw: gets the caller's buffer back, if need be by an abort.
  void Reclaim();

  void Withdraw() override { Reclaim(); }
  void OnTimeout(const absl::Status& error) override {
    session_.NoteTimeout(error);
  }

 private:
  // For an end that comes before the last part's.
  void Unload() {
    session_.traffic().in_flight.Take(std::exchange(carried_, 0));
  }

  uint32_t parts_ = 1;
  uint32_t lent_;
  size_t carried_ = 0;
};

// Ends each part that waits on `queue`.
template <class T>
void FailQueue(List<T>& queue, const absl::Status& error) {
  while (T* op = queue.PopFront()) op->FailPart(error);
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_SESSION_SESSION_OP_H_
