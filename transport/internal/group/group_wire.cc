#include "weft/transport/internal/group/group_wire.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/codec.h"
#include "weft/transport/internal/base/text.h"

namespace weft::internal {
namespace {

constexpr size_t kMaxPrintable = 2000;

std::string Encode(GroupStep step, absl::StatusCode code, uint64_t sequence,
                   std::string_view rest) {
  std::string bytes = Encoder()
                          .Add<uint8_t>(kGroupVersion)
                          .Add<uint8_t>(static_cast<uint8_t>(step))
                          .Add<uint8_t>(static_cast<uint8_t>(code))
                          .Add<uint64_t>(sequence)
                          .Finish();
  bytes.append(rest);
  return bytes;
}

// Unlike Quote, leaves backslashes alone, so that a reason does not grow as
// members pass it on.
std::string Printable(std::string_view text) {
  std::string printable;
  for (const char c : text.substr(0, kMaxPrintable)) {
    if (c >= ' ' && c <= '~') {
      printable.push_back(c);
    } else {
      absl::StrAppendFormat(&printable, "\\x%02x", static_cast<uint8_t>(c));
    }
  }
  return printable;
}

absl::Status Malformed() {
  return absl::InvalidArgumentError("its group message is malformed");
}

}  // namespace

const char* StepName(GroupStep step) {
  switch (step) {
    case GroupStep::kJoin:
      return "Join";
    case GroupStep::kLeave:
    case GroupStep::kStart:
      return "FromEndpoints";
    case GroupStep::kAllGather:
      return "AllGather";
    case GroupStep::kKeys:
      return "ExchangeKeys";
    case GroupStep::kBarrier:
      return "Barrier";
    case GroupStep::kBroadcast:
      return "Broadcast";
  }
  return "an unknown collective";
}

std::string EncodeGroupMessage(GroupStep step, uint64_t sequence,
                               std::string_view body) {
  return Encode(step, absl::StatusCode::kOk, sequence, body);
}

std::string EncodeGroupFailure(GroupStep step, uint64_t sequence,
                               const absl::Status& failure) {
  return Encode(step, failure.code(), sequence, std::string(failure.message()));
}

absl::StatusOr<GroupMessage> DecodeGroupMessage(std::string bytes) {
  Decoder decoder(bytes);
  const auto version = decoder.Read<uint8_t>();
  if (decoder.ok() && version != kGroupVersion) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "it speaks version %d of the group protocol, and this member %d",
        version, kGroupVersion));
  }
  const auto step = static_cast<GroupStep>(decoder.Read<uint8_t>());
  const auto code = static_cast<absl::StatusCode>(decoder.Read<uint8_t>());
  const auto sequence = decoder.Read<uint64_t>();
  if (!decoder.ok() || code > absl::StatusCode::kUnauthenticated) {
    return Malformed();
  }
  if (code != absl::StatusCode::kOk) {
    return GroupMessage{step, sequence,
                        absl::Status(code, Printable(decoder.rest()))};
  }
  bytes.erase(0, bytes.size() - decoder.rest().size());
  return GroupMessage{step, sequence, std::move(bytes)};
}

std::string EncodeIntroduction(const Introduction& member) {
  const int64_t patience = std::clamp<int64_t>(
      absl::ToInt64Milliseconds(member.patience), 0, UINT32_MAX);
  Encoder encoder;
  encoder.Add<uint32_t>(static_cast<uint32_t>(member.rank))
      .Add<uint32_t>(static_cast<uint32_t>(member.size))
      .Add<uint32_t>(static_cast<uint32_t>(patience))
      .AddString(member.job_id)
      .Add<uint32_t>(static_cast<uint32_t>(member.tickets.size()));
  for (const std::string& ticket : member.tickets) encoder.AddString(ticket);
  return encoder.Finish();
}

absl::StatusOr<Introduction> DecodeIntroduction(std::string_view bytes) {
  Decoder decoder(bytes);
  Introduction member;
  member.rank = static_cast<int>(decoder.Read<uint32_t>());
  member.size = static_cast<int>(decoder.Read<uint32_t>());
  member.patience = absl::Milliseconds(decoder.Read<uint32_t>());
  member.job_id = decoder.ReadString();
  const auto count = decoder.Read<uint32_t>();
  for (uint32_t i = 0; i < count && decoder.ok(); ++i) {
    member.tickets.emplace_back(decoder.ReadString());
  }
  if (!decoder.finished() || member.rank < 0 || member.rank >= member.size ||
      (count != 0 && count != static_cast<uint32_t>(member.size))) {
    return Malformed();
  }
  return member;
}

absl::StatusOr<Introduction> DecodeJoin(std::string bytes) {
  const absl::StatusOr<GroupMessage> message =
      DecodeGroupMessage(std::move(bytes));
  if (!message.ok()) return message.status();
  if (message->step != GroupStep::kJoin) return Malformed();
  if (!message->body.ok()) return message->body.status();
  return DecodeIntroduction(*message->body);
}

std::string EncodeLoss(const Loss& loss) {
  return Encoder()
      .Add<uint32_t>(static_cast<uint32_t>(loss.reporter))
      .Add<uint32_t>(static_cast<uint32_t>(loss.lost))
      .Finish();
}

absl::StatusOr<Loss> DecodeLoss(std::string_view bytes, int size) {
  Decoder decoder(bytes);
  const auto reporter = decoder.Read<uint32_t>();
  const auto lost = decoder.Read<uint32_t>();
  if (!decoder.ok() || std::cmp_greater_equal(std::max(reporter, lost), size)) {
    return Malformed();
  }
  return Loss{static_cast<int>(reporter), static_cast<int>(lost)};
}

std::string EncodeBroadcastPlan(const BroadcastPlan& plan) {
  return Encoder()
      .Add<uint32_t>(plan.root)
      .Add<uint64_t>(plan.size)
      .Add<uint64_t>(plan.chunk)
      .Finish();
}

absl::StatusOr<BroadcastPlan> DecodeBroadcastPlan(std::string_view bytes) {
  Decoder decoder(bytes);
  BroadcastPlan plan;
  plan.root = static_cast<int>(decoder.Read<uint32_t>());
  plan.size = decoder.Read<uint64_t>();
  plan.chunk = decoder.Read<uint64_t>();
  if (!decoder.ok() || plan.chunk == 0) return Malformed();
  return plan;
}

absl::Status CheckSameGroup(const Introduction& self,
                            const Introduction& other) {
  if (other.job_id != self.job_id) {
    return absl::InvalidArgumentError(
        absl::StrFormat("rank %d has job id %s, but rank %d has %s", other.rank,
                        Quote(other.job_id), self.rank, Quote(self.job_id)));
  }
  if (other.size != self.size) {
    return absl::InvalidArgumentError(
        absl::StrFormat("rank %d has world size %d, but rank %d has %d",
                        other.rank, other.size, self.rank, self.size));
  }
  if (other.tickets.size() != self.tickets.size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("rank %d and rank %d call different Join functions",
                        other.rank, self.rank));
  }
  return absl::OkStatus();
}

absl::Status AboutRank(std::string_view call, int rank,
                       const absl::Status& status) {
  if (status.ok()) return status;
  return Annotate(absl::StrFormat("%s: rank %d", call, rank), status);
}

}  // namespace weft::internal
