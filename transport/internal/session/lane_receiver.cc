#include "weft/transport/internal/session/lane_receiver.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/codec.h"
#include "weft/transport/internal/host/copy.h"
#include "weft/transport/internal/session/session_op.h"

namespace weft::internal {

class LaneReceiver::ReceiveOp final : public SessionOp {
 public:
  ReceiveOp(LaneReceiver& lane, Kind kind, MutableBytes into)
      : SessionOp(lane.session_, kNames[static_cast<size_t>(kind)]),
        kind(kind),
        into(into),
        lane_(lane) {
    set_value(kind == Kind::kStreamRecv ? static_cast<void*>(&filled)
              : kind == Kind::kRecv     ? static_cast<void*>(&message)
                                        : static_cast<void*>(&info));
  }

  const Kind kind;
  const MutableBytes into;
  size_t filled = 0;
  MessageInfo info;
  Message message;

 private:
  static constexpr std::array kNames = {"StreamRecv", "StreamRecvAll", "Recv",
                                        "RecvInto", "Peek"};

  void Withdraw() override {
    Unlink();
    lane_.TakeBack(*this);
    lane_.Settle();
  }

  LaneReceiver& lane_;
};

LaneReceiver::LaneReceiver(Session& session, Lane lane, bool& due)
    : session_(session),
      due_(due),
      lane_(lane),
      unread_(session.loop().pool()),
      capacity_(
          LaneCapacity(WindowOf(lane, session.context()->options.window))),
      step_(capacity_ - WindowOf(lane, session.context()->options.window)),
      limit_(capacity_) {}

LaneReceiver::ReceiveOp* LaneReceiver::front() const {
  return static_cast<ReceiveOp*>(receives_.front());
}

OpState* LaneReceiver::Receive(Kind kind, MutableBytes into) {
  auto* op = session_.loop().NewOp<ReceiveOp>(*this, kind, into);
  receives_.PushBack(op);
  // Nothing can end it yet, unless it needs no bytes.
  if (!unread_.empty() || ended_ || header_size_ != 0 || into.empty() ||
      (ahead_ != nullptr && ahead_->header_size_ != 0)) {
    SettleReceives();
  }
  return op;
}

size_t LaneReceiver::BytesOf(const OpState& receive) {
  return static_cast<const ReceiveOp&>(receive).filled;
}

void LaneReceiver::OnData(std::span<const std::byte> bytes) {
  due_ = true;
  received_ += bytes.size();
  if (received_ > limit_) return session_.Violation("data beyond its credit");
  if (discarding_) {
    consumed_ = received_;
    return;
  }
  if (ended_) return session_.Violation("data after the end of the stream");
  if (unread_.empty()) bytes = bytes.subspan(Deliver(bytes));
  if (bytes.empty()) return;
  unread_.Append(bytes);
  if (follower_ != nullptr) follower_->DeliverAhead();
}

void LaneReceiver::OnAbandoned(uint64_t size) {
  due_ = true;
  if (discarding_) return;
  if (size > unread_.size()) {
    ReceiveOp* const op = front();
    const size_t filled = op == nullptr ? 0 : op->filled;
    if (size != header_size_ + partial_.size() + filled + unread_.size()) {
      return session_.Violation("the end of a message that had not begun");
    }
    if (op != nullptr) op->filled = 0;
    header_size_ = 0;
    peeked_ = false;
    std::string().swap(partial_);
    size = unread_.size();
  }
  unread_.DropBack(size);
  consumed_ += size;
}

void LaneReceiver::Skip(size_t size) {
  due_ = true;
  received_ += size;
  consumed_ += size;
  if (received_ > limit_) session_.Violation("data beyond its credit");
}

std::span<std::byte> LaneReceiver::Place() const {
  const ReceiveOp* op = front();
  if (op == nullptr || !unread_.empty() || ended_) return {};
  size_t end = op->into.size();
  if (lane_ != kStreamLane) {
    if (op->kind != Kind::kRecvInto || header_size_ < header_.size() ||
        next_.size > end || !partial_.empty()) {
      return {};
    }
    end = next_.size;
  }
  return {op->into.data() + op->filled,
          std::min<uint64_t>(end - op->filled, limit_ - received_)};
}

void LaneReceiver::OnPlaced(size_t size) {
  due_ = true;
  received_ += size;
  consumed_ += size;
  front()->filled += size;
  Deliver({});
}

void LaneReceiver::SettleReceives() {
  DeliverUnread();
  if (ended_) FailReceives();
  if (CreditDue()) {
    due_ = true;
    session_.Activate();
  }
}

void LaneReceiver::DeliverUnread() {
  if (discarding_) return;
  if (ahead_ != nullptr && ahead_->header_size_ != 0) DeliverAhead();
  while (!unread_.empty() && !receives_.empty()) {
    const size_t count = Deliver(unread_.front());
    if (count == 0) break;
    unread_.Consume(count);
  }
  ReceiveOp* op = front();
  if (op != nullptr && op->kind == Kind::kStreamRecv && op->filled > 0) {
    Complete(*op);
  }
  // Some receives need no bytes: a Peek, or one for an empty message.
  Deliver({});
}

// Each receive that moves to the other lane ends there at once.
void LaneReceiver::DeliverAhead() {
  while (ahead_->HasWholeMessage() && !receives_.empty()) {
    OpState* op = front();
    if (peeked_ || front()->filled > 0) op = receives_.next(op);
    if (op == nullptr) return;
    op->Unlink();
    ahead_->receives_.PushBack(op);
    ahead_->SettleReceives();
  }
}

bool LaneReceiver::HasWholeMessage() {
  while (header_size_ < header_.size() && !unread_.empty()) {
    const size_t count = ReadHeader(unread_.front());
    unread_.Consume(count);
    consumed_ += count;
  }
  return header_size_ == header_.size() && unread_.size() >= next_.size;
}

size_t LaneReceiver::Deliver(std::span<const std::byte> bytes) {
  const size_t count =
      lane_ == kStreamLane ? DeliverStream(bytes) : DeliverMessages(bytes);
  consumed_ += count;
  return count;
}

size_t LaneReceiver::DeliverStream(std::span<const std::byte> bytes) {
  size_t count = 0;
  while (ReceiveOp* op = front()) {
    const size_t size =
        std::min(bytes.size() - count, op->into.size() - op->filled);
    CopyBytes(op->into.data() + op->filled, bytes.data() + count, size);
    op->filled += size;
    count += size;
    if (op->filled < op->into.size()) break;
    Complete(*op);
  }
  return count;
}

size_t LaneReceiver::DeliverMessages(std::span<const std::byte> bytes) {
  size_t count = 0;
  while (ReceiveOp* op = front()) {
    if (header_size_ < header_.size()) {
      count += ReadHeader(bytes.subspan(count));
      if (header_size_ < header_.size()) break;
    }
    if (next_.size > session_.context()->options.max_message_size) {
      session_.Violation("a message over the agreed maximum");
      break;
    }
    op->info = next_;
    if (op->kind == Kind::kPeek) {
      peeked_ = true;
      op->Finish();
    } else if (op->kind == Kind::kRecvInto && next_.size > op->into.size()) {
      peeked_ = true;
      op->Finish(session_.Refusal(
          op->name(), absl::ResourceExhaustedError(absl::StrFormat(
                          "the next message has %d bytes and the buffer %d; "
                          "it stays queued",
                          next_.size, op->into.size()))));
    } else {
      count += Fill(*op, bytes.subspan(count));
      if (op->filled < next_.size) break;
      header_size_ = 0;
      peeked_ = false;
      Complete(*op);
    }
  }
  return count;
}

size_t LaneReceiver::ReadHeader(std::span<const std::byte> bytes) {
  const std::byte* header = bytes.data();
  const size_t count = std::min(bytes.size(), header_.size() - header_size_);
  if (count < header_.size()) {
    std::copy_n(bytes.data(), count, &header_[header_size_]);
    header = header_.data();
  }
  header_size_ += count;
  if (header_size_ == header_.size()) {
    next_ = {LoadLittle<uint64_t>(header),
             Tag{LoadLittle<uint64_t>(header + 8)}};
  }
  return count;
}

size_t LaneReceiver::Fill(ReceiveOp& op, std::span<const std::byte> bytes) {
  if (op.kind == Kind::kRecvInto) {
    if (!partial_.empty()) [[unlikely]] {
      op.filled =
          std::exchange(partial_, {})
              .copy(reinterpret_cast<char*>(op.into.data()), op.into.size());
    }
    const size_t count = std::min(bytes.size(), next_.size - op.filled);
    CopyBytes(op.into.data() + op.filled, bytes.data(), count);
    op.filled += count;
    return count;
  }
  const size_t count = std::min(bytes.size(), next_.size - partial_.size());
  // The size is only the peer's word: memory follows the bytes that come.
  if (partial_.size() + count > partial_.capacity()) {
    partial_.reserve(std::min<uint64_t>(
        next_.size, std::max<uint64_t>(capacity_, 8 * partial_.size())));
  }
  if (count > 0) {
    partial_.append(reinterpret_cast<const char*>(bytes.data()), count);
  }
  if (partial_.size() == next_.size) {
    op.filled = partial_.size();
    op.message.bytes.swap(partial_);
  }
  return count;
}

void LaneReceiver::Complete(ReceiveOp& op) {
  session_.traffic().received.Add(op.filled);
  Counters& counters = session_.counters();
  if (lane_ == kStreamLane) {
    counters.stream_bytes_received += op.filled;
  } else if (lane_ != kGroupLane) {
    ++counters.messages_received;
    counters.message_bytes_received += op.filled;
  }
  op.message.tag = op.info.tag;
  op.Finish();
}

// Returns to the lane what an unfinished receive has taken.
void LaneReceiver::TakeBack(ReceiveOp& op) {
  unread_.Prepend({op.into.data(), op.filled});
  consumed_ -= op.filled;
  op.filled = 0;
}

// Nothing more will come, so the first receive cannot finish as it stands.
void LaneReceiver::FailReceives() {
  while (ReceiveOp* op = front()) {
    if (op->kind == Kind::kStreamRecv && end_.ok()) {
      Complete(*op);
    } else {
      const size_t had = op->filled;
      TakeBack(*op);
      if (!end_.ok()) {
        op->FinishWith(end_);
      } else {
        op->Finish(session_.Refusal(
            op->name(),
            absl::OutOfRangeError(
                lane_ == kStreamLane
                    ? absl::StrFormat("the stream ended after %d of %d bytes",
                                      had, op->into.size())
                    : "the peer has closed, and has no more messages")));
      }
    }
    DeliverUnread();  // The next may be content with what that one gave back.
  }
}

void LaneReceiver::End(const absl::Status& status) {
  if (ended_) return;
  ended_ = true;
  end_ = status;
  Settle();
}

void LaneReceiver::Discard(const absl::Status& error) {
  ended_ = discarding_ = due_ = true;
  end_ = error;
  while (ReceiveOp* op = front()) op->FinishWith(error);
  unread_.Clear();
  std::string().swap(partial_);
  consumed_ = received_;
}

}  // namespace weft::internal
