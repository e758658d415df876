// The messages between a group's members. All travel on the group lane.

#ifndef WEFT_TRANSPORT_INTERNAL_GROUP_GROUP_WIRE_H_
#define WEFT_TRANSPORT_INTERNAL_GROUP_GROUP_WIRE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/transport/message.h"

namespace weft::internal {

inline constexpr uint8_t kGroupVersion = 1;

enum class GroupStep : uint8_t {
  kJoin = 1,       // An Introduction, and the answer to it.
  kStart = 2,      // An Introduction. Ends what an earlier group left behind.
  kAllGather = 3,  // The member's bytes.
  kKeys = 4,       // A packed key.
  kBarrier = 5,    // Nothing, or a Loss.
  kLeave = 6,      // Nothing. Stops an earlier group from reading the kStart.
  kBroadcast = 7,  // A BroadcastPlan, and then messages with the tags below.
};

// A message with no tag is a GroupMessage. These hold a broadcast's next bytes,
// or are empty and say that no more will come: a GroupMessage then says why.
inline constexpr Tag kChunkTag{1};
inline constexpr Tag kBrokenOffTag{2};
// Receives that wait for chunks at once, so that bytes land in place. A member
// that breaks off, or moves to another group, sends as many of the empty ones.
// Or such a receive could take what comes next.
inline constexpr size_t kReceivesAhead = 8;

// The name of the call that sends it.
const char* StepName(GroupStep step);

// u8 version, u8 step, u8 status code, u64 sequence; then to the end the body
// or, after a code other than OK, the reason.
struct GroupMessage {
  GroupStep step;
  uint64_t sequence;
  absl::StatusOr<std::string> body;
};

std::string EncodeGroupMessage(GroupStep step, uint64_t sequence,
                               std::string_view body);
std::string EncodeGroupFailure(GroupStep step, uint64_t sequence,
                               const absl::Status& failure);
absl::StatusOr<GroupMessage> DecodeGroupMessage(std::string bytes);

// u32 rank, u32 size, u32 patience in milliseconds, the job id, u32 count, and
// that many tickets.
struct Introduction {
  int rank = 0;
  int size = 0;
  absl::Duration patience = {};  // How much longer the member will wait.
  std::string job_id = {};
  std::vector<std::string> tickets = {};  // By rank, if it uses invitations.
};

std::string EncodeIntroduction(const Introduction& member);
absl::StatusOr<Introduction> DecodeIntroduction(std::string_view bytes);
// From a whole kJoin message, or the failure that it reports.
absl::StatusOr<Introduction> DecodeJoin(std::string bytes);

// u32 each: a member that has lost its connection to another.
struct Loss {
  int reporter = 0;
  int lost = 0;
};

std::string EncodeLoss(const Loss& loss);
// InvalidArgument unless both are ranks of a group of `size`.
absl::StatusOr<Loss> DecodeLoss(std::string_view bytes, int size);

// u32, u64, u64.
struct BroadcastPlan {
  int root = 0;
  uint64_t size = 0;
  uint64_t chunk = 0;  // The size of each message but the last.
};

std::string EncodeBroadcastPlan(const BroadcastPlan& plan);
absl::StatusOr<BroadcastPlan> DecodeBroadcastPlan(std::string_view bytes);

// InvalidArgument, naming both, unless they agree on the job and its size.
absl::Status CheckSameGroup(const Introduction& self,
                            const Introduction& other);

// `status` with "call: rank N: " before its message, unless it is OK.
absl::Status AboutRank(std::string_view call, int rank,
                       const absl::Status& status);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_GROUP_GROUP_WIRE_H_
