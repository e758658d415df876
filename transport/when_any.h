// Waits for the first of several operations, and leaves the rest pending.
//
//   Op<Message> request = endpoint.Recv();
//   Op<void> tick = worker.Sleep(absl::Seconds(1));
//   absl::StatusOr<size_t> first = co_await WhenAny(request, tick);
//   if (request.done()) Serve(std::move(request).Take());

#ifndef WEFT_TRANSPORT_WHEN_ANY_H_
#define WEFT_TRANSPORT_WHEN_ANY_H_

#include <cstddef>
#include <iterator>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/op.h"

namespace weft {
namespace internal {
Op<size_t> WatchAll(absl::Span<OpState* const> ops);
}  // namespace internal

// Gives the index of the first operation to end, however it ends; of several
// that are done already, the lowest. Empty Ops are passed over, so a loop can
// take each result and call again; FailedPrecondition if all are empty.
// Cancelling it, or its timeout, cancels none of them.
//
// The operations are of one worker. Meanwhile they may be moved, finished in
// any way or dropped, and given to any number of other WhenAny calls.
template <class... T>
Op<size_t> WhenAny(Op<T>&... ops) {
  return internal::WatchAll({internal::OpAccess::State(ops)...});
}

// The same for a vector, an array or any other range of Ops.
template <class Ops>
  requires requires(Ops& ops) { std::begin(ops); }
Op<size_t> WhenAny(Ops& ops) {
  absl::InlinedVector<internal::OpState*, 8> states;
  for (auto& op : ops) states.push_back(internal::OpAccess::State(op));
  return internal::WatchAll(states);
}

}  // namespace weft

#endif  // WEFT_TRANSPORT_WHEN_ANY_H_
