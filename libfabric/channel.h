// Ordered bytes over an endpoint's messages, with credits for its receives.
//
// The provider matches messages to receives in order, but may complete them in
// any. With credits, none ever finds the peer unready: EFA would then back off
// for the whole peer, and RxM would buffer without bound.
//
// A sender keeps one credit to start an overflow, and its last for returning
// credits. Two sides that both wait cannot both have spent that one: what it
// returned arrives after the other side's last message.

#ifndef WEFT_LIBFABRIC_CHANNEL_H_
#define WEFT_LIBFABRIC_CHANNEL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "weft/libfabric/endpoint.h"
#include "weft/libfabric/outbox.h"
#include "weft/libfabric/overflow.h"
#include "weft/libfabric/wire.h"
#include "weft/transport/link.h"

namespace weft::libfabric {

class Channel {
 public:
  // Posts its receives, and fills in the rest of `own`, which has `depth` and
  // `message_size`. The endpoint is closed before the channel is destroyed.
  static absl::StatusOr<std::unique_ptr<Channel>> Open(Endpoint& endpoint,
                                                       Ticket& own);
  Channel(Endpoint& endpoint, const Ticket& own,
          const Endpoint::Memory& buffers, const Endpoint::Memory& overflow);

  // One side greets the other, which answers. The first message to come makes
  // the link connected.
  void SetPeer(const Ticket& peer, bool greets);

  bool greeted() const { return greeted_; }

  // As backend::Link's.
  std::span<std::byte> Reserve();
  void Send(size_t size);
  void Stretch();
  uint64_t bytes_held() const;

  // After a poll: delivers what has come, retires what has gone, and sends what
  // is owed. Returns whether Reserve, having failed, would now succeed.
  bool Collect(backend::LinkEvents& events);
  void RetireSends();  // Only that part.

  bool busy() const { return outbox_.size() > 0; }
  // Whether there may be work that no event announces.
  bool restless() const { return outbox_.refused() || reader_.watching(); }
  // How many of the last bytes the provider has not reported as sent.
  uint64_t unfinished() const { return unfinished_; }
  // How many bytes the peer's library is not known to have read.
  size_t unconfirmed() const;
  // These have the peer say so when it progresses: by a message of their own,
  // or by the next.
  void Ask();
  void AskWithNext() { next_flags_ = Header::kWantsAnswer; }
  // A write that changes nothing, and that the peer's NIC answers.
  void Probe();

 private:
  static constexpr uint8_t kKeptCredits = 2;

  uint8_t credits() const {
    return static_cast<uint8_t>(peer_.depth - (sent_ - confirmed_));
  }
  Header NextHeader(size_t bytes, uint8_t flags);
  bool HasPlace() const;        // For a Say or a WriteWord.
  void Say(uint8_t flags = 0);  // An empty message.
  std::span<std::byte> Buffer(size_t slot) const;
  bool PostReceive(size_t slot);
  void OnMessage(std::span<const std::byte> message,
                 backend::LinkEvents& events);
  void TendOverflow();
  void WriteWord();
  void Malformed();

  Endpoint& endpoint_;
  const Ticket own_;
  Ticket peer_;
  const Endpoint::Memory buffers_;  // The stage, and then the receives'.
  Outbox outbox_;
  OverflowWriter writer_;
  OverflowReader reader_;

  bool greeted_ = false;
  bool intact_ = true;  // Whether all that has come made sense.
  std::byte* reserved_ = nullptr;
  bool blocked_ = false;    // Whether Reserve has failed.
  bool stretched_ = false;  // Whether this episode carries bytes.
  bool writing_word_ = false;
  uint64_t unfinished_ = 0;
  uint8_t next_flags_ = 0;
  uint8_t sent_ = 0;
  uint8_t confirmed_ = 0;
  std::optional<uint8_t> asked_;  // `sent_`, after the last Ask.
  std::array<uint32_t, Ticket::kMaxDepth> sizes_;  // Of unconfirmed messages.

  std::array<Work, Ticket::kMaxDepth> receives_;
  uint8_t oldest_receive_ = 0;
  uint8_t received_ = 0;
  uint8_t told_ = 0;  // How many of those the peer has heard of.
  bool owes_answer_ = false;
};

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_CHANNEL_H_
