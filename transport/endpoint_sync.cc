// What peers synchronise with: Endpoint's flushes, fences and atomics.

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/connection/both_ops.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/loop/meters.h"
#include "weft/transport/internal/rma/key_state.h"
#include "weft/transport/internal/rma/one_sided.h"
#include "weft/transport/internal/rma/validation.h"
#include "weft/transport/internal/session/observer.h"
#include "weft/transport/internal/session/session.h"

namespace weft {
namespace internal {
namespace {

Op<uint64_t> StartAtomic(Connection* connection, const char* name,
                         RemoteSlice word, AtomicRequest request) {
  if (!connection->session().status().ok()) {
    return connection->session().Ended<uint64_t>(name);
  }
  if (absl::Status status = CheckAtomic(connection->session(), word);
      !status.ok()) {
    return connection->session().Refused<uint64_t>(name, status);
  }
  ++connection->session().counters().atomics;
  if (const KeyState& key = *SliceAccess::key(word);
      key.atomics == Atomics::kNic ? key.atomics_relayed
                                   : key.path == Path::kNative) {
    connection->session().loop().meters().CountFallback(Fallback::kAtomic);
  }
  Op<uint64_t> op = connection->one_sided().Atomic(name, word, request);
  connection->AfterCall();
  return op;
}

Op<uint64_t> Atomic(Connection* connection, const char* name, RemoteSlice word,
                    AtomicRequest request) {
  if (connection == nullptr) return {};
  return ObserveIfHooked(
      connection->session(), OperationRecord::Kind::kAtomic, kWordSize,
      [&] { return StartAtomic(connection, name, word, request); });
}

}  // namespace
}  // namespace internal

Op<void> Endpoint::Flush() {
  if (state_ == nullptr) return {};
  Op<void> op = state_->one_sided().Flush("Flush", /*reports=*/true);
  if (!state_->session().status().ok()) {
    // The refusal waits, as the link may still hold the slices of posted puts.
    op = internal::Both(*state_, "Flush",
                        state_->session().Ended<void>("Flush"), std::move(op));
  }
  state_->AfterCall();
  return op;
}

void Endpoint::Fence() {
  if (state_ != nullptr) state_->one_sided().Fence();
}

Op<uint64_t> Endpoint::FetchAdd(RemoteSlice word, uint64_t addend) {
  return internal::Atomic(state_.get(), "FetchAdd", word, {false, addend});
}

Op<uint64_t> Endpoint::CompareSwap(RemoteSlice word, uint64_t expected,
                                   uint64_t desired) {
  return internal::Atomic(state_.get(), "CompareSwap", word,
                          {true, desired, expected});
}

}  // namespace weft
