#include "weft/transport/internal/connection/fabric_setup.h"

#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/host/address.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

absl::StatusOr<FabricTicket> FabricSetup::Prepare(
    const backend::Meeting& meeting) {
  auto invitation = engine_.InviteBeside(meeting);
  if (!invitation.ok()) return invitation.status();
  invitation_ = *std::move(invitation);
  if (invitation_ == nullptr) {
    absl::StatusOr<backend::Site> site = engine_.ChooseSite(meeting);
    if (!site.ok()) return site.status();
    site_ = *std::move(site);
  }
  return OwnTicket();
}

FabricTicket FabricSetup::OwnTicket() const {
  if (invitation_ != nullptr) return {.invitation = invitation_->ticket()};
  return {
      .address = (acceptor_ ? acceptor_->address() : site_.address).ToString(),
      .order = site_.order,
      .method = site_.method};
}

absl::StatusOr<std::optional<FabricTicket>> FabricSetup::OnTicket(
    const FabricTicket& theirs) {
  if (slot_.holds_link() || acceptor_ != nullptr) {
    return absl::UnavailableError("protocol error: a ticket out of turn");
  }
  if (theirs.invitation.empty() != (invitation_ == nullptr)) {
    return absl::UnavailableError(
        "the two sides' RDMA devices are of different kinds");
  }
  if (invitation_ == nullptr) return OnSite(theirs);
  std::optional<FabricTicket> answer;
  if (!dialler_) answer = OwnTicket();
  absl::Status status =
      slot_.Hold(invitation_->Join(theirs.invitation, dialler_, slot_));
  if (!status.ok()) return status;
  return answer;
}

absl::StatusOr<std::optional<FabricTicket>> FabricSetup::OnSite(
    const FabricTicket& theirs) {
  if (theirs.method != site_.method) {
    return absl::UnavailableError(
        absl::StrFormat("one side connects %s, and the other %s",
                        Quote(site_.method), Quote(theirs.method)));
  }
  absl::StatusOr<backend::SocketAddress> address =
      NumericAddress(theirs.address);
  if (!address.ok()) {
    return absl::UnavailableError("protocol error: a malformed ticket");
  }
  if (address->port() != 0) {
    absl::Status status =
        slot_.Hold(engine_.ConnectFrom(site_, *address, slot_));
    if (!status.ok()) return status;
    return std::nullopt;
  }
  if (!dialler_ && site_.order < theirs.order) return OwnTicket();

  auto acceptor = engine_.Listen(site_.address,
                                 [this](std::unique_ptr<backend::Call> call) {
                                   calls_.push_back(std::move(call));
                                   observer_.OnActivity();
                                 });
  if (!acceptor.ok()) return acceptor.status();
  acceptor_ = *std::move(acceptor);
  return OwnTicket();
}

absl::Status FabricSetup::Pump() {
  if (calls_.empty() || slot_.holds_link()) return absl::OkStatus();
  std::unique_ptr<backend::Call> call = std::move(calls_.front());
  calls_.erase(calls_.begin());
  return slot_.Hold(engine_.Accept(std::move(call), slot_));
}

}  // namespace weft::internal
