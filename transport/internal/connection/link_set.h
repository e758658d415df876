// A connection's links, from the first call until they are cut. It runs the
// opening handshake, and gives the session the best link that came up.
//
//   first    Weft's socket; or all there is, from a backend's own listener or
//            invitation
//   fabric   the backend's, if both sides have it and it comes up
//   ring     on one host, unless the fabric's link is RDMA
//
// The last of these carries the session. The one before a ring carries its
// wake-ups. The end of any is the end of the connection, unless the backend's
// link has become the first of several rails: see rail_set.h.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_LINK_SET_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_LINK_SET_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/insight.h"
#include "weft/transport/internal/async/timers.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/internal/connection/dialler.h"
#include "weft/transport/internal/connection/fabric_setup.h"
#include "weft/transport/internal/connection/link_slot.h"
#include "weft/transport/internal/connection/rail_plan.h"
#include "weft/transport/internal/connection/rail_set.h"
#include "weft/transport/internal/connection/worker_state.h"
#include "weft/transport/internal/loop/engines.h"
#include "weft/transport/internal/loop/event_loop.h"
#include "weft/transport/internal/rma/revocations.h"
#include "weft/transport/internal/session/open_handshake.h"
#include "weft/transport/internal/session/session.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/internal/wire/rail_format.h"
#include "weft/transport/link.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

class LinkSet final : public LoopMember,
                      private LinkSlot::Observer,
                      private Timer {
 public:
  using LinkFactory =
      absl::FunctionRef<absl::StatusOr<std::unique_ptr<backend::Link>>(
          backend::LinkEvents&)>;

  // `events` get OnConnected once the handshake is done, and from then on the
  // events of the session's link. A failure before that goes to the session.
  LinkSet(WorkerState& worker, Session& session, Revocations& revocations,
          backend::LinkEvents& events, bool dialler, uint64_t invitation);

  // Call one of these, once.
  void Dial(Destination destination);
  void Adopt(Engines::Kind kind, LinkFactory make_link);

  // Whether the caller lacks only the welcome that Admit gives.
  bool awaits_admission() const {
    return !handshake_.dialler() && handshake_.heard_last() && !open();
  }
  void Admit();
  // After this the fabric holds no buffer.
  void Cut();

  bool SeemsDead();

  // Null unless the session runs on it.
  RailSet* rail_set() const { return rails_.get(); }
  // For Description.
  std::vector<Rail> Rails() const;

  const OpenHandshake& handshake() const { return handshake_; }
  // This end of the first link. Unspecified if that has no address.
  const backend::SocketAddress& local_address() const { return local_; }
  // What an opening that has timed out was waiting for.
  std::string Awaited() const;

 private:
  void Pump() override;
  void Tick() override {
    if (rails_ != nullptr) rails_->Tick();
  }
  void Shutdown() override { worker_.Add(*this); }  // Until Cut.
  void OnActivity() override;
  void WakePeer() override;
  void Fire() override;

  bool dialling() const { return dialler_ != nullptr && first_ == nullptr; }
  bool open() const {
    return rails_ != nullptr || (chosen_ != nullptr && chosen_->handed_over());
  }
  LinkSlot& carrier() const { return fabric_ ? *fabric_ : *first_; }

  void PumpDialler();
  bool Redial();
  void Greet();
  void TakeFrames(LinkSlot* slot);
  void OnFrame(LinkSlot& slot, const Frame& frame, std::string_view payload);
  void OnGreeted();
  void OnTicket(Offered offered, std::string_view payload);
  void OnDecline(const Frame& frame, std::string_view payload);

  // These are in link_set_fabric.cc.
  void ListPorts();
  absl::Status MeetPorts();
  void OfferFabric();
  absl::StatusOr<FabricTicket> StartFabric();
  void SayFabricTicket(FabricTicket ticket);
  absl::Status OnFabricTicket(std::string_view payload);
  void StartTrial(const FabricTicket& theirs);
  void PumpFabric();
  void DropFabric();
  void OnFabricFailure(const absl::Status& cause);
  bool TryOtherPorts();
  void GiveUpFabric(const absl::Status& cause, bool tell_peer);
  // The ports of the link that is chosen, if it is between two that are known.
  std::optional<PortPair> ChosenPorts() const;
  bool MayHaveRails() const;
  void OpenRails(PortPair ports);
  void PumpRails();

  // Attaches the ring of that name, or creates one. False if there can be none.
  bool StartRing(std::optional<std::string_view> name);
  void SayTicket(Offered offered, std::string_view payload);
  void Choose();
  void WatchForLoss();

  void Open();
  Description Describe() const;
  void Reject(const absl::Status& cause);

  WorkerState& worker_;
  Session& session_;
  Revocations& revocations_;
  backend::LinkEvents& events_;
  OpenHandshake handshake_;
  const Instant deadline_;
  bool on_socket_ = false;
  bool introduced_ = false;  // Whether the first link's ends are known.
  bool fabric_tried_ = false;
  bool ring_tried_ = false;
  bool ring_taken_ = false;
  bool severed_ = false;
  int checks_ = 0;
  backend::SocketAddress local_;
  std::string fallback_;

  std::unique_ptr<Dialler> dialler_;  // Until the peer has greeted.
  std::unique_ptr<LinkSlot> first_;
  std::unique_ptr<LinkSlot> fabric_;
  std::unique_ptr<FabricSetup> setup_;  // Until the fabric's link is up.
  std::unique_ptr<LinkSlot> ring_;
  LinkSlot* chosen_ = nullptr;

  // Where both sides list ports.
  std::unique_ptr<RailPlan> plan_;
  PortSet ports_told_ = 0;
  uint8_t first_port_ = FabricTicket::kNoPort;  // The first link's.
  std::optional<PortPair> ports_;               // The fabric's link's.
  bool ports_named_ = false;  // Whether the tickets say so, or the socket.
  int attempt_ = -1;
  Instant fabric_deadline_ = 0;
  bool with_rails_ = false;
  std::unique_ptr<RailSet> rails_;  // It has taken the slot that was chosen.
  // While there is none: the ends of the chosen link, if it is between ports.
  const backend::Port* own_port_ = nullptr;
  std::string peer_port_;
  std::vector<Rail> last_rails_;  // As they were when it was cut.
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_LINK_SET_H_
