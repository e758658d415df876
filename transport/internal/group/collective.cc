#include "weft/transport/internal/group/collective.h"

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/group/group_lane.h"
#include "weft/transport/internal/group/group_state.h"
#include "weft/transport/internal/group/group_wire.h"
#include "weft/transport/internal/group/inbox.h"
#include "weft/transport/message.h"
#include "weft/transport/op.h"
#include "weft/transport/task.h"

namespace weft::internal {

Collective::Collective(GroupState& group, GroupStep step,
                       std::vector<int> recipients, absl::Duration timeout)
    : group_(&group),
      step_(step),
      sequence_(group.next_sequence++),
      deadline_(timeout),
      recipients_(std::move(recipients)) {
  group.collecting = true;
}

Collective::~Collective() {
  if (!group_) return;
  if (sent_ < recipients_.size()) SendFailure(GaveUp());
  group_->collecting = false;
}

void Collective::Send(std::string_view body) {
  const int rank = recipients_[sent_++];
  Scope& sends = group_->sends[rank];
  Endpoint& peer = group_->endpoints[rank];
  if (step_ == GroupStep::kStart) {
    BreakOffChunks(rank);
    sends.Add(SendOnGroupLane(
        peer, EncodeGroupMessage(GroupStep::kLeave, 0, {}), {}));
  }
  Op<void> send =
      SendOnGroupLane(peer, EncodeGroupMessage(step_, sequence_, body), {});
  if (send && !OpAccess::State(send)->done()) return sends.Add(std::move(send));
  // A refusal, as of a body that is too long, leaves the endpoint usable.
  if (const absl::Status refusal = std::move(send).Take(); !refusal.ok()) {
    sends.Add(SendOnGroupLane(
        peer, EncodeGroupFailure(step_, sequence_, refusal), {}));
  }
}

void Collective::SendFailure(const absl::Status& failure) {
  while (sent_ < recipients_.size()) SendFailure(recipients_[sent_++], failure);
}

void Collective::SendFailure(int rank, const absl::Status& failure) {
  group_->sends[rank].Add(
      SendOnGroupLane(group_->endpoints[rank],
                      EncodeGroupFailure(step_, sequence_, failure), {}));
}

void Collective::BreakOffChunks(int rank) {
  for (size_t i = 0; i < kReceivesAhead; ++i) {
    group_->sends[rank].Add(
        SendOnGroupLane(group_->endpoints[rank], std::string(), kBrokenOffTag));
  }
}

absl::Status Collective::GaveUp() const {
  return AboutRank(name(), group_->rank, absl::AbortedError("it gave up"));
}

absl::Status Collective::Unheard(const absl::Status& cause) {
  if (absl::IsDeadlineExceeded(cause)) {
    return absl::DeadlineExceededError("no word from it before the timeout");
  }
  if (absl::IsOutOfRange(cause)) {
    return absl::UnavailableError("it has closed the group");
  }
  return cause;
}

Task<absl::StatusOr<GroupMessage>> Collective::NextMessage(int rank) {
  Inbox& inbox = group_->inboxes[rank];
  if (std::optional<GroupMessage> kept = inbox.TakeKept()) {
    co_return *std::move(kept);
  }
  for (;;) {
    absl::StatusOr<Message> message =
        co_await inbox.Receive().WithTimeout(deadline_.left());
    if (!message.ok()) co_return Unheard(message.status());
    // The others are left over from a broadcast.
    if (message->tag == Tag{}) {
      co_return DecodeGroupMessage(std::move(message->bytes));
    }
  }
}

Task<absl::StatusOr<GroupMessage>> Collective::Receive(int rank) {
  for (;;) {
    absl::StatusOr<GroupMessage> message = co_await NextMessage(rank);
    if (!message.ok()) co_return message;
    if (step_ == GroupStep::kStart && message->step != step_) continue;
    if (message->step == GroupStep::kLeave) {
      group_->inboxes[rank].Keep(*std::move(message));
      co_return absl::UnavailableError("it has moved on to another group");
    }
    if (message->sequence < sequence_) continue;
    if (message->sequence == sequence_ && message->step == step_) {
      co_return message;
    }
    absl::Status mismatch = absl::FailedPreconditionError(absl::StrFormat(
        "its collective number %d is %s, and this member's number %d is %s; "
        "all must make the same calls in the same order",
        message->sequence, StepName(message->step), sequence_, name()));
    if (message->sequence > sequence_)
      group_->inboxes[rank].Keep(*std::move(message));
    co_return mismatch;
  }
}

Task<void> Collective::Drain() {
  // Only recipients read in this call, so an older send to another may stay.
  for (const int rank : recipients_) {
    // A send that fails is its reader's to report.
    (co_await group_->sends[rank].Join().WithTimeout(deadline_.left()))
        .IgnoreError();
  }
}

}  // namespace weft::internal
