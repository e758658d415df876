#include "weft/transport/internal/connection/connection.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/internal/wire/frame_writer.h"

namespace weft::internal {
namespace {

// How long to hold a link whose outcome is known here, for the peer's sake.
constexpr absl::Duration kGrace = absl::Seconds(1);

void FinishAll(List<SessionOp>& ops, const absl::Status& status) {
  while (SessionOp* op = ops.front()) op->FinishWith(status);
}

}  // namespace

// ---- Opening ----

Connection::Connection(WorkerState& worker, Opening opening)
    : session_(worker, *this, std::move(opening.peer)),
      loans_(session_),
      one_sided_(session_, loans_),
      lanes_(session_, loans_),
      responder_(session_, worker.regions()),
      links_(worker, session_, *this, opening.dialler, opening.invitation),
      held_(opening.held) {}

void Connection::Open(SessionOp& op, absl::FunctionRef<void(LinkSet&)> start) {
  opening_.PushBack(&op);
  session_.loop().Add(*this);
  StartTimer(session_.context()->options.connect_timeout);
  start(links_);
  if (session_.failed()) End(session_.failure());
}

bool Connection::Admit() {
  if (session_.failed() || over()) return false;
  links_.Admit();
  return true;
}

void Connection::OnConnected() {
  if (session_.failed()) return;
  phase_ = Phase::kOpen;
  timer_.Stop();
  one_sided_.Open();
  lanes_.Open(handshake().peer());
  session_.context()->Log(absl::LogSeverity::kInfo,
                          "connected: " + session_.description().ToString());
  Activate();
}

// ---- Input ----

void Connection::OnBytes(std::span<const std::byte> bytes) {
  if (session_.failed()) return;
  parser_.Feed(bytes,
               [this](const Frame& frame, std::span<const std::byte> payload) {
                 OnFrame(frame, payload);
                 return !session_.failed();
               });
  responder_.Unpin();
  Activate();
}

size_t Connection::Places(std::span<std::span<std::byte>> places) {
  const size_t size = parser_.unread();
  if (size < FrameWriter::Gathering::kMinPiece || session_.failed()) return 0;
  const Frame& frame = parser_.current();
  if (frame.type == FrameType::kFill) return responder_.Places(size, places);
  if (frame.type == FrameType::kReply) {
    return one_sided_.checked().Places(size, places);
  }
  if (frame.type != FrameType::kData || frame.detail >= kLaneCount) return 0;
  const std::span<std::byte> place = lanes_.receiver(frame.detail).Place();
  places[0] = place.first(std::min(place.size(), size));
  return place.size() >= FrameWriter::Gathering::kMinPiece ? 1 : 0;
}

void Connection::OnPlaced(size_t size) {
  const Frame& frame = parser_.current();
  if (frame.type == FrameType::kFill) {
    responder_.OnPlaced(size);
    responder_.Unpin();
  } else if (frame.type == FrameType::kReply) {
    one_sided_.checked().OnPlaced(size);
  } else {
    lanes_.receiver(frame.detail).OnPlaced(size);
  }
  parser_.Skip(size);
  if (size > 0) Activate();
}

inline void Connection::OnFrame(const Frame& frame,
                                std::span<const std::byte> payload) {
  switch (frame.type) {
    case FrameType::kData:
      if (frame.detail >= kLaneCount) break;
      return lanes_.receiver(frame.detail).OnData(payload);
    case FrameType::kPut:
      return responder_.OnPut(frame.value, payload);
    case FrameType::kPlace:
      return responder_.OnPlace(frame.value, frame.length);
    case FrameType::kFill:
      return responder_.OnFill(payload);
    case FrameType::kGet:
      return responder_.OnGet(frame.value, frame.length);
    case FrameType::kReply:
      return one_sided_.checked().OnReply(payload);
    case FrameType::kSelect:
      return responder_.OnSelect(frame.value);
    case FrameType::kSync:
      return responder_.OnSync();
    case FrameType::kAck:
      return one_sided_.checked().OnAck(frame.value);
    case FrameType::kFetchAdd:
    case FrameType::kCompareSwap:
      return responder_.OnAtomic(frame, payload);
    default:
      break;
  }
  OnControl(frame, payload);
}

void Connection::OnControl(const Frame& frame,
                           std::span<const std::byte> payload) {
  const std::string_view text(reinterpret_cast<const char*>(payload.data()),
                              payload.size());
  const FrameType type = frame.type;
  if (type == FrameType::kReject) {
    session_.Fail(PeersReason(frame, text));
  } else if (type == FrameType::kCredit && frame.detail < kLaneCount) {
    lanes_.sender(frame.detail).OnCredit(frame.value);
  } else if (type == FrameType::kEnd) {
    lanes_.receiver(kStreamLane).End(absl::OkStatus());
  } else if (type == FrameType::kClose) {
    if (!close_.peer_closed() && !closing_) {
      session_.StopSending(
          absl::UnavailableError("the peer has closed the connection"));
      dropped_ = !one_sided_.all_issued() || !Drained();
    }
    close_.OnFrame(frame);
  } else if (!frame.optional()) {
    session_.Violation(
        absl::StrFormat("a frame of type %d", static_cast<int>(type)));
  }
}

void Connection::OnFailure(absl::Status status) {
  link_failed_ = true;
  // After its Close, the peer's hanging up is the normal end.
  if (!close_.peer_closed() || absl::IsPermissionDenied(status)) {
    session_.Fail(status);
  }
  Activate();
}

// ---- Output ----

Op<void> Connection::Send(Lane lane, const Outgoing& outgoing) {
  if (!lanes_.Accepts(lane, outgoing.size)) [[unlikely]] {
    return lanes_.Refuse(lane, outgoing.size);
  }
  Op<void> op = lanes_.Send(lane, outgoing, one_sided_.Gate());
  AfterCall();
  return op;
}

void Connection::SendOrFail() {
  if (session_.failed()) {
    if (phase_ != Phase::kOver) PumpFailure();
  } else if (epoch_ != session_.loop().epoch()) {
    epoch_ = session_.loop().epoch();
    session_.writer().Flush();
  } else {
    session_.loop().SendLater(*this);
  }
}

void Connection::Pump() {
  ++pumps_;
  // With one operation at a time, all that an event leaves to do is to end it.
  if (opened_ && session_.status().ok() && one_sided_.all_issued() &&
      lanes_.senders_idle() && responder_.idle() && session_.writer().idle() &&
      loans_.idle() && !lanes_.ReceiversBusy()) [[likely]] {
    return one_sided_.Collect();
  }
  PumpInFull();
}

void Connection::PumpInFull() {
  const Ref<Connection> keep(this);
  if (phase_ == Phase::kOpening && links_.awaits_admission() &&
      !session_.failed()) {
    held_ ? FinishAll(opening_, absl::OkStatus()) : links_.Admit();
  }
  if (phase_ == Phase::kOpen) {
    opened_ = true;
    FinishAll(opening_, absl::OkStatus());
    loans_.Collect();
    one_sided_.Collect();
    lanes_.PumpReceivers(!link_failed_);
    if (!session_.failed() && !link_failed_) PumpSources();
  }
  if (session_.failed()) return PumpFailure();
  if (closing_ || close_.peer_closed()) PumpClose();
}

inline void Connection::PumpSources() {
  if (!(one_sided_.all_issued() && lanes_.senders_idle()) && !close_.closed() &&
      (closing_ || !close_.peer_closed())) {
    // The first may fill the link, so they take turns to be first.
    constexpr int kSources = kLaneCount + 2;
    turn_ = (turn_ + 1) % kSources;
    for (int source = turn_, left = kSources; left > 0; --left) {
      source < kLaneCount    ? lanes_.sender(source).Pump()
      : source == kLaneCount ? one_sided_.Pump()
                             : responder_.Pump();
      if (++source == kSources) source = 0;
    }
  } else {
    responder_.Pump();
  }
  session_.writer().Flush();
}

void Connection::Tick() {
  if (std::exchange(pumps_, 0) > 0) return;
  one_sided_.Trim();
  responder_.Trim();
}

// ---- Closing ----

Op<void> Connection::Close() {
  if (!closing_ && !session_.failed()) {
    closing_ = true;
    session_.StopSending(
        absl::FailedPreconditionError("the endpoint was closed here"));
    lanes_.Discard(session_.status());
    if (phase_ != Phase::kOver) {
      StartTimer(session_.context()->options.close_timeout);
      Pump();
    }
  }
  return Await("Close", closers_, close_result_);
}

Op<void> Connection::WhenClosed() {
  return Await("WhenClosed", watchers_, outcome_);
}

Op<void> Connection::Await(const char* name, List<SessionOp>& list,
                           const absl::Status& result) {
  class EndOp final : public SessionOp {
   public:
    EndOp(Session& session, const char* name, bool aborts)
        : SessionOp(session, name), aborts_(aborts) {}

   private:
    void Withdraw() override {
      Unlink();
      if (aborts_) session_.Abort("its Close was cancelled or timed out");
    }
    bool aborts_;
  };
  auto* op = session_.loop().NewOp<EndOp>(session_, name, &list == &closers_);
  phase_ == Phase::kOver ? op->FinishWith(result) : list.PushBack(op);
  return OpAccess::Wrap<void>(op);
}

void Connection::PumpClose() {
  if (link_failed_) return End(absl::OkStatus());
  if (!close_.closed() && !dropped_) {
    // The answer to the peer's Close vouches for posted puts too.
    if (!close_flush_) {
      close_flush_ = one_sided_.Flush("Close");
      session_.writer().Flush();
    }
    if (!closing_) StartTimer(kGrace);
    if (!Drained()) return;
  }

  if (const std::optional<Frame> frame = close_.Next(lanes_.bytes_received())) {
    session_.writer().AddControl(*frame);
    session_.writer().Flush();
  }
  if (close_.MayHangUp(lanes_.bytes_received())) return End(absl::OkStatus());
  // The clean end shows only once the peer has hung up. Any sooner, a reader
  // that exits on seeing it could cut off the answer to the peer's Close.
  if (close_.peer_closed() &&
      (!closing_ || close_.Delivered(lanes_.bytes_sent()))) {
    StartTimer(kGrace);
  }
}

void Connection::PumpFailure() {
  if (const absl::Status why = session_.TakeRejection();
      !why.ok() && !link_failed_) {
    session_.writer().AddControl(
        {FrameType::kReject, 0, 0, static_cast<uint64_t>(why.code())},
        std::string(why.message()));
    phase_ = Phase::kRejecting;
    StartTimer(kGrace);
  }
  if (phase_ == Phase::kRejecting && !link_failed_) {
    return session_.writer().Flush();
  }
  End(session_.failure());
}

// The earliest holds.
void Connection::StartTimer(absl::Duration timeout) {
  const Instant deadline = After(timeout);
  if (!timer_.started() || deadline < timer_.deadline()) {
    session_.loop().timers().Start(timer_, deadline);
  }
}

void Connection::OnTimeout() {
  const TransportOptions& options = session_.context()->options;
  if (phase_ == Phase::kOpen && close_.peer_closed() && !session_.failed()) {
    return End(absl::OkStatus());
  }
  session_.Fail(absl::DeadlineExceededError(
      phase_ == Phase::kOpen
          ? absl::StrFormat("the peer did not confirm the close within "
                            "close_timeout (%s); is its worker progressing?",
                            absl::FormatDuration(options.close_timeout))
          : absl::StrFormat("no answer within connect_timeout (%s); %s",
                            absl::FormatDuration(options.connect_timeout),
                            links_.Awaited())));
  End(session_.failure());
}

void Connection::Abort(std::string_view why) {
  const Ref<Connection> keep(this);
  const std::string text = absl::StrFormat("the endpoint was aborted: %s", why);
  if (!session_.failed() && !closing_) {
    session_.StopSending(absl::FailedPreconditionError(text));
  }
  closing_ = true;
  if (phase_ != Phase::kOver) {
    const absl::Status error =
        session_.failed()
            ? session_.failure()
            : Annotate(session_.Name(), absl::CancelledError(text));
    lanes_.Discard(error);
    End(error);
  }
  lanes_.Discard(session_.status());
}

void Connection::End(const absl::Status& error) {
  if (phase_ == Phase::kOver) return;
  const Ref<Connection> keep(this);
  if (phase_ == Phase::kOpen || phase_ == Phase::kRejecting) {
    loans_.Collect();
    one_sided_.Collect();
  }
  phase_ = Phase::kOver;
  outcome_ = error;
  close_result_ = error.ok()          ? CloseResult()
                  : session_.failed() ? error
                                      : session_.status();
  timer_.Stop();
  Leave();
  responder_.RevokeAll();
  session_.DetachLink();
  links_.Cut();

  // Only now does the fabric hold no buffer.
  const absl::Status unfinished =
      error.ok()
          ? Annotate(session_.Name(), absl::UnavailableError(
                                          "the peer has closed the connection"))
          : error;
  one_sided_.End(unfinished);
  lanes_.EndSenders(unfinished);
  // After the queues, which a failed loan would take its operation off.
  loans_.End(error.ok() ? close_result_ : error);
  lanes_.EndReceivers(error);
  while (KeyState* key = keys_.PopFront()) key->Forget();
  close_flush_ = {};
  FinishAll(opening_, error);
  FinishAll(closers_, error.ok() ? close_result_ : error);
  FinishAll(watchers_, error);
  if (session_.failed()) {
    session_.context()->Log(absl::LogSeverity::kWarning,
                            std::string(session_.failure().message()));
  }
}

bool Connection::Drained() const {
  return close_flush_.done() && lanes_.senders_idle();
}

absl::Status Connection::CloseResult() const {
  if (!dropped_ && close_.Delivered(lanes_.bytes_sent()) &&
      (close_.seen() || (Drained() && one_sided_.idle()))) {
    return absl::OkStatus();
  }
  return Annotate(session_.Name(),
                  absl::UnavailableError(
                      "the peer closed before it had all that was sent"));
}

void Release(Connection* connection) {
  connection->Abort("it was destroyed");
  connection->Unref();
}

}  // namespace weft::internal
