#include "weft/transport/internal/connection/connection.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/loop/context.h"

namespace weft::internal {
namespace {

// How long to hold a link whose outcome is known here, for the peer's sake.
constexpr absl::Duration kGrace = absl::Seconds(1);

absl::Status RejectionFrom(const Frame& frame, std::string_view text) {
  auto code = absl::StatusCode::kUnavailable;
  for (const auto known : {absl::StatusCode::kPermissionDenied,
                           absl::StatusCode::kFailedPrecondition}) {
    if (frame.value == static_cast<uint64_t>(known)) code = known;
  }
  return {code, "the peer refused: " + Quote(text)};
}

void FinishAll(List<SessionOp>& ops, const absl::Status& status) {
  while (SessionOp* op = ops.front()) op->FinishWith(status);
}

}  // namespace

// ---- Opening ----

class Connection::OpenOp final : public SessionOp {
 public:
  explicit OpenOp(Connection* connection)
      : SessionOp(*connection, connection->dialler_ ? "Connect" : "Accept"),
        endpoint_(OwnerAccess::Make<Endpoint>(connection)) {
    set_value(&endpoint_);
  }

 private:
  void Withdraw() override {
    Unlink();
    session_.Abort("it was cancelled while connecting");
  }

  Endpoint endpoint_;
};

Connection::Connection(EventLoop& loop, Opening opening)
    : Session(loop, std::move(opening.peer)),
      writer_(*this),
      one_sided_(*this, writer_),
      senders_{{{*this, writer_, kStreamLane},
                {*this, writer_, kMessageLane},
                {*this, writer_, kGroupLane}}},
      receivers_{
          {{*this, kStreamLane}, {*this, kMessageLane}, {*this, kGroupLane}}},
      responder_(*this, writer_),
      dialler_(opening.dialler),
      invitation_(opening.invitation),
      id_(dialler_ ? RandomId() : 0) {}

Op<Endpoint> Connection::Open(EventLoop& loop, Opening opening,
                              LinkFactory make_link) {
  // Counts references; the Endpoint takes the first.
  auto* connection = new Connection(loop, std::move(opening));
  auto* op = loop.NewOp<OpenOp>(connection);
  connection->opening_.PushBack(op);
  loop.Add(*connection);
  connection->StartTimer(loop.context()->options.connect_timeout);
  if (auto link = make_link(*connection); link.ok()) {
    connection->link_ = *std::move(link);
  } else {
    connection->Fail(link.status());
    connection->End(connection->failure_);
  }
  return OpAccess::Wrap<Endpoint>(op);
}

void Connection::OnConnected() {
  if (phase_ == Phase::kLinking) phase_ = Phase::kGreeting;
  Activate();
}

void Connection::OnHello(const Frame& frame, std::string_view payload) {
  if (frame.value != kHelloMagic || frame.length > Frame::kMaxWhole) {
    return Fail(absl::UnavailableError("the peer does not speak Weft"));
  }
  const absl::StatusOr<Hello> hello = Hello::Decode(payload);
  if (!hello.ok()) return Reject(hello.status());
  if (hello->invitation != invitation_) {
    return Reject(absl::PermissionDeniedError(
        "the two sides do not hold each other's tickets"));
  }
  peer_ = *hello;
  hello_received_ = true;
  if (!dialler_) id_ = peer_.connection;
  for (LaneSender& sender : senders_) sender.Open(peer_.window);
}

void Connection::Greet() {
  if (!hello_sent_ && (dialler_ || hello_received_)) {
    hello_sent_ = true;
    traits_ = link_->traits();
    one_sided_.Open();
    const Description link = link_->Describe();
    description_ = {context_->backend,
                    link.peer.empty() ? description_.peer : link.peer,
                    link.device, link.lanes, link.rdma};
    const Hello hello = {context_->incarnation, id_, invitation_,
                         context_->options.window,
                         context_->options.max_message_size};
    writer_.AddControl({FrameType::kHello, 0, 0, kHelloMagic}, hello.Encode());
  }
  if (dialler_ && hello_received_) {
    writer_.AddControl({FrameType::kReady});
    phase_ = Phase::kOpen;
  }
  writer_.Flush();
}

// ---- Input ----

void Connection::OnBytes(std::span<const std::byte> bytes) {
  if (failed()) return;
  parser_.Feed(bytes,
               [this](const Frame& frame, std::span<const std::byte> payload) {
                 OnFrame(frame, payload);
                 return !failed();
               });
  responder_.Unpin();
  Activate();
}

inline void Connection::OnFrame(const Frame& frame,
                                std::span<const std::byte> payload) {
  if (phase_ == Phase::kOpen) [[likely]] {
    switch (frame.type) {
      case FrameType::kData:
        if (frame.detail >= kLaneCount) break;
        receivers_due_ = true;
        return receivers_[frame.detail].OnData(payload);
      case FrameType::kPut:
        return responder_.OnPut(frame.value, payload);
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
  }
  OnControl(frame, payload);
}

void Connection::OnControl(const Frame& frame,
                           std::span<const std::byte> payload) {
  const std::string_view text(reinterpret_cast<const char*>(payload.data()),
                              payload.size());
  const FrameType type = frame.type;
  if (type == FrameType::kReject) return Fail(RejectionFrom(frame, text));

  if (phase_ != Phase::kOpen) {
    if (type == FrameType::kHello && !hello_received_) {
      OnHello(frame, text);
    } else if (type == FrameType::kReady && hello_sent_ && !dialler_) {
      phase_ = Phase::kOpen;
    } else {
      Fail(absl::UnavailableError("the peer does not speak Weft"));
    }
  } else if (type == FrameType::kCredit && frame.detail < kLaneCount) {
    senders_[frame.detail].OnCredit(frame.value);
  } else if (type == FrameType::kEnd) {
    receivers_[kStreamLane].End(absl::OkStatus());
  } else if (type == FrameType::kClose) {
    if (!close_.peer_closed() && !closing_) {
      status_ = Annotate(
          Name(), absl::UnavailableError("the peer has closed the connection"));
      dropped_ = !one_sided_.all_issued() || !Drained();
    }
    close_.OnFrame(frame);
  } else {
    Violation(absl::StrFormat("a frame of type %d", static_cast<int>(type)));
  }
}

void Connection::OnFailure(absl::Status status) {
  link_failed_ = true;
  // After its Close, the peer's hanging up is the normal end.
  if (!close_.peer_closed() || absl::IsPermissionDenied(status)) Fail(status);
  Activate();
}

// ---- Output ----

void Connection::SendOrFail() {
  if (failed()) {
    if (phase_ != Phase::kOver) PumpFailure();
  } else if (epoch_ != loop_->epoch()) {
    epoch_ = loop_->epoch();
    writer_.Flush();
  } else {
    loop_->SendLater(*this);
  }
}

void Connection::Pump() {
  ++pumps_;
  // With one operation at a time, all that an event leaves to do is to end it.
  if (opened_ && status_.ok() && one_sided_.all_issued() && SendersIdle() &&
      responder_.idle() && writer_.idle() &&
      (!receivers_due_ || ReceiversIdle())) [[likely]] {
    receivers_due_ = false;
    return one_sided_.Collect();
  }
  PumpInFull();
}

[[gnu::noinline]] void Connection::PumpInFull() {
  const Ref<Session> keep(this);
  if (phase_ == Phase::kGreeting && !failed()) Greet();
  if (phase_ == Phase::kOpen) {
    if (!opening_.empty()) {
      opened_ = true;
      timer_.Stop();
      context_->Log(absl::LogSeverity::kInfo,
                    "connected: " + description_.ToString());
      opening_.front()->Finish();
    }
    writer_.Collect();
    one_sided_.Collect();
    if (receivers_due_) {
      for (LaneReceiver& receiver : receivers_) {
        receiver.Settle();
        if (!failed() && !link_failed_) receiver.ReturnCredit(writer_);
      }
      receivers_due_ = false;
    }
    if (!failed() && !link_failed_) PumpSources();
  }
  if (failed()) return PumpFailure();
  if (closing_ || close_.peer_closed()) PumpClose();
}

inline bool Connection::SendersIdle() const {
  static_assert(kLaneCount == 3);
  return senders_[0].idle() && senders_[1].idle() && senders_[2].idle();
}

inline bool Connection::ReceiversIdle() const {
  return receivers_[0].idle() && receivers_[1].idle() && receivers_[2].idle();
}

inline void Connection::PumpSources() {
  if (!(one_sided_.all_issued() && SendersIdle()) && !close_.closed() &&
      (closing_ || !close_.peer_closed())) {
    // The first may fill the link, so they take turns to be first.
    constexpr int kSources = kLaneCount + 2;
    turn_ = (turn_ + 1) % kSources;
    for (int source = turn_, left = kSources; left > 0; --left) {
      source < kLaneCount    ? senders_[source].Pump()
      : source == kLaneCount ? one_sided_.Pump()
                             : responder_.Pump();
      if (++source == kSources) source = 0;
    }
  } else {
    responder_.Pump();
  }
  writer_.Flush();
}

void Connection::Tick() {
  if (std::exchange(pumps_, 0) > 0) return;
  one_sided_.Trim();
  responder_.Trim();
}

// ---- Closing ----

Op<void> Connection::Close() {
  if (!closing_ && !failed()) {
    closing_ = true;
    status_ = Annotate(
        Name(), absl::FailedPreconditionError("the endpoint was closed here"));
    for (LaneReceiver& receiver : receivers_) receiver.Discard(status_);
    receivers_due_ = true;
    if (phase_ != Phase::kOver) {
      StartTimer(context_->options.close_timeout);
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
  auto* op = loop_->NewOp<EndOp>(*this, name, &list == &closers_);
  phase_ == Phase::kOver ? op->FinishWith(result) : list.PushBack(op);
  return OpAccess::Wrap<void>(op);
}

void Connection::PumpClose() {
  if (link_failed_) return End(absl::OkStatus());
  if (!close_.closed() && !dropped_) {
    // The answer to the peer's Close vouches for posted puts too.
    if (!close_flush_) {
      close_flush_ = one_sided_.Flush("Close");
      writer_.Flush();
    }
    if (!closing_) StartTimer(kGrace);
    if (!Drained()) return;
  }

  if (const std::optional<Frame> frame = close_.Next(LaneBytesReceived())) {
    writer_.AddControl(*frame);
    writer_.Flush();
  }
  if (close_.MayHangUp(LaneBytesReceived())) return End(absl::OkStatus());
  // The clean end shows only once the peer has hung up. Any sooner, a reader
  // that exits on seeing it could cut off the answer to the peer's Close.
  if (close_.peer_closed() &&
      (!closing_ || close_.Delivered(LaneBytesSent()))) {
    StartTimer(kGrace);
  }
}

void Connection::PumpFailure() {
  if (!rejection_.ok() && !link_failed_) {
    const absl::Status why = std::exchange(rejection_, absl::OkStatus());
    writer_.AddControl(
        {FrameType::kReject, 0, 0, static_cast<uint64_t>(why.code())},
        std::string(why.message()));
    phase_ = Phase::kRejecting;
    StartTimer(kGrace);
  }
  if (phase_ == Phase::kRejecting && !link_failed_) return writer_.Flush();
  End(failure_);
}

// The earliest holds.
void Connection::StartTimer(absl::Duration timeout) {
  const Instant deadline = After(timeout);
  if (!timer_.started() || deadline < timer_.deadline()) {
    loop_->timers().Start(timer_, deadline);
  }
}

void Connection::OnTimeout() {
  const TransportOptions& options = context_->options;
  if (phase_ == Phase::kOpen && close_.peer_closed() && !failed()) {
    return End(absl::OkStatus());
  }
  Fail(absl::DeadlineExceededError(
      phase_ == Phase::kOpen
          ? absl::StrFormat("the peer did not confirm the close within "
                            "close_timeout (%s); is its worker progressing?",
                            absl::FormatDuration(options.close_timeout))
          : absl::StrFormat("no answer within connect_timeout (%s); is the "
                            "peer accepting, and its worker progressing?",
                            absl::FormatDuration(options.connect_timeout))));
  End(failure_);
}

void Connection::Abort(std::string_view why) {
  const Ref<Session> keep(this);
  const std::string text =
      absl::StrFormat("%s: the endpoint was aborted: %s", Name(), why);
  if (!failed() && !closing_) status_ = absl::FailedPreconditionError(text);
  closing_ = true;
  if (phase_ != Phase::kOver) {
    const absl::Status error = failed() ? failure_ : absl::CancelledError(text);
    for (LaneReceiver& receiver : receivers_) receiver.Discard(error);
    End(error);
  }
  for (LaneReceiver& receiver : receivers_) receiver.Discard(status_);
}

void Connection::End(const absl::Status& error) {
  if (phase_ == Phase::kOver) return;
  const Ref<Session> keep(this);
  if (phase_ == Phase::kOpen || phase_ == Phase::kRejecting) {
    writer_.Collect();
    one_sided_.Collect();
  }
  phase_ = Phase::kOver;
  outcome_ = error;
  close_result_ = error.ok() ? CloseResult() : failed() ? error : status_;
  timer_.Stop();
  Leave();
  responder_.RevokeAll();
  link_.reset();

  // Only now does the fabric hold no buffer.
  const absl::Status unfinished =
      error.ok() ? Annotate(Name(), absl::UnavailableError(
                                        "the peer has closed the connection"))
                 : error;
  one_sided_.End(unfinished);
  for (LaneSender& sender : senders_) sender.End(unfinished);
  // After the queues, which a failed loan would take its operation off.
  writer_.End(error.ok() ? close_result_ : error);
  for (LaneReceiver& receiver : receivers_) receiver.End(error);
  while (KeyState* key = keys_.PopFront()) key->segments.clear();
  close_flush_ = {};
  FinishAll(opening_, error);
  FinishAll(closers_, error.ok() ? close_result_ : error);
  FinishAll(watchers_, error);
  if (failed()) {
    context_->Log(absl::LogSeverity::kWarning, std::string(failure_.message()));
  }
}

bool Connection::Drained() const {
  return close_flush_.done() && SendersIdle();
}

absl::Status Connection::CloseResult() const {
  if (!dropped_ && close_.Delivered(LaneBytesSent()) &&
      (close_.seen() || (Drained() && one_sided_.idle()))) {
    return absl::OkStatus();
  }
  return Annotate(Name(),
                  absl::UnavailableError(
                      "the peer closed before it had all that was sent"));
}

uint64_t Connection::LaneBytesSent() const {
  uint64_t total = 0;
  for (const LaneSender& sender : senders_) total += sender.sent();
  return total;
}

uint64_t Connection::LaneBytesReceived() const {
  uint64_t total = 0;
  for (const LaneReceiver& receiver : receivers_) total += receiver.received();
  return total;
}

void Release(Connection* connection) {
  connection->Abort("it was destroyed");
  connection->Unref();
}

}  // namespace weft::internal
