// Peers by rank, on one worker, so that one registration serves them all.
//
//   Group group = *JoinFromEnvironment(worker);  // See group_launch.h.
//   PerRank<RemoteKey> keys = *group.ExchangeKeys(handle, timeout).Wait();
//   group[2].Put(handle.slice(), keys[2]->slice()).Wait();
//   group.Barrier(timeout).Wait();
//
// A group has its worker's thread rule, and Endpoint's rule for buffers.

#ifndef WEFT_TRANSPORT_GROUP_H_
#define WEFT_TRANSPORT_GROUP_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/transport/bytes.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/memory.h"
#include "weft/transport/message.h"
#include "weft/transport/op.h"
#include "weft/transport/slice.h"
#include "weft/transport/worker.h"

namespace weft {
namespace internal {
struct GroupState;
void Release(GroupState* group);
}  // namespace internal

// A result for each member, by rank. An error names the rank.
template <class T>
using PerRank = std::vector<Result<T>>;

class Group {
 public:
  // Every member calls this. `endpoints[i]` is of `worker` and leads to rank i;
  // the caller's own is empty. They may come from an earlier group, which is
  // how survivors regroup. InvalidArgument if a member disagrees on ranks or
  // size; otherwise the first member's failure. On failure they are aborted.
  static Op<Group> FromEndpoints(Worker& worker, int rank,
                                 std::vector<Endpoint> endpoints,
                                 absl::Duration timeout);

  // The destructor is that of each endpoint.
  Group() = default;
  explicit operator bool() const { return state_ != nullptr; }

  int rank() const;
  int size() const;

  // The endpoint to a member: send, receive, put and get on it, or Abort it to
  // remove the member. Empty for the caller's own rank or one out of range.
  Endpoint& operator[](int rank);

  // ---- An operation on every peer ----
  //
  // Each posts to all peers during the call, and is done when all have ended.
  // The peers need not call anything like it. A dead member fails its own
  // entry; a silent one's is cancelled at `timeout`, as by Op::WithTimeout.
  // Lists are by rank: InvalidArgument unless they have size() entries. The
  // caller's own entry is ignored, and its result is OK and empty.

  Op<PerRank<void>> ScatterSend(
      absl::Span<const Bytes> messages, Tag tag = {},
      absl::Duration timeout = absl::InfiniteDuration());
  // Cancelling it, unlike `timeout`, discards the messages that have come.
  Op<PerRank<Message>> GatherRecv(
      absl::Duration timeout = absl::InfiniteDuration());
  Op<PerRank<void>> ScatterPut(
      absl::Span<const Piece> pieces,
      absl::Duration timeout = absl::InfiniteDuration());
  Op<PerRank<void>> GatherGet(
      absl::Span<const Piece> pieces,
      absl::Duration timeout = absl::InfiniteDuration());

  // The same bytes to every peer: as a message, or as a put.
  Op<PerRank<void>> Multicast(
      Bytes message, Tag tag = {},
      absl::Duration timeout = absl::InfiniteDuration());
  Op<PerRank<void>> Multicast(
      LocalSlice from, absl::Span<const RemoteSlice> to,
      absl::Duration timeout = absl::InfiniteDuration());

  // Endpoint::Close on every peer.
  Op<PerRank<void>> Close();

  // ---- Collectives ----
  //
  // Every member makes the same calls in the same order. A call counts even if
  // it fails, times out or is cancelled: what arrives late for it is discarded,
  // and the next one is unaffected. They never take the user's messages.
  // FailedPrecondition, which does not count, while another is pending.

  // Every member's bytes, the caller's included. They are copied during the
  // call. A dead or silent member fails only its own entry.
  Op<PerRank<std::string>> AllGather(Bytes mine, absl::Duration timeout);

  // Every peer's key, unpacked on its endpoint; the caller's own is empty. The
  // second form gives each peer a key of its own, such as a grant's.
  Op<PerRank<RemoteKey>> ExchangeKeys(const MemoryHandle& mine,
                                      absl::Duration timeout);
  Op<PerRank<RemoteKey>> ExchangeKeys(absl::Span<const std::string> packed_keys,
                                      absl::Duration timeout);

  // OK once every member has called it, after log2(size()) rounds, rounded up.
  // A member that is lost or late fails it for all whom that leaves in doubt.
  // The error starts with that member's rank, or else names both ends of a
  // connection that was lost between two others. It does not complete puts:
  // Flush first.
  Op<void> Barrier(absl::Duration timeout);

  // Fills every member's slice from the root's. Members pass the bytes on as
  // they come, and each sends about one copy, whatever the group's size.
  //
  // OK once this member has all the bytes, and has sent its share. A member
  // that is lost, late or gives up fails it for those that it was to feed; one
  // that is lost or stops reading, for its own feeders too. The error starts
  // with that rank, and the slice then holds nothing of use. InvalidArgument if
  // members disagree on the size or the root, though the latter can also show
  // as a timeout.
  Op<void> Broadcast(int root, LocalSlice slice, absl::Duration timeout);

 private:
  explicit Group(internal::GroupState* state) : state_(state) {}

  internal::Owner<internal::GroupState> state_;
  Endpoint nobody_;
};

}  // namespace weft

#endif  // WEFT_TRANSPORT_GROUP_H_
