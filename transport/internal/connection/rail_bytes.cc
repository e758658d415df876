#include "weft/transport/internal/connection/rail_bytes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "weft/transport/internal/base/codec.h"
#include "weft/transport/internal/wire/rail_format.h"

namespace weft::internal {
namespace {

constexpr size_t kSocketChunk = size_t{16} << 10;

}  // namespace

RailBytes::RailBytes(RailState& first, LinkSlot* socket)
    : socket_(socket),
      carrier_(&first),
      start_(first.slot->sent()),
      acked_(start_),
      cursor_(start_),
      carried_from_(start_),
      received_(first.slot->received()),
      told_(received_) {
  first.ContinueAt(received_);
}

std::span<std::byte> RailBytes::Reserve() {
  if (flowing()) [[likely]] {
    return reserved_ = carrier_->link().Reserve();
  }
  if (carrier_ != nullptr || !socket_works() || !socket_->flushed()) return {};
  scratch_.resize(kSocketChunk);
  return reserved_ = scratch_;
}

size_t RailBytes::Borrowable(size_t staged, const backend::Loan& loan) {
  return flowing() ? carrier_->link().Borrowable(staged, loan) : 0;
}

void RailBytes::Send(size_t staged, const backend::Loan& loan) {
  kept_.insert(kept_.end(), reserved_.data(), reserved_.data() + staged);
  if (carrier_ == nullptr) [[unlikely]] {
    return PumpSocket();
  }
  if (!loan.bytes.empty()) {
    kept_.insert(kept_.end(), loan.bytes.begin(), loan.bytes.end());
    ++loans_;
  }
  cursor_ = end();
  carrier_->Count(staged + loan.bytes.size());
  carrier_->link().Send(staged, loan);
}

void RailBytes::Stretch() {
  if (carrier_ != nullptr) carrier_->link().Stretch();
}

bool RailBytes::Delivered(uint64_t spare) {
  return acked_ == end() || (flowing() && carrier_->link().Delivered(std::min(
                                              spare, cursor_ - carried_from_)));
}

uint64_t RailBytes::bytes_held() const {
  if (carrier_ == nullptr) return end() - acked_;
  return end() - cursor_ +
         std::min(carrier_->link().bytes_held(), cursor_ - carried_from_);
}

uint64_t RailBytes::loans_returned() const {
  return earlier_loans_ +
         (carrier_ == nullptr ? 0 : carrier_->link().loans_returned());
}

void RailBytes::OnStopped(const RailState& rail) {
  if (&rail != carrier_) return;
  carrier_ = nullptr;
  earlier_loans_ = loans_;
  on_socket_ = 0;
}

void RailBytes::Pump(const RailList& rails) {
  if (carrier_ == nullptr) {
    carrier_ = FirstUp(rails);
    if (carrier_ == nullptr) return PumpSocket();
    started_ = stretched_ = false;
    carried_from_ = cursor_ = acked_;
  }
  while (!flowing()) {
    backend::Link& link = carrier_->link();
    const std::span<std::byte> buffer = link.Reserve();
    // All this has once fitted a link, for a peer that may not be progressing.
    if (buffer.empty()) {
      if (!std::exchange(stretched_, true)) link.Stretch();
      return;
    }
    stretched_ = false;
    const size_t header = std::exchange(started_, true) ? 0 : sizeof(cursor_);
    if (header != 0) StoreLittle(buffer.data(), cursor_);
    const size_t size =
        std::min<size_t>(buffer.size() - header, end() - cursor_);
    std::ranges::copy(From(cursor_).first(size), buffer.data() + header);
    cursor_ += size;
    carrier_->Count(size);
    link.Send(header + size, {});
  }
}

void RailBytes::PumpSocket() {
  on_socket_ = std::max(on_socket_, acked_);
  while (on_socket_ < end() && socket_works()) {
    const std::span<const std::byte> rest = From(on_socket_);
    const size_t size = std::min(rest.size(), kSocketChunk);
    socket_->Say(FrameOf(RailFrame::kBytes, on_socket_),
                 {reinterpret_cast<const char*>(rest.data()), size});
    on_socket_ += size;
  }
}

std::optional<std::span<const std::byte>> RailBytes::Receive(
    uint64_t position, std::span<const std::byte> bytes) {
  if (position > received_) return std::nullopt;
  bytes = bytes.subspan(std::min<uint64_t>(bytes.size(), received_ - position));
  received_ += bytes.size();
  return bytes;
}

bool RailBytes::OnAck(uint64_t position) {
  if (position > end()) return false;
  acked_ = std::max(acked_, position);
  // So that a byte is seldom moved.
  if (4 * (end() - acked_) <= kept_.size()) DropFront();
  return true;
}

// A rail that has begun cannot skip any.
void RailBytes::DropFront() {
  const uint64_t first =
      carrier_ == nullptr ? acked_ : std::min(acked_, cursor_);
  kept_.erase(kept_.begin(),
              kept_.begin() + static_cast<ptrdiff_t>(first - start_));
  start_ = first;
}

void RailBytes::Trim() {
  DropFront();
  kept_.shrink_to_fit();
  if (carrier_ != nullptr) scratch_ = std::vector<std::byte>();
}

}  // namespace weft::internal
