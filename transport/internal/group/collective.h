// One member's part in one collective call.
//
// Members number their calls alike, and every message carries that number, so
// a reader discards what an abandoned call left. A member sends each message
// that it owes even if the call fails or is cancelled, with the reason in place
// of the body, so that its peers need not wait for their timeouts.

#ifndef WEFT_TRANSPORT_INTERNAL_GROUP_COLLECTIVE_H_
#define WEFT_TRANSPORT_INTERNAL_GROUP_COLLECTIVE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/deadline.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/group/group_state.h"
#include "weft/transport/internal/group/group_wire.h"
#include "weft/transport/task.h"

namespace weft::internal {

class Collective {
 public:
  // The group has no other. `recipients` are owed a message each, in order.
  Collective(GroupState& group, GroupStep step, std::vector<int> recipients,
             absl::Duration timeout);
  Collective(Collective&&) = default;
  ~Collective();

  GroupState& group() const { return *group_; }
  const char* name() const { return StepName(step_); }
  uint64_t sequence() const { return sequence_; }
  absl::Duration time_left() const { return deadline_.left(); }

  // What the others are told if this member's call is cancelled.
  absl::Status GaveUp() const;
  // Words the failure of a receive from a member.
  static absl::Status Unheard(const absl::Status& cause);

  // To the next recipient.
  void Send(std::string_view body);
  // Each goes to all that are still owed a message.
  void SendToRest(std::string_view body) {
    while (sent_ < recipients_.size()) Send(body);
  }
  void SendFailure(const absl::Status& failure);
  // To one that has had its message.
  void SendFailure(int rank, const absl::Status& failure);
  // Ends the receives with which that member may be waiting for chunks.
  void BreakOffChunks(int rank);

  // That member's message for this call, which may report a failure. Waits
  // until the deadline. The Collective must not move meanwhile.
  Task<absl::StatusOr<GroupMessage>> Receive(int rank);

  // Done when the sends have left or the deadline has passed, so that no peer
  // depends on this member's further progress.
  Task<void> Drain();

 private:
  Task<absl::StatusOr<GroupMessage>> NextMessage(int rank);

  Ref<GroupState> group_;
  GroupStep step_;
  uint64_t sequence_;
  Deadline deadline_;
  std::vector<int> recipients_;
  size_t sent_ = 0;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_GROUP_COLLECTIVE_H_
