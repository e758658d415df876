#include "weft/transport/internal/connection/rail_plan.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <utility>

#include "absl/time/time.h"

namespace weft::internal {
namespace {

using backend::Port;

constexpr absl::Duration kFirstRest = absl::Milliseconds(250);
constexpr int kRestDoublings = 6;    // To 16 s, for a pair that has worked.
constexpr int kPauseDoublings = 11;  // To eight minutes.

Instant Rest(int failures, int doublings, Instant now) {
  return After(kFirstRest * (1 << std::min(failures - 1, doublings)), now);
}

bool SameSubnet(const Port& a, const Port& b) {
  if (a.kind != b.kind) return false;
  int bits = std::min(a.prefix, b.prefix);
  for (size_t i = 0; bits > 0; ++i, bits -= 8) {
    if ((a.address[i] ^ b.address[i]) >> std::max(8 - bits, 0) != 0) {
      return false;
    }
  }
  return true;
}

size_t DivideUp(size_t a, size_t b) { return (a + b - 1) / b; }

}  // namespace

RailPlan::RailPlan(std::span<const Port> own, PortList peer)
    : own_(own), peer_(std::move(peer)), partners_(own.size()) {
  PortSet taken = 0;
  for (size_t i = 0; i < own_.size(); ++i) {
    for (size_t j = 0; j < peer_.ports.size(); ++j) {
      if (SameSubnet(own_[i], peer_.ports[j])) partners_[i] |= PortSet{1} << j;
    }
    taken |= partners_[i];
  }
  for (size_t i = 0; i < own_.size(); ++i) {
    if (partners_[i] != 0) continue;
    for (size_t j = 0; j < peer_.ports.size(); ++j) {
      const Port::Kind kind = peer_.ports[j].kind;
      if (kind == own_[i].kind &&
          (kind == Port::Kind::kIpv4 || kind == Port::Kind::kIpv6)) {
        partners_[i] |= PortSet{1} << j & ~taken;
      }
    }
  }
}

bool RailPlan::has_choice() const {
  size_t rails = 0;
  for (size_t i = 0; i < own_.size(); ++i) {
    for (size_t j = 0; j < peer_.ports.size(); ++j) {
      if (Pairs(i, j)) rails += std::max(own_[i].paths, peer_.ports[j].paths);
    }
  }
  return rails > 1;
}

backend::Devices RailPlan::Through(backend::Devices devices) const {
  backend::Devices through = 0;
  for (size_t i = 0; i < own_.size(); ++i) {
    for (size_t j = 0; j < peer_.ports.size(); ++j) {
      if (Pairs(i, j) && (devices >> peer_.ports[j].device & 1) != 0) {
        through |= backend::Devices{1} << own_[i].device;
      }
    }
  }
  return through;
}

bool RailPlan::Meets(PortPair pair, const RailWish& wish) const {
  return (wish.own >> own_[pair.own].device &
          wish.peer >> peer_.ports[pair.peer].device & 1) != 0;
}

void RailPlan::SetOwnPorts(PortSet up) {
  Forgive(up & ~std::exchange(own_up_, up), 0);
}

void RailPlan::SetPeerPorts(PortSet up) {
  Forgive(0, up & ~std::exchange(peer_.up, up));
}

void RailPlan::Forgive(PortSet own, PortSet peer) {
  if ((own | peer) == 0) return;
  silences_ = 0;
  paused_until_ = 0;
  for (auto& [pair, history] : history_) {
    if (((own >> pair.own | peer >> pair.peer) & 1) != 0) {
      history = {history.answered};
    }
  }
}

std::pair<size_t, size_t> RailPlan::Quotas(PortPair pair) const {
  size_t own_paths = 0;
  size_t peer_paths = 0;
  for (size_t i = 0; i < own_.size(); ++i) {
    if (Pairs(i, pair.peer)) own_paths += own_[i].paths;
  }
  for (size_t j = 0; j < peer_.ports.size(); ++j) {
    if (Pairs(pair.own, j)) peer_paths += peer_.ports[j].paths;
  }
  return {own_[pair.own].paths * DivideUp(peer_paths, own_paths),
          peer_.ports[pair.peer].paths * DivideUp(own_paths, peer_paths)};
}

RailPlan::Choice RailPlan::Next(std::span<const PortPair> in_use,
                                const RailWish& wish, Instant now,
                                bool urgent) const {
  Choice choice;
  std::tuple<int, bool, size_t, bool> best;
  for (size_t n = 0; n < own_.size() * peer_.ports.size(); ++n) {
    const PortPair pair = {static_cast<uint8_t>(n / peer_.ports.size()),
                           static_cast<uint8_t>(n % peer_.ports.size())};
    if (!Pairs(pair.own, pair.peer) || !own_up(pair) || !peer_up(pair)) {
      continue;
    }
    const auto own_uses = static_cast<size_t>(
        std::ranges::count(in_use, pair.own, &PortPair::own));
    const auto peer_uses = static_cast<size_t>(
        std::ranges::count(in_use, pair.peer, &PortPair::peer));
    const Port& own = own_[pair.own];
    const Port& peer = peer_.ports[pair.peer];
    const auto [own_quota, peer_quota] = Quotas(pair);
    const bool adds = own_uses < own_quota && peer_uses < peer_quota &&
                      (own_uses < own.paths || peer_uses < peer.paths);
    if (!(wish.needed ? Meets(pair, wish) : adds)) continue;

    const auto found = history_.find(pair);
    const History history = found == history_.end() ? History() : found->second;
    const Instant ready = std::max(
        history.rests_until, history.answered || urgent ? 0 : paused_until_);
    if (ready > now) {
      choice.ask_again = std::min(choice.ask_again, ready);
      continue;
    }
    // Hosts that are alike have like ports on the same switch.
    const std::tuple rank(history.failures,
                          !SameSubnet(own, peer) || !Meets(pair, wish),
                          own_uses + peer_uses, pair.own != pair.peer);
    if (!choice.pair || rank < best) {
      choice.pair = pair;
      best = rank;
    }
  }
  return choice;
}

void RailPlan::NoteAnswer(PortPair pair) {
  history_[pair] = {.answered = true};
}

void RailPlan::NoteFailure(PortPair pair, Instant now) {
  History& history = history_[pair];
  history.rests_until = Rest(++history.failures, kRestDoublings, now);
  if (!history.answered) {
    paused_until_ = Rest(++silences_, kPauseDoublings, now);
  }
}

}  // namespace weft::internal
