// What the two sides of a connection tell each other of keys that have ended.
//
// A side that has heard refuses such a key itself, so that the refusal costs
// one operation even where a NIC would fail the link. On a native link it then
// says that it has heard, and only after that may the hardware key be used
// again.

#ifndef WEFT_TRANSPORT_INTERNAL_RMA_REVOCATIONS_H_
#define WEFT_TRANSPORT_INTERNAL_RMA_REVOCATIONS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "weft/transport/internal/base/fifo.h"
#include "weft/transport/internal/base/number_set.h"
#include "weft/transport/internal/rma/grant_state.h"
#include "weft/transport/internal/rma/key_state.h"
#include "weft/transport/internal/rma/one_sided.h"
#include "weft/transport/internal/rma/retired_keys.h"
#include "weft/transport/internal/session/session.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/link.h"
#include "weft/transport/op.h"

namespace weft::internal {

class Revocations {
 public:
  using Say = absl::FunctionRef<void(const Frame&, std::string_view payload)>;

  Revocations(Session& session, OneSided& one_sided, RetiredKeys& retired)
      : session_(session), one_sided_(one_sided), retired_(retired) {}

  // Before this side's last frame of the opening, on the link that is chosen.
  void Open(const backend::Link& link, Say say);
  // The operations have ended, and the link has.
  void End();
  void Leave();

  // ---- This side's keys ----

  uint64_t NextGrantSerial() { return ++grants_; }
  void OnBound(GrantState& grant, uint64_t hardware_key);
  void OnRevoked(const GrantState& grant);
  bool MayReuse(uint64_t hardware_key) const {
    return !window_keys_.contains(hardware_key);
  }
  bool has_news() const {
    return told_ != retired_.mark() || !untold_grants_.empty();
  }
  // Whoever reads what is sent after this has heard.
  void Announce();
  void OnHeard(const Frame& frame);

  // ---- The peer's ----

  void Add(KeyState& key);
  void Remove(KeyState& key) { keys_.erase({key.kind, key.serial, &key}); }
  void OnAnnounced(const Frame& frame, std::string_view payload);

  // Does what is due of both. False if more will be.
  bool Pump();

 private:
  struct RetiredWindow {
    uint64_t mark;
    uint64_t hardware_key;
  };
  using Marks = std::array<uint64_t, kKeyKinds>;

  static void Tell(KeyKind kind, const NumberSet& serials, uint64_t mark,
                   Say say);

  Session& session_;
  OneSided& one_sided_;
  RetiredKeys& retired_;
  bool native_ = false;

  uint64_t told_ = 0;  // A mark of retired_.
  uint64_t grants_ = 0;
  uint64_t grants_revoked_ = 0;  // The mark for grants.
  NumberSet untold_grants_;
  // From a window's bind until the peer has heard of its end.
  absl::flat_hash_set<uint64_t> window_keys_;
  Fifo<RetiredWindow> retired_windows_;

  std::array<NumberSet, kKeyKinds> dead_;
  absl::btree_set<std::tuple<KeyKind, uint64_t, KeyState*>> keys_;
  Marks heard_ = {};      // To be answered. 0 for none.
  Marks answering_ = {};  // Once the transfers that were posted then are over.
  Op<void> quiet_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_RMA_REVOCATIONS_H_
