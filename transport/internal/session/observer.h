// Times the user's operations, for the latency histogram and for
// TransportOptions::on_operation.

#ifndef WEFT_TRANSPORT_INTERNAL_SESSION_OBSERVER_H_
#define WEFT_TRANSPORT_INTERNAL_SESSION_OBSERVER_H_

#include <cstddef>

#include "absl/status/status.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/internal/session/session.h"
#include "weft/transport/op.h"
#include "weft/transport/stats.h"

namespace weft::internal {

// Made just before the call that it is about.
class Observation {
 public:
  // A receive's `bytes` are those that it ends with.
  Observation(Session& session, OperationRecord::Kind kind, size_t bytes);

  // Each takes what that call gave. A posted put ends in its call.
  void Follow(const absl::Status& status) const { Report(status, bytes_); }
  void Follow(OpState* op) const;
  template <class T>
  void Follow(const Op<T>& op) const {
    Follow(OpAccess::State(op));
  }

 private:
  class Pending;

  void End(const OpState& op) const;
  void Report(const absl::Status& status, size_t bytes) const;

  Session& session_;
  const OperationRecord::Kind kind_;
  const size_t bytes_;
  const Instant start_ = Now();
};

// Gives what `call` does. It also starts the count to the next sample.
template <class Call>
[[gnu::noinline]] auto Observe(Session& session, OperationRecord::Kind kind,
                               size_t bytes, Call call) {
  const Observation observation(session, kind, bytes);
  auto result = call();
  observation.Follow(result);
  return result;
}

// The same, for an operation that is never sampled.
template <class Call>
auto ObserveIfHooked(Session& session, OperationRecord::Kind kind, size_t bytes,
                     Call call) {
  if (session.hooked()) [[unlikely]] {
    return Observe(session, kind, bytes, call);
  }
  return call();
}

// As Session::Refused, and tells the hook.
template <class T>
Op<T> ObserveRefusal(Session& session, OperationRecord::Kind kind, size_t bytes,
                     const char* operation, const absl::Status& cause) {
  return ObserveIfHooked(session, kind, bytes,
                         [&] { return session.Refused<T>(operation, cause); });
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_SESSION_OBSERVER_H_
