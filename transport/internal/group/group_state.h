// What stands behind a Group, and how its calls gather a result per member.

#ifndef WEFT_TRANSPORT_INTERNAL_GROUP_GROUP_STATE_H_
#define WEFT_TRANSPORT_INTERNAL_GROUP_GROUP_STATE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/group/group_wire.h"
#include "weft/transport/internal/group/inbox.h"
#include "weft/transport/op.h"
#include "weft/transport/scope.h"
#include "weft/transport/task.h"
#include "weft/transport/worker.h"

namespace weft::internal {

// Counted: the Group holds one reference, and its pending collective others.
struct GroupState {
  GroupState(Worker& worker, int rank, std::vector<Endpoint> endpoints);

  void AddRef() { ++references; }
  void Unref();

  // InvalidArgument unless a list of `count` entries has one for each rank.
  absl::Status CheckList(const char* call, size_t count) const;

  const Ref<Executor> executor;
  const int rank;
  const int size;
  std::vector<Endpoint> endpoints;
  std::deque<Inbox> inboxes;  // By rank.
  // The collectives' sends. They outlive a timeout, because their readers count
  // on one message for each call.
  std::deque<Scope> sends;  // By rank.
  uint64_t next_sequence = 0;
  bool collecting = false;
  size_t references = 1;
};

// Ends the endpoints as their destructors would, and drops the Group's
// reference.
void Release(GroupState* group);

// The results of operations that have all started, by rank. That of `self` is
// OK and empty.
template <class T>
Task<std::vector<Result<T>>> Collect(const char* call, int self,
                                     std::vector<Op<T>> ops) {
  std::vector<Result<T>> results;
  results.reserve(ops.size());
  for (int rank = 0; rank < static_cast<int>(ops.size()); ++rank) {
    if (rank == self) {
      results.emplace_back();
      if constexpr (!std::is_void_v<T>) results.back().emplace();
      continue;
    }
    Result<T> result = co_await std::move(ops[rank]);
    if constexpr (std::is_void_v<T>) {
      result = AboutRank(call, rank, result);
    } else if (!result.ok()) {
      result = AboutRank(call, rank, result.status());
    }
    results.push_back(std::move(result));
  }
  co_return results;
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_GROUP_GROUP_STATE_H_
