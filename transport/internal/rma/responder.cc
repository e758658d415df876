#include "weft/transport/internal/rma/responder.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "weft/transport/internal/base/codec.h"

namespace weft::internal {

void Responder::Revoke(GrantState& grant) {
  grants_.erase(grant.key.secret);
  grant.windows.clear();
}

void Responder::RevokeAll() {
  for (const auto& [secret, grant] : grants_) grant->windows.clear();
  grants_.clear();
}

bool Responder::MoveView(uint64_t secret, uint64_t offset, Access need) {
  const auto refuse = [&](const char* why) {
    view_.secret = 0;
    regions_.Unpin();
    session_.Reject(absl::PermissionDeniedError(why));
    return false;
  };
  constexpr const char* kStale = "an access through a stale or revoked key";
  constexpr const char* kOutside = "an access outside the key's memory";

  const RegionState* region = nullptr;
  if (const auto it = grants_.find(secret); it != grants_.end()) {
    const GrantState& grant = *it->second;
    const auto segment = std::partition_point(
        grant.segments.begin(), grant.segments.end(),
        [&](const GrantState::Segment& s) { return s.end <= offset; });
    if (segment == grant.segments.end()) return refuse(kOutside);
    region = segment->region.get();
    view_ = {secret, segment->end - segment->memory.size(), segment->memory,
             grant.key.access, grant.key.atomics == Atomics::kNic};
  } else {
    region = regions_.Find(secret);
    if (region == nullptr) return refuse(kStale);
    if (offset >= region->memory.size()) return refuse(kOutside);
    view_ = {secret, 0, region->memory, region->access, region->nic_atomics};
  }
  if (!regions_.Pin(*region)) return refuse(kStale);
  if (!Allows(view_.access, need)) {
    return refuse("an access beyond the key's rights");
  }
  return true;
}

void Responder::OnAtomic(const Frame& frame,
                         std::span<const std::byte> payload) {
  AtomicRequest request = {.swap = frame.type == FrameType::kCompareSwap};
  if (frame.length != (request.swap ? 2 : 1) * kWordSize) {
    return session_.Violation("a malformed atomic");
  }
  request.operand = LoadLittle<uint64_t>(payload.data());
  if (request.swap)
    request.expected = LoadLittle<uint64_t>(&payload[kWordSize]);

  const std::span<std::byte> word =
      Reach(selected_, frame.value, kWordSize, Access::kReadWrite);
  if (word.empty()) return;
  if (!IsWord(word.data(), word.size()) || view_.nic_atomics) {
    return session_.Violation("an atomic that the key does not allow");
  }
  Owe({0, request.Apply(word.data()), kWordSize, Answer::kWord});
}

void Responder::OnSync() {
  if (!answers_.empty() && answers_.back().kind == Answer::kAck) {
    ++answers_.back().value;
  } else {
    Owe({0, 1, 0, Answer::kAck});
  }
}

void Responder::Serve() {
  size_t spent = 0;
  while (!answers_.empty()) {
    if (FrameWriter::Enough(spent, kChunk)) {
      session_.Activate();
      break;
    }
    // Sending is a system call, which a dying handle should not wait for.
    if (writer_.room() < FrameWriter::kMinRoom) Unpin();
    if (!writer_.Ready()) break;

    Answer& answer = answers_.front();
    if (answer.kind == Answer::kAck) {
      writer_.Add({FrameType::kAck, 0, 0, answer.value});
    } else if (answer.kind == Answer::kWord) {
      StoreLittle(writer_.Extend(FrameType::kReply, 0, kWordSize),
                  answer.value);
    } else {
      const std::span<std::byte> memory =
          Reach(answer.secret, answer.value,
                std::min<size_t>(answer.length, writer_.room() - Frame::kSize),
                Access::kRead);
      if (memory.empty()) break;
      CopyFromShared(writer_.Extend(FrameType::kReply, 0, memory.size()),
                     memory.data(), memory.size());
      spent += memory.size();
      answer.value += memory.size();
      answer.length -= static_cast<uint32_t>(memory.size());
      if (answer.length > 0) continue;
      answers_.Pop();
      spent += ServeFromView(spent < kChunk ? kChunk - spent : 0);
      continue;
    }
    answers_.Pop();
  }
  Unpin();
}

// The loop of a batch. It is short, so the CPU overlaps its cache misses.
size_t Responder::ServeFromView(size_t budget) {
  const View view = view_;
  std::byte* const start = writer_.cursor();
  const size_t most = std::min(budget, writer_.room());
  size_t size = 0;
  size_t count = 0;
  for (const size_t owed = answers_.size(); count < owed; ++count) {
    const Answer& answer = answers_[count];
    const uint64_t offset = answer.value - view.begin;
    if (answer.kind != Answer::kBytes || answer.secret != view.secret ||
        offset >= view.memory.size() ||
        answer.length > view.memory.size() - offset ||
        answer.length > most - size) {
      break;
    }
    CopyFromShared(start + size, &view.memory[offset], answer.length);
    size += answer.length;
  }
  answers_.Drop(count);
  writer_.Extend(FrameType::kReply, 0, size);
  return size;
}

}  // namespace weft::internal
