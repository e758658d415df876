// The calls that every member of a group makes.

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/transport/bytes.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/group.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/group/barrier.h"
#include "weft/transport/internal/group/broadcast.h"
#include "weft/transport/internal/group/collective.h"
#include "weft/transport/internal/group/group_state.h"
#include "weft/transport/internal/group/group_wire.h"
#include "weft/transport/memory.h"
#include "weft/transport/op.h"
#include "weft/transport/slice.h"
#include "weft/transport/task.h"
#include "weft/transport/worker.h"

namespace weft {
namespace {

using internal::AboutRank;
using internal::Collective;
using internal::GroupMessage;
using internal::GroupState;
using internal::GroupStep;
using internal::Introduction;
using internal::SpawnOn;

// Spawns the task that `start` returns, unless a collective is pending.
template <class T, class Start>
Op<T> Begin(GroupState* group, GroupStep step, Start start) {
  if (group == nullptr) return {};
  const char* name = internal::StepName(step);
  if (!group->collecting) return SpawnOn(*group->executor, name, start());
  return internal::FailedOp<T>(
      *group->executor,
      absl::FailedPreconditionError(absl::StrFormat(
          "%s: another of the group's collectives is still pending", name)));
}

// Members exchange directly, not by relay, so that none depends on a third.
Collective SendToAll(GroupState& group, GroupStep step, absl::Duration timeout,
                     absl::FunctionRef<std::string_view(int rank)> body) {
  std::vector<int> peers;
  for (int distance = 1; distance < group.size; ++distance) {
    peers.push_back((group.rank + distance) % group.size);
  }
  Collective call(group, step, peers, timeout);
  for (const int rank : peers) call.Send(body(rank));
  return call;
}

Task<absl::StatusOr<std::string>> ReceiveBody(Collective& call, int rank) {
  absl::StatusOr<GroupMessage> message = co_await call.Receive(rank);
  if (!message.ok()) co_return message.status();
  co_return std::move(message->body);
}

Task<PerRank<std::string>> ReceiveFromAll(Collective& call) {
  GroupState& group = call.group();
  std::vector<Op<std::string>> ops(group.size);
  for (int rank = 0; rank < group.size; ++rank) {
    if (rank == group.rank) continue;
    ops[rank] = SpawnOn(*group.executor, call.name(), ReceiveBody(call, rank));
  }
  PerRank<std::string> bodies =
      co_await internal::Collect(call.name(), group.rank, std::move(ops));
  co_await call.Drain();
  co_return bodies;
}

Task<PerRank<std::string>> GatherAll(Collective call, std::string mine) {
  PerRank<std::string> all = co_await ReceiveFromAll(call);
  all[call.group().rank] = std::move(mine);
  co_return all;
}

Task<PerRank<RemoteKey>> GatherKeys(Collective call) {
  const PerRank<std::string> packed = co_await ReceiveFromAll(call);
  GroupState& group = call.group();
  PerRank<RemoteKey> keys(group.size);
  for (int rank = 0; rank < group.size; ++rank) {
    absl::StatusOr<RemoteKey>& key = keys[rank];
    if (rank == group.rank) {
      key.emplace();
    } else if (!packed[rank].ok()) {
      key = packed[rank].status();
    } else if (key = group.endpoints[rank].UnpackKey(*packed[rank]);
               !key.ok()) {
      key = AboutRank(call.name(), rank, key.status());
    }
  }
  co_return keys;
}

absl::Status CheckEndpoints(int rank, const std::vector<Endpoint>& endpoints) {
  const int size = static_cast<int>(endpoints.size());
  if (rank < 0 || rank >= size) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "FromEndpoints: rank %d is outside a group of %d", rank, size));
  }
  for (int i = 0; i < size; ++i) {
    if (static_cast<bool>(endpoints[i]) == (i != rank)) continue;
    return AboutRank("FromEndpoints", i,
                     absl::InvalidArgumentError(
                         i == rank ? "the caller's own endpoint must be empty"
                                   : "its endpoint is empty"));
  }
  return absl::OkStatus();
}

absl::Status CheckMember(const Introduction& self, int rank,
                         std::string_view body) {
  const absl::StatusOr<Introduction> member =
      internal::DecodeIntroduction(body);
  if (!member.ok()) return member.status();
  if (member->rank == rank) return internal::CheckSameGroup(self, *member);
  return absl::InvalidArgumentError(absl::StrFormat(
      "its endpoint leads to a member that has rank %d", member->rank));
}

Task<absl::StatusOr<Group>> Meet(Group group, Collective call,
                                 Introduction self) {
  const PerRank<std::string> members = co_await ReceiveFromAll(call);
  for (int rank = 0; rank < self.size; ++rank) {
    if (rank == self.rank) continue;
    if (!members[rank].ok()) co_return members[rank].status();
    const absl::Status status = CheckMember(self, rank, *members[rank]);
    if (!status.ok()) co_return AboutRank(call.name(), rank, status);
  }
  co_return group;
}

}  // namespace

Op<Group> Group::FromEndpoints(Worker& worker, int rank,
                               std::vector<Endpoint> endpoints,
                               absl::Duration timeout) {
  if (!worker) return {};
  if (absl::Status status = CheckEndpoints(rank, endpoints); !status.ok()) {
    return internal::FailedOp<Group>(*internal::ExecutorOf(worker),
                                     std::move(status));
  }
  Group group(std::make_unique<GroupState>(worker, rank, std::move(endpoints))
                  .release());
  GroupState& state = *group.state_;
  const Introduction self = {.rank = rank, .size = state.size};
  const std::string body = internal::EncodeIntroduction(self);
  Collective call = SendToAll(state, GroupStep::kStart, timeout,
                              [&](int) -> std::string_view { return body; });
  return SpawnOn(*state.executor, "FromEndpoints",
                 Meet(std::move(group), std::move(call), self));
}

Op<PerRank<std::string>> Group::AllGather(Bytes mine, absl::Duration timeout) {
  const std::string_view body(reinterpret_cast<const char*>(mine.data()),
                              mine.size());
  return Begin<PerRank<std::string>>(state_.get(), GroupStep::kAllGather, [&] {
    return GatherAll(SendToAll(*state_, GroupStep::kAllGather, timeout,
                               [&](int) { return body; }),
                     std::string(body));
  });
}

Op<PerRank<RemoteKey>> Group::ExchangeKeys(const MemoryHandle& mine,
                                           absl::Duration timeout) {
  return ExchangeKeys(std::vector<std::string>(size(), mine.PackKey()),
                      timeout);
}

Op<PerRank<RemoteKey>> Group::ExchangeKeys(
    absl::Span<const std::string> packed_keys, absl::Duration timeout) {
  if (state_ == nullptr) return {};
  if (absl::Status status =
          state_->CheckList("ExchangeKeys", packed_keys.size());
      !status.ok()) {
    return internal::FailedOp<PerRank<RemoteKey>>(*state_->executor,
                                                  std::move(status));
  }
  return Begin<PerRank<RemoteKey>>(state_.get(), GroupStep::kKeys, [&] {
    return GatherKeys(SendToAll(
        *state_, GroupStep::kKeys, timeout,
        [&](int rank) -> std::string_view { return packed_keys[rank]; }));
  });
}

Op<void> Group::Barrier(absl::Duration timeout) {
  return Begin<void>(state_.get(), GroupStep::kBarrier,
                     [&] { return internal::StartBarrier(*state_, timeout); });
}

Op<void> Group::Broadcast(int root, LocalSlice slice, absl::Duration timeout) {
  return Begin<void>(state_.get(), GroupStep::kBroadcast, [&] {
    return internal::StartBroadcast(*state_, root, slice, timeout);
  });
}

}  // namespace weft
