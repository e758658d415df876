// Brings up a link of the backend behind the socket, from tickets that the two
// sides send in turn. The socket's dialler sends the first.
//
// With invitations, each side sends its own and joins the other's. Without, one
// side listens at its site, for this link alone, and the other dials.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_FABRIC_SETUP_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_FABRIC_SETUP_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/connection/link_slot.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {

class FabricSetup {
 public:
  // The link goes into `slot`. `observer` hears whenever Pump is due.
  FabricSetup(backend::Engine& engine, LinkSlot& slot,
              LinkSlot::Observer& observer, bool dialler)
      : engine_(engine), slot_(slot), observer_(observer), dialler_(dialler) {}

  // Comes first, and gives the ticket that the dialler sends.
  absl::StatusOr<FabricTicket> Prepare(const backend::Meeting& meeting);
  // Gives the answer, if one is due.
  absl::StatusOr<std::optional<FabricTicket>> OnTicket(
      const FabricTicket& theirs);
  absl::Status Pump();

 private:
  FabricTicket OwnTicket() const;
  absl::StatusOr<std::optional<FabricTicket>> OnSite(
      const FabricTicket& theirs);

  backend::Engine& engine_;
  LinkSlot& slot_;
  LinkSlot::Observer& observer_;
  const bool dialler_;
  std::unique_ptr<backend::Invitation> invitation_;
  backend::Site site_;
  std::unique_ptr<backend::Acceptor> acceptor_;
  // The first is taken. They go before the acceptor, which can then unbind.
  std::vector<std::unique_ptr<backend::Call>> calls_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_FABRIC_SETUP_H_
