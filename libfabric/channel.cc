#include "weft/libfabric/channel.h"

#include <rdma/fabric.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "weft/transport/internal/base/random.h"

namespace weft::libfabric {
namespace {

using Kind = Outbox::Kind;

// Room for half a window of whole messages. More would only leave the cache.
size_t StageSize(const Ticket& own) {
  return size_t{own.message_size} * (own.depth / 2) +
         Outbox::kCapacity * Outbox::kSmall;
}

// The level at which a write is sure to take effect before what follows it.
uint64_t LandedLevel(const Domain& domain) {
  const fi_info& info = domain.info();
  const uint64_t order = info.tx_attr->msg_order;
  const bool ordered = (order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW)) != 0 &&
                       (order & FI_ORDER_SAW) != 0 &&
                       info.ep_attr->max_order_waw_size >= kOverflowRing;
  return ordered ? domain.provider().sent : FI_DELIVERY_COMPLETE;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Channel>> Channel::Open(Endpoint& endpoint,
                                                       Ticket& own) {
  const auto buffers =
      endpoint.Allocate(StageSize(own) + size_t{own.message_size} * own.depth,
                        FI_SEND | FI_RECV | FI_WRITE);
  if (!buffers.ok()) return buffers.status();
  const auto overflow = endpoint.Allocate(kOverflowWord + kOverflowRing,
                                          FI_REMOTE_WRITE | FI_REMOTE_READ);
  if (!overflow.ok()) return overflow.status();
  own.link = static_cast<uint32_t>(internal::RandomId());
  own.overflow = overflow->start;
  auto channel = std::make_unique<Channel>(endpoint, own, *buffers, *overflow);
  for (size_t slot = 0; slot < own.depth; ++slot) {
    if (!channel->PostReceive(slot)) return endpoint.failure();
  }
  return channel;
}

Channel::Channel(Endpoint& endpoint, const Ticket& own,
                 const Endpoint::Memory& buffers,
                 const Endpoint::Memory& overflow)
    : endpoint_(endpoint),
      own_(own),
      buffers_(buffers),
      outbox_(endpoint, buffers, StageSize(own),
              LandedLevel(endpoint.domain())),
      reader_(overflow.data) {}

// Only one side speaks first, so RxM's two connections never cross.
void Channel::SetPeer(const Ticket& peer, bool greets) {
  peer_ = peer;
  peer_.depth = std::min(peer.depth, Ticket::kMaxDepth);
  peer_.message_size = std::min(peer.message_size, own_.message_size);
  if (greets) Say(Header::kWantsAnswer);
}

bool Channel::PostReceive(size_t slot) {
  if (endpoint_.Receive(Buffer(slot), buffers_.descriptor, receives_[slot])) {
    return true;
  }
  endpoint_.Fail(absl::UnavailableError("the provider refused a receive"));
  return false;
}

std::span<std::byte> Channel::Buffer(size_t slot) const {
  return {buffers_.data + StageSize(own_) + slot * own_.message_size,
          own_.message_size};
}

// ---- Sending ----

std::span<std::byte> Channel::Reserve() {
  reserved_ = nullptr;
  // A buffer that was never sent may have kept it from ending.
  if (writer_.episode != 0) TendOverflow();
  size_t header = sizeof(Header);
  size_t size = credits() > kKeptCredits ? peer_.message_size : 0;
  if (writer_.episode != 0) [[unlikely]] {
    // With credits, it is about to end.
    header = 0;
    size = size > 0 || !stretched_
               ? 0
               : std::min<size_t>(peer_.message_size, writer_.room());
  }
  // The spare places are for a write that wraps, the word, and empty messages.
  if (size >= backend::Link::kMinReserve) {
    reserved_ = outbox_.Stage(size, /*spare=*/4);
  }
  blocked_ = reserved_ == nullptr;
  if (blocked_) return {};
  return {reserved_ + header, size - header};
}

Header Channel::NextHeader(size_t bytes, uint8_t flags) {
  sizes_[sent_ % sizes_.size()] = static_cast<uint32_t>(bytes);
  told_ = received_;
  owes_answer_ = false;
  return {peer_.link, writer_.published, reader_.read(), sent_++,
          told_,      writer_.episode,   flags};
}

void Channel::Send(size_t size) {
  std::byte* const start = std::exchange(reserved_, nullptr);
  unfinished_ += size;
  if (!stretched_) [[likely]] {
    const Header header = NextHeader(size, std::exchange(next_flags_, 0));
    std::memcpy(start, &header, sizeof(header));
    return outbox_.Add(Kind::kMessage, sizeof(header) + size, size);
  }
  while (size > 0) {
    const uint32_t at = writer_.written % kOverflowRing;
    const size_t piece = std::min<size_t>(size, kOverflowRing - at);
    outbox_.Add(
        Kind::kOverflow, piece, piece,
        {peer_.overflow.address + kOverflowWord + at, peer_.overflow.key});
    writer_.written += static_cast<uint32_t>(piece);
    size -= piece;
  }
}

uint64_t Channel::bytes_held() const {
  if (!endpoint_.domain().provider().sends_at_once) return unfinished_;
  return outbox_.refused_bytes() + (writer_.written - writer_.published);
}

// A buffer that is reserved may yet need two places.
bool Channel::HasPlace() const {
  return outbox_.size() + 2 < Outbox::kCapacity;
}

// The credit before the last always announces an episode, in case of a Stretch.
void Channel::Say(uint8_t flags) {
  if (credits() == kKeptCredits && writer_.episode == 0) writer_.Start();
  const Header header = NextHeader(0, flags);
  outbox_.AddSmall(Kind::kMessage, &header, sizeof(header), 0);
}

void Channel::WriteWord() {
  const uint64_t word = writer_.word();
  writing_word_ = true;
  outbox_.AddSmall(Kind::kWord, &word, sizeof(word), writer_.landed,
                   peer_.overflow);
}

void Channel::Stretch() {
  if (writer_.episode == 0 && credits() == kKeptCredits && HasPlace()) Say();
  stretched_ = writer_.episode != 0;
}

size_t Channel::unconfirmed() const {
  size_t bytes = writer_.written - writer_.read;
  for (uint8_t message = confirmed_; message != sent_; ++message) {
    bytes += sizes_[message % sizes_.size()];
  }
  return bytes;
}

void Channel::Ask() {
  if (asked_ == sent_ || credits() < kKeptCredits || !HasPlace()) return;
  Say(Header::kWantsAnswer);
  asked_ = sent_;
}

void Channel::Probe() {
  if (!busy()) WriteWord();
}

// ---- After a poll ----

bool Channel::Collect(backend::LinkEvents& events) {
  while (receives_[oldest_receive_].done && intact_) {
    const size_t slot = oldest_receive_;
    if (++oldest_receive_ == own_.depth) oldest_receive_ = 0;
    OnMessage(Buffer(slot).first(receives_[slot].size), events);
    receives_[slot].done = false;
    if (endpoint_.failure().ok()) PostReceive(slot);
  }
  if (reader_.watching() && intact_ && !reader_.Watch(events)) Malformed();

  RetireSends();
  if (outbox_.refused()) outbox_.Post();
  if (writer_.episode != 0) TendOverflow();
  if ((owes_answer_ ||
       static_cast<uint8_t>(received_ - told_) >= own_.depth / 2) &&
      credits() > 0 && HasPlace()) {
    Say();
  }
  if (!blocked_ || Reserve().empty()) return false;
  reserved_ = nullptr;
  return true;
}

void Channel::OnMessage(std::span<const std::byte> message,
                        backend::LinkEvents& events) {
  Header header = {};
  std::memcpy(&header, message.data(),
              std::min(message.size(), sizeof(header)));
  // The peer of an earlier endpoint at this address may still be calling.
  if (message.size() < sizeof(header) || header.link != own_.link) return;
  if (header.sequence != received_ ||
      static_cast<uint8_t>(header.received - confirmed_) >
          static_cast<uint8_t>(sent_ - confirmed_) ||
      header.overflow_read - writer_.read > writer_.written - writer_.read) {
    return Malformed();
  }
  if (!std::exchange(greeted_, true)) events.OnConnected();
  ++received_;
  confirmed_ = header.received;
  if (confirmed_ == sent_) asked_.reset();
  writer_.read = header.overflow_read;
  owes_answer_ |= (header.flags & Header::kWantsAnswer) != 0;
  if (!reader_.OnMessage(header.overflow_written, header.episode, events)) {
    return Malformed();
  }
  if (message.size() > sizeof(header)) {
    events.OnBytes(message.subspan(sizeof(header)));
  }
}

void Channel::RetireSends() {
  while (const Outbox::Item* const item = outbox_.Retire()) {
    if (item->kind == Kind::kMessage) {
      unfinished_ -= item->value;
    } else if (item->kind == Kind::kOverflow) {
      writer_.landed += item->value;
    } else {
      unfinished_ -=
          item->value - std::exchange(writer_.published, item->value);
      writing_word_ = false;
    }
  }
}

void Channel::TendOverflow() {
  if (!HasPlace()) return;
  if (writer_.published != writer_.written) {
    if (writer_.published != writer_.landed && !writing_word_) WriteWord();
  } else if (credits() > kKeptCredits && reserved_ == nullptr) {
    writer_.episode = 0;
    stretched_ = false;
    Say(std::exchange(next_flags_, 0));
  }
}

void Channel::Malformed() {
  intact_ = false;
  endpoint_.Fail(absl::UnavailableError(
      "a message was lost, or the peer broke the libfabric protocol"));
}

}  // namespace weft::libfabric
