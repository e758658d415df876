// Ordered bytes over a queue pair's sends, with credits for its receives.
//
// Each side keeps a fixed number of receives posted. One has a small buffer of
// the channel's own, or, while the peer sends in bulk, a large one from the
// engine's pool. A credit says which, so no send ever finds the peer unready.
//
// A sender keeps its last credit for the goodbye, and the one before it for
// returning credits. Two sides that both wait cannot both have spent that one:
// the credits that it carried arrive after the other side's last send.

#ifndef WEFT_VERBS_CHANNEL_H_
#define WEFT_VERBS_CHANNEL_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "weft/transport/internal/base/fifo.h"
#include "weft/transport/link.h"
#include "weft/verbs/buffers.h"
#include "weft/verbs/queue_pair.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {

class Channel {
 public:
  enum class Arrival { kBytes, kGoodbye, kMalformed };

  // Posts the receives, so `queue_pair` is past RESET. It has to be destroyed
  // or reset before the channel is destroyed.
  static absl::StatusOr<std::unique_ptr<Channel>> Create(QueuePair& queue_pair,
                                                         BufferPools& pools);
  Channel(QueuePair& queue_pair, BufferPools& pools, Slab own);
  ~Channel();

  // Takes the first credits.
  void SetPeer(const Terms& peer);

  // As backend::Link's.
  std::span<std::byte> Reserve();
  size_t Borrowable(size_t staged, const backend::Loan& loan);
  void Send(size_t staged, const backend::Loan& loan);
  // True, once, when Reserve has failed and would now succeed.
  bool Unblocked();

  // Takes the oldest receive. `bytes` is valid until the next call that posts.
  Arrival OnReceived(uint32_t size, std::span<const std::byte>& bytes);
  // Retires the sends up to `sequence`. Returns how many had loans.
  size_t OnSent(uint16_t sequence);
  bool all_sent() const { return sends_.empty(); }

  // The rest use a credit, so they void a buffer from Reserve.
  bool owes_credits() const { return owed_ >= depth_ / 2; }
  void ReturnCredits();
  // Probes the peer. If nothing was sent since the last call, gives up the
  // large buffers that this channel holds on either side.
  void Tick();
  void Probe();
  // The last send, for which there is always room.
  void SayGoodbye();

 private:
  struct Sent {
    Buffer buffer;  // Empty if the send holds none.
    bool loan;
  };

  bool CanSend(size_t credits_to_keep) const;
  Buffer Stage(bool large);
  void Release(const Buffer& stage);
  // Posts every receive that is owed.
  Credits PostReceives();
  void SendHeader(Header::Kind kind, Credits credits);
  // Posts `request` as the next send, at the price of a credit.
  void Post(ibv_send_wr& request, const Sent& sent);

  QueuePair& queue_pair_;
  BufferPools& pools_;
  const Slab own_;  // Stages, then headers, then the small receive buffers.
  const uint32_t inline_size_;
  const uint16_t depth_;
  uint16_t peer_depth_ = 0;

  internal::Fifo<bool> credits_;  // Whether each is for a large buffer.
  internal::Fifo<Sent> sends_;
  uint16_t sequence_ = 0;  // Of the last send.
  int unsignalled_ = 0;
  Buffer reserved_;
  size_t next_stage_ = 0;
  size_t small_stages_ = 0;  // In use.
  size_t large_stages_ = 0;
  bool blocked_ = false;
  bool active_ = false;  // Whether Reserve was called since the last Tick.

  internal::Fifo<Buffer> receives_;
  uint16_t owed_;  // Receives to post.
  size_t next_receive_ = 0;
  size_t large_receives_ = 0;
  // How many more short messages it takes to end the use of large buffers.
  size_t bulk_ = 0;
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_CHANNEL_H_
