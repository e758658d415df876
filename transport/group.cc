// A group's members, and the calls that post one operation to each.

#include "weft/transport/group.h"

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/transport/bytes.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/group/group_state.h"
#include "weft/transport/message.h"
#include "weft/transport/op.h"
#include "weft/transport/slice.h"
#include "weft/transport/task.h"

namespace weft {
namespace {

// Calls `post(endpoint, rank)` for each peer. `listed` is the length of the
// caller's list, if it gave one.
template <class T, class Post>
Op<PerRank<T>> ToEachPeer(internal::GroupState* group, const char* call,
                          std::optional<size_t> listed, absl::Duration timeout,
                          Post post) {
  if (group == nullptr) return {};
  if (absl::Status status =
          group->CheckList(call, listed.value_or(group->size));
      !status.ok()) {
    return internal::FailedOp<PerRank<T>>(*group->executor, std::move(status));
  }
  std::vector<Op<T>> ops(group->size);
  // Each member starts with its next neighbour, so that they do not all send to
  // the same one at once.
  for (int step = 1; step < group->size; ++step) {
    const int rank = (group->rank + step) % group->size;
    ops[rank] = post(group->endpoints[rank], rank).WithTimeout(timeout);
  }
  return internal::SpawnOn(
      *group->executor, call,
      internal::Collect(call, group->rank, std::move(ops)));
}

}  // namespace

int Group::rank() const { return state_ == nullptr ? 0 : state_->rank; }
int Group::size() const { return state_ == nullptr ? 0 : state_->size; }

Endpoint& Group::operator[](int rank) {
  return rank >= 0 && rank < size() ? state_->endpoints[rank] : nobody_;
}

Op<PerRank<void>> Group::ScatterSend(absl::Span<const Bytes> messages, Tag tag,
                                     absl::Duration timeout) {
  return ToEachPeer<void>(
      state_.get(), "ScatterSend", messages.size(), timeout,
      [&](Endpoint& peer, int rank) { return peer.Send(messages[rank], tag); });
}

Op<PerRank<Message>> Group::GatherRecv(absl::Duration timeout) {
  return ToEachPeer<Message>(state_.get(), "GatherRecv", std::nullopt, timeout,
                             [](Endpoint& peer, int) { return peer.Recv(); });
}

Op<PerRank<void>> Group::ScatterPut(absl::Span<const Piece> pieces,
                                    absl::Duration timeout) {
  return ToEachPeer<void>(state_.get(), "ScatterPut", pieces.size(), timeout,
                          [&](Endpoint& peer, int rank) {
                            const Piece& piece = pieces[rank];
                            return peer.Put(piece.local, piece.remote);
                          });
}

Op<PerRank<void>> Group::GatherGet(absl::Span<const Piece> pieces,
                                   absl::Duration timeout) {
  return ToEachPeer<void>(state_.get(), "GatherGet", pieces.size(), timeout,
                          [&](Endpoint& peer, int rank) {
                            const Piece& piece = pieces[rank];
                            return peer.Get(piece.local, piece.remote);
                          });
}

Op<PerRank<void>> Group::Multicast(Bytes message, Tag tag,
                                   absl::Duration timeout) {
  return ToEachPeer<void>(
      state_.get(), "Multicast", std::nullopt, timeout,
      [&](Endpoint& peer, int) { return peer.Send(message, tag); });
}

Op<PerRank<void>> Group::Multicast(LocalSlice from,
                                   absl::Span<const RemoteSlice> to,
                                   absl::Duration timeout) {
  return ToEachPeer<void>(
      state_.get(), "Multicast", to.size(), timeout,
      [&](Endpoint& peer, int rank) { return peer.Put(from, to[rank]); });
}

Op<PerRank<void>> Group::Close() {
  return ToEachPeer<void>(state_.get(), "Close", std::nullopt,
                          absl::InfiniteDuration(),
                          [](Endpoint& peer, int) { return peer.Close(); });
}

}  // namespace weft
