#include "weft/transport/internal/session/observer.h"

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/internal/session/lane_receiver.h"

namespace weft::internal {
namespace {

using Kind = OperationRecord::Kind;

// Rare enough to cost under an instruction a call, and a prime, so that it does
// not keep meeting the same step of a program's cycle.
constexpr uint32_t kCallsPerSample = 509;

}  // namespace

// It reports from within the operation's end, and not from the next progress,
// which may be much later. The session is sure to be there only until then.
class Observation::Pending final : public Watcher {
 public:
  Pending(const Observation& observation, const OpState& op)
      : observation_(observation), op_(op) {}

 private:
  void OnEnd(Executor& executor) override {
    observation_.End(op_);
    executor.Delete(this);
  }
  void Run() override {}

  const Observation observation_;
  const OpState& op_;
};

Observation::Observation(Session& session, Kind kind, size_t bytes)
    : session_(session), kind_(kind), bytes_(bytes) {
  session.SampleAgainIn(
      session.hooked() || !session.status().ok() ? 1 : kCallsPerSample);
}

void Observation::Follow(OpState* op) const {
  if (op->done()) return End(*op);
  op->Watch(*session_.loop().New<Pending>(*this, *op));
}

void Observation::End(const OpState& op) const {
  const bool ok = op.status().ok();
  if (ok && (kind_ == Kind::kPut || kind_ == Kind::kGet)) {
    session_.loop().meters().CountLatency(Now() - start_);
  }
  Report(op.status(),
         ok && kind_ == Kind::kRecv ? LaneReceiver::BytesOf(op) : bytes_);
}

void Observation::Report(const absl::Status& status, size_t bytes) const {
  if (!session_.hooked()) return;
  // The monotonic clock gives the length. absl::Now may take a shared lock.
  const absl::Duration length = absl::Nanoseconds(Now() - start_);
  const absl::Time end = absl::FromChrono(std::chrono::system_clock::now());
  session_.context()->options.on_operation(
      {kind_, session_.description().peer, bytes, end - length, end, status});
}

}  // namespace weft::internal
