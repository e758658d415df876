// Which of two hosts' ports to pair next. It does no I/O.
//
// A port pairs with those on its subnet. One that has none there is tried with
// the peer's that have none either, since a router may join them. The side with
// fewer ports shares each among several rails. A pair that has not answered
// goes last, and waits ever longer.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_RAIL_PLAN_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_RAIL_PLAN_H_

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "weft/transport/backend.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/internal/wire/rail_format.h"
#include "weft/transport/link.h"

namespace weft::internal {

// Places in the two sides' lists.
struct PortPair {
  uint8_t own = 0;
  uint8_t peer = 0;

  auto operator<=>(const PortPair&) const = default;
};

class RailPlan {
 public:
  // `own` outlives it.
  RailPlan(std::span<const backend::Port> own, PortList peer);

  std::span<const backend::Port> own() const { return own_; }
  const PortList& peer() const { return peer_; }
  // Whether there can be more than one rail. Both sides come to the same.
  bool has_choice() const;
  // This side's devices that pair with one of the peer's `devices`.
  backend::Devices Through(backend::Devices devices) const;
  bool Meets(PortPair pair, const RailWish& wish) const;

  // Each ends the waiting of the ports that have come back.
  void SetOwnPorts(PortSet up);
  void SetPeerPorts(PortSet up);
  bool own_up(PortPair pair) const { return (own_up_ >> pair.own & 1) != 0; }
  bool peer_up(PortPair pair) const { return (peer_.up >> pair.peer & 1) != 0; }

  struct Choice {
    std::optional<PortPair> pair;
    Instant ask_again = kNever;  // If there is none, but some are waiting.
  };
  // The best pair to add to those `in_use`. Unless it is `urgent`, it waits out
  // the pause after a failed try.
  Choice Next(std::span<const PortPair> in_use, const RailWish& wish,
              Instant now, bool urgent) const;
  bool Untried(PortPair pair) const { return !history_.contains(pair); }

  void NoteAnswer(PortPair pair);
  void NoteFailure(PortPair pair, Instant now);

 private:
  struct History {
    bool answered = false;
    int failures = 0;  // Since it last did.
    Instant rests_until = 0;
  };

  bool Pairs(size_t own, size_t peer) const {
    return (partners_[own] >> peer & 1) != 0;
  }
  // How many rails each end of `pair` may have.
  std::pair<size_t, size_t> Quotas(PortPair pair) const;
  void Forgive(PortSet own, PortSet peer);

  std::span<const backend::Port> own_;
  PortList peer_;
  PortSet own_up_ = ~PortSet{0};
  std::vector<PortSet> partners_;  // Of each of own_.
  std::map<PortPair, History> history_;
  // A try can block the worker, so all that have never answered share a pause.
  int silences_ = 0;
  Instant paused_until_ = 0;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_RAIL_PLAN_H_
