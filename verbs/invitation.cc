#include "weft/verbs/invitation.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/random.h"
#include "weft/transport/link.h"
#include "weft/transport/slice.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/link.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/queue_pair.h"
#include "weft/verbs/reactor.h"
#include "weft/verbs/route.h"
#include "weft/verbs/source.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

// A queue pair drops what arrives before its side has joined, and neither side
// knows when the other does. So the dialler knocks, with a probe, until one is
// answered, and the other side is silent until it gets bytes.
class InvitedLink final : public Link {
 public:
  explicit InvitedLink(Reactor& reactor) : Link(reactor) {}
  // Without a socket beside it, only the goodbye tells the peer.
  ~InvitedLink() override { HangUp(/*always=*/true); }

  absl::Status Prepare(const Port& port, const Gid& gid);
  const Ticket& ticket() const { return ours_; }
  absl::Status Join(const Ticket& theirs, bool dialler,
                    backend::LinkEvents& events);

 private:
  bool Recover(ibv_wc_status status) override;
  absl::Status Start();

  Ticket ours_;
  Ticket theirs_;
  uint8_t gid_index_ = 0;
  bool dialler_ = false;
};

absl::Status InvitedLink::Prepare(const Port& port, const Gid& gid) {
  if (absl::Status status = CreateQueuePair(port); !status.ok()) return status;
  gid_index_ = static_cast<uint8_t>(gid.index);
  ours_ = {
      .terms = queue_pair().terms(),
      .address = AddressOf(gid, queue_pair().port_attributes()),
      .queue_pair = queue_pair().number(),
      // So that packets for an earlier queue pair of this number are ignored.
      .first_packet = static_cast<uint32_t>(internal::RandomId() & 0xffffff),
  };
  return absl::OkStatus();
}

absl::Status InvitedLink::Join(const Ticket& theirs, bool dialler,
                               backend::LinkEvents& events) {
  theirs_ = theirs;
  dialler_ = dialler;
  Attach(events, absl::StrCat(AddressName(theirs.address), " queue pair ",
                              theirs.queue_pair));
  return Start();
}

absl::Status InvitedLink::Start() {
  const uint8_t port = queue_pair().port().number;
  const absl::StatusOr<ibv_ah_attr> path =
      PathBetween(ours_.address, port, gid_index_, theirs_.address);
  if (!path.ok()) return path.status();
  const absl::StatusOr<uint16_t> partition =
      queue_pair().port().FindPartition(reactor().nics().options().rdma);
  if (!partition.ok()) return partition.status();

  const auto [init, receive, send] = DirectTransitions(
      port, *partition, RemoteFlags(Access::kReadWrite, /*atomics=*/true),
      *path, theirs_.queue_pair, theirs_.first_packet, ours_.first_packet);
  absl::Status status = queue_pair().Modify(init);
  if (status.ok()) status = OpenChannel();
  if (status.ok()) status = queue_pair().Start(receive, send, theirs_.terms);
  if (!status.ok()) return status;
  SetPeer(theirs_.terms);
  if (dialler_) Probe();
  return absl::OkStatus();
}

// Every knock has the same packet number. If only the answer was lost, the next
// is a duplicate, which the peer's device answers again.
bool InvitedLink::Recover(ibv_wc_status status) {
  // Receives may be flushed before the knock's own error is reported.
  if (!dialler_ ||
      (status != IBV_WC_RETRY_EXC_ERR && status != IBV_WC_WR_FLUSH_ERR)) {
    return false;
  }
  absl::Status restarted = queue_pair().Reset();
  if (restarted.ok()) restarted = Start();
  if (!restarted.ok()) Break(std::move(restarted));
  return true;
}

class Invitation final : public backend::Invitation {
 public:
  explicit Invitation(std::unique_ptr<InvitedLink> link)
      : ticket_(EncodeTicket(link->ticket())), link_(std::move(link)) {}

  std::string ticket() const override { return ticket_; }

  absl::StatusOr<std::unique_ptr<backend::Link>> Join(
      std::string_view ticket, bool dialler,
      backend::LinkEvents& events) override {
    const absl::StatusOr<Ticket> theirs = DecodeTicket(ticket);
    if (!theirs.ok()) return theirs.status();
    std::unique_ptr<InvitedLink> link = std::move(link_);
    absl::Status status = link->Join(*theirs, dialler, events);
    if (!status.ok()) return status;
    return link;
  }

 private:
  const std::string ticket_;
  std::unique_ptr<InvitedLink> link_;
};

absl::StatusOr<std::unique_ptr<backend::Invitation>> InviteFrom(
    Reactor& reactor, const absl::StatusOr<Source>& source) {
  if (!source.ok()) return source.status();
  auto link = std::make_unique<InvitedLink>(reactor);
  absl::Status status = link->Prepare(source->port, source->gid);
  if (!status.ok()) return status;
  return std::make_unique<Invitation>(std::move(link));
}

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Invitation>> Invite(
    Reactor& reactor, const backend::SocketAddress& local) {
  const auto is_iwarp = [](const auto& nic) { return nic->limits().iwarp; };
  if (std::ranges::all_of(reactor.nics().all(), is_iwarp)) return nullptr;
  return InviteFrom(reactor, SourceAt(reactor.nics(), local));
}

absl::StatusOr<std::unique_ptr<backend::Invitation>> InviteOn(Reactor& reactor,
                                                              size_t port) {
  if (reactor.nics().port(port).nic->limits().iwarp) return nullptr;
  return InviteFrom(reactor, SourceOn(reactor.nics(), port));
}

}  // namespace weft::verbs
