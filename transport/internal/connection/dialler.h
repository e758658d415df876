// Calls a peer at each of its addresses, until one answers. They start one
// after another but run side by side, so that one which leads nowhere costs
// little.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_DIALLER_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_DIALLER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/async/timers.h"
#include "weft/transport/internal/connection/link_slot.h"
#include "weft/transport/internal/connection/worker_state.h"
#include "weft/transport/internal/host/address.h"
#include "weft/transport/internal/loop/resolver.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

// A name to look up, or else addresses.
struct Destination {
  std::vector<backend::SocketAddress> addresses = {};
  std::string name = {};
  uint16_t port = 0;

  std::string ToString() const;
};

class Dialler final : private Resolver::Client, private Timer {
 public:
  // `observer` hears whenever Pump is due.
  Dialler(WorkerState& worker, LinkSlot::Observer& observer,
          Destination destination);

  // The link that has answered, or null for now.
  absl::StatusOr<std::unique_ptr<LinkSlot>> Pump();
  // That link has failed after all. False if no other address is left.
  bool TryOthers(const absl::Status& cause);
  bool resolving() const { return resolving_; }

 private:
  void OnResolved(const absl::StatusOr<ResolvedHost>& host) override;
  void Fire() override { observer_.OnActivity(); }
  void NoteFailure(const backend::SocketAddress& address,
                   const absl::Status& cause);

  struct Call {
    backend::SocketAddress address;
    std::unique_ptr<LinkSlot> slot;
  };

  WorkerState& worker_;
  LinkSlot::Observer& observer_;
  const uint16_t port_;
  bool resolving_;
  bool several_ = false;  // Whether there is more than one address.
  std::vector<backend::SocketAddress> untried_;
  std::vector<Call> calls_;
  backend::SocketAddress answered_;
  absl::Status failure_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_DIALLER_H_
