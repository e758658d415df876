#include "weft/transport/internal/group/barrier.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/group/collective.h"
#include "weft/transport/internal/group/group_lane.h"
#include "weft/transport/internal/group/group_state.h"
#include "weft/transport/internal/group/group_wire.h"
#include "weft/transport/task.h"

namespace weft::internal {
namespace {

// The news of a death may reach one member a moment before the next.
constexpr absl::Duration kTimeToAgree = absl::Milliseconds(200);

// Passes on that this member has no word from `rank`, and gives its own error.
absl::Status Report(Collective& call, int rank, const absl::Status& cause) {
  GroupState& group = call.group();
  const Endpoint& endpoint = group.endpoints[rank];
  absl::Status own = AboutRank(call.name(), rank, cause);
  if (AbortedByPeer(endpoint)) {
    call.SendFailure(AboutRank(call.name(), group.rank,
                               absl::UnavailableError(absl::StrFormat(
                                   "member %d has dropped it", rank))));
  } else if (absl::IsUnavailable(endpoint.status())) {
    call.SendToRest(EncodeLoss({group.rank, rank}));
  } else {
    call.SendFailure(own);
  }
  return own;
}

// One member's word is not enough: it may be the one that was cut off.
Task<absl::Status> Judge(Collective& call, Loss loss) {
  GroupState& group = call.group();
  const int suspect = loss.lost == group.rank ? loss.reporter : loss.lost;
  Endpoint& endpoint = group.endpoints[suspect];
  (co_await endpoint.WhenClosed().WithTimeout(kTimeToAgree)).IgnoreError();
  if (!endpoint.status().ok()) {
    co_return AboutRank(call.name(), suspect, endpoint.status());
  }
  co_return absl::UnavailableError(absl::StrFormat(
      "%s: rank %d has lost its connection to rank %d, which this member still "
      "has",
      call.name(), loss.reporter, loss.lost));
}

Task<absl::Status> Disseminate(Collective call) {
  const int rank = call.group().rank;
  const int size = call.group().size;
  absl::Status status;
  for (int distance = 1; distance < size && status.ok(); distance *= 2) {
    if (distance > 1) call.Send({});
    const int behind = (rank + size - distance) % size;
    const absl::StatusOr<GroupMessage> message = co_await call.Receive(behind);
    if (!message.ok()) {
      status = Report(call, behind, message.status());
    } else if (!message->body.ok()) {
      status = message->body.status();  // It names its first cause already.
    } else if (!message->body->empty()) {
      const absl::StatusOr<Loss> loss = DecodeLoss(*message->body, size);
      status = AboutRank(call.name(), behind, loss.status());
      if (!loss.ok()) break;
      call.SendToRest(*message->body);
      status = co_await Judge(call, *loss);
    }
  }
  call.SendFailure(status);
  co_await call.Drain();
  co_return status;
}

}  // namespace

Task<absl::Status> StartBarrier(GroupState& group, absl::Duration timeout) {
  std::vector<int> ahead;
  for (int distance = 1; distance < group.size; distance *= 2) {
    ahead.push_back((group.rank + distance) % group.size);
  }
  Collective call(group, GroupStep::kBarrier, std::move(ahead), timeout);
  if (group.size > 1) call.Send({});
  return Disseminate(std::move(call));
}

}  // namespace weft::internal
