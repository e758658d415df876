// Ordered bytes over a queue pair's sends, with credits for its receives.
//
// Each side keeps a fixed number of receives posted. One has a small buffer of
// the channel's own, or, while the peer sends in bulk, a large one from the
// engine's pool. A credit says which, so no send ever finds the peer unready.
//
// A sender keeps its last credit for the goodbye, and the one before it for
// returning credits. Two sides that both wait cannot both have spent that one:
// the credits that it carried arrive after the other side's last send.
//
// One that has long been out of credits gives up the goodbye to park its bytes:
// see parking.h.

#ifndef WEFT_VERBS_CHANNEL_H_
#define WEFT_VERBS_CHANNEL_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/fifo.h"
#include "weft/transport/link.h"
#include "weft/verbs/buffers.h"
#include "weft/verbs/parking.h"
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
  void Stretch() { stretched_ = true; }
  bool parking() const { return parking_.has_value(); }
  size_t bytes_held() const { return parking_ ? parking_->held().size() : 0; }
  bool Delivered();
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
  // The work of parking, on either side, while there is any.
  bool has_chores() const { return stretched_ || parking_ || fetch_; }
  // Parks, if Stretch has asked for that. Gives the room, or nothing if it has
  // not tried.
  std::optional<size_t> StartParking();
  // Lets the peer at what is parked, once no earlier transfer is `unfinished`.
  void ServeParking(bool unfinished);
  void ServeFetch(absl::FunctionRef<void(std::span<const std::byte>)> deliver);
  // If nothing was sent since the last call, gives up the large buffers that
  // this channel holds on either side.
  void Tick();
  // False if the send queue is full, which does as well.
  bool Probe();
  // The last send. There is room for it unless bytes are parked.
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
  std::span<std::byte> ReserveStage();
  void SendStage(size_t staged, const backend::Loan& loan);
  void SendHeader(Header::Kind kind, Credits credits,
                  std::string_view rest = {});
  // Whether the send of that number is done.
  bool IsSent(uint16_t sequence) const {
    return static_cast<uint16_t>(sequence_ - sequence) >= sends_.size();
  }
  Arrival OnParkingHeader(Header::Kind kind, std::span<const std::byte> rest);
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
  bool probed_ = true;  // Since the last send.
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

  // A probe, and how much to publish once that is done.
  struct Publication {
    uint16_t sequence;
    size_t size;
  };
  bool stretched_ = false;
  std::optional<Parking> parking_;
  std::optional<Publication> publication_;
  std::optional<Fetch> fetch_;
  std::optional<uint16_t> fetching_;  // The sequence of its request.
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_CHANNEL_H_
