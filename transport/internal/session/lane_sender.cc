#include "weft/transport/internal/session/lane_sender.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "weft/transport/internal/base/codec.h"
#include "weft/transport/internal/base/pooled_array.h"
#include "weft/transport/internal/base/ref.h"

namespace weft::internal {
namespace {

void StoreMessageHeader(std::byte* to, const Outgoing& outgoing) {
  StoreLittle(to, uint64_t{outgoing.size});
  StoreLittle(to + 8, static_cast<uint64_t>(outgoing.tag));
}

}  // namespace

class LaneSender::SendOp final : public MultipartOp {
 public:
  SendOp(Session& session, const char* name, OpState* gate)
      : MultipartOp(session, name), gate(gate) {}

  void Fill(const Outgoing& outgoing, size_t header_size) {
    StoreMessageHeader(header_.data(), outgoing);
    current = std::span(header_).first(header_size);
    size = unsent = header_size + outgoing.size;
    region = outgoing.region;
    if (outgoing.parts.size() != 1) {
      rest_ = copy_.Copy(executor().pool(), outgoing.parts);
    } else {
      if (outgoing.owner != nullptr) text_ = std::move(*outgoing.owner);
      only_ = outgoing.owner != nullptr ? Bytes(text_) : outgoing.parts[0];
      rest_ = {&only_, 1};
    }
    Advance(0);
  }

  void Advance(size_t count) {
    unsent -= count;
    current = current.subspan(count);
    for (; current.empty() && !rest_.empty(); rest_ = rest_.subspan(1)) {
      current = {rest_[0].data(), rest_[0].size()};
    }
  }

  Ref<OpState> gate;
  bool* shuts_down = nullptr;  // The lane's flag, if this ends the stream.
  std::span<const std::byte> current;
  const backend::Region* region = nullptr;
  size_t size = 0;
  size_t unsent = 0;

 private:
  bool half_sent() const override { return unsent != 0 && unsent != size; }
  void Withdraw() override {
    if (shuts_down != nullptr) *shuts_down = false;
    MultipartOp::Withdraw();
  }

  std::span<const Bytes> rest_;
  std::array<std::byte, kMessageHeaderSize> header_;
  Bytes only_;
  PooledArray copy_;
  std::string text_;
};

Op<void> LaneSender::Send(const char* name, const Outgoing& outgoing,
                          OpState* gate) {
  if (gate == nullptr && queue_.empty() && SendAtOnce(outgoing)) {
    return session_.loop().OkOp();
  }
  auto* op = session_.loop().NewOp<SendOp>(session_, name, gate);
  op->Fill(outgoing, header_size());
  return Enqueue(op);
}

bool LaneSender::SendAtOnce(const Outgoing& outgoing) {
  const size_t size = header_size() + outgoing.size;
  if (size == 0) return true;
  if (size >= FrameWriter::kMinLoan || size > limit_ - sent_) return false;
  if (!writer_.ReadyOrStall() || Frame::kSize + size > writer_.room()) {
    return false;
  }

  std::byte* to = writer_.Extend(FrameType::kData, lane_, size);
  if (lane_ != kStreamLane) StoreMessageHeader(to, outgoing);
  to += header_size();
  for (const Bytes part : outgoing.parts) {
    to = std::copy(part.begin(), part.end(), to);
  }
  sent_ += size;
  return true;
}

Op<void> LaneSender::Shutdown(OpState* gate) {
  auto* op = session_.loop().NewOp<SendOp>(session_, "StreamShutdown", gate);
  shut_down_ = true;
  op->shuts_down = &shut_down_;
  return Enqueue(op);
}

Op<void> LaneSender::Enqueue(SendOp* op) {
  const bool first = queue_.empty();
  queue_.PushBack(op);
  if (first) PumpQueue(kChunk);
  return OpAccess::Wrap<void>(op);
}

void LaneSender::PumpQueue(size_t chunk) {
  size_t budget = chunk + kMessageHeaderSize;
  while (auto* op = static_cast<SendOp*>(queue_.front())) {
    if (op->gate && !op->gate->done()) return;
    if (op->unsent == 0) {
      if (op->shuts_down != nullptr) writer_.AddControl({FrameType::kEnd});
      op->LeaveQueue();
      continue;
    }

    // A send that has not started can be cancelled without harm, so one of
    // moderate size waits until there is credit for all of it.
    const bool whole = op->unsent == op->size && op->size <= peer_window_ / 2;
    const uint64_t credit = limit_ - sent_;
    if (credit < (whole ? op->size : 1)) {
      if (!std::exchange(starved_, true)) ++session_.counters().credit_stalls;
      return;
    }
    starved_ = false;
    if (budget < std::min(op->current.size(), FrameWriter::kMinLoan)) {
      return session_.Activate();
    }

    if (!writer_.ReadyOrStall()) return;
    const size_t count = FrameSome(*op, std::min<uint64_t>(credit, budget));
    op->Advance(count);
    sent_ += count;
    budget -= count;
  }
}

size_t LaneSender::FrameSome(SendOp& op, size_t most) {
  const auto bytes = op.current.first(std::min(op.current.size(), most));
  const size_t lent =
      loans_.Lend({FrameType::kData, lane_}, {bytes, op.region}, op);
  if (lent > 0) return lent;
  const size_t count = std::min(bytes.size(), writer_.room() - Frame::kSize);
  std::memcpy(writer_.Extend(FrameType::kData, lane_, count), bytes.data(),
              count);
  return count;
}

void LaneSender::End(const absl::Status& error) { FailQueue(queue_, error); }

}  // namespace weft::internal
