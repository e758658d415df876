// A RailSet's ordered bytes. They take one rail, and are numbered and kept
// until the peer has them. When that rail stops, those that are kept go again
// on another, behind their position, and the peer drops what it has had.
//
// With no rail left they go on the socket, so that the two sides can bring one
// up. They count as held until then.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_RAIL_BYTES_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_RAIL_BYTES_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "weft/transport/internal/connection/link_slot.h"
#include "weft/transport/internal/connection/rail_state.h"
#include "weft/transport/link.h"

namespace weft::internal {

class RailBytes {
 public:
  // Goes on from where the slot of `first` stands. `socket` may be null.
  RailBytes(RailState& first, LinkSlot* socket);

  // As backend::Link's.
  std::span<std::byte> Reserve();
  size_t Borrowable(size_t staged, const backend::Loan& loan);
  void Send(size_t staged, const backend::Loan& loan);
  void Stretch();
  bool Delivered(uint64_t spare);
  bool may_hold() const { return !flowing() || carrier_->link().may_hold(); }
  uint64_t bytes_held() const;
  uint64_t loans_returned() const;

  // Null while there is none.
  RailState* carrier() const { return carrier_; }
  // Whether Pump has nothing to do.
  bool flowing() const {
    return carrier_ != nullptr && started_ && cursor_ == end();
  }
  // Each needs that no buffer is reserved.
  void Pump(const RailList& rails);
  void OnStopped(const RailState& rail);

  // Gives those that are new, or nothing if some before them are missing.
  std::optional<std::span<const std::byte>> Receive(
      uint64_t position, std::span<const std::byte> bytes);
  // Whether more than `slack` bytes have come since the last TakeAck.
  bool owes_ack(size_t slack) const { return received_ - told_ > slack; }
  uint64_t TakeAck() { return told_ = received_; }
  // False if the peer claims more than was sent.
  bool OnAck(uint64_t position);

  // Gives back the memory that is not in use.
  void Trim();

 private:
  uint64_t end() const { return start_ + kept_.size(); }
  std::span<const std::byte> From(uint64_t position) const {
    return std::span(kept_).subspan(position - start_);
  }
  bool socket_works() const {
    return socket_ != nullptr && socket_->failure().ok();
  }
  void DropFront();
  void PumpSocket();

  LinkSlot* const socket_;
  RailState* carrier_;
  bool started_ = true;     // Whether it has been told the position.
  bool stretched_ = false;  // Since it last took any that were kept.

  // Positions.
  uint64_t start_;          // Of kept_.
  uint64_t acked_;          // The peer has all before it.
  uint64_t cursor_;         // The carrier's next.
  uint64_t carried_from_;   // The carrier's first.
  uint64_t on_socket_ = 0;  // The socket's next.
  uint64_t received_;
  uint64_t told_;

  std::vector<std::byte> kept_;
  std::span<std::byte> reserved_;
  std::vector<std::byte> scratch_;  // What Reserve gives with no carrier.
  uint64_t loans_ = 0;
  uint64_t earlier_loans_ = 0;  // Those of rails that have stopped.
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_RAIL_BYTES_H_
