#include "weft/transport/internal/connection/notices.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/transport/bytes.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/connection/both_ops.h"
#include "weft/transport/internal/session/lane_sender.h"
#include "weft/transport/internal/session/session.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {
namespace {

NoticeTerms TermsFor(OneSidedOp::Kind kind, OpState& transfer,
                     const OneSidedOp* state, size_t size) {
  if (transfer.done()) return {};
  if (kind == OneSidedOp::Kind::kGet) {
    return {.after = &transfer, .yields = true};
  }
  // Only on the checked path can a refusal come after the notice has left.
  if (state == nullptr || !(state->framed || state->queued())) return {};
  if (size > NoticeTerms::kMaxChecked) return {.after = &transfer};
  return {.put = state->number};
}

}  // namespace

absl::Status CheckNotice(Connection& connection, const Notice& notice) {
  const uint64_t limit = std::min<uint64_t>(
      Notice::kMaxSize, connection.lanes().max_message_size());
  if (notice.bytes().size() <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the notice has %d bytes, and %s is %d", notice.bytes().size(),
      limit == Notice::kMaxSize ? "the limit" : "max_message_size", limit));
}

Op<void> Announce(Connection& connection, const char* name,
                  OneSidedOp::Kind kind, Op<void> transfer, OneSidedOp* state,
                  const Notice& notice) {
  Session& session = connection.session();
  if (!session.failed() && (state == nullptr || !state->failed)) {
    const Bytes bytes = notice.bytes();
    ++session.counters().messages_sent;
    session.counters().message_bytes_sent += bytes.size();
    if (connection.revocations().has_news()) {
      connection.revocations().Announce();
    }
    OpState* const gate = connection.one_sided().Gate();
    const NoticeTerms terms =
        TermsFor(kind, *OpAccess::State(transfer), state, bytes.size());
    Op<void> sent = connection.lanes()
                        .sender(kMessageLane)
                        .Send(name,
                              {.parts = {&bytes, 1},
                               .size = bytes.size(),
                               .tag = notice.tag(),
                               .notice = &terms},
                              gate);
    // Or notices could pile up behind a peer that does not read.
    if (sent && !sent.done()) {
      if (state != nullptr && terms.after == nullptr) {
        state->notice = Ref(OpAccess::State(sent));
      }
      transfer = Both(connection, name, std::move(transfer), std::move(sent));
    }
  }
  connection.AfterCall();
  return connection.Sent(std::move(transfer));
}

}  // namespace weft::internal
