// A link on UCX. It greets the peer (see wire.h), and then carries the core's
// bytes on the connection's stream.

#ifndef WEFT_UCX_LINK_H_
#define WEFT_UCX_LINK_H_

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/insight.h"
#include "weft/transport/internal/host/rdma_port.h"
#include "weft/transport/link.h"
#include "weft/transport/socket_address.h"
#include "weft/ucx/beacons.h"
#include "weft/ucx/connection.h"
#include "weft/ucx/context.h"
#include "weft/ucx/lanes.h"
#include "weft/ucx/poller.h"
#include "weft/ucx/region.h"
#include "weft/ucx/request.h"
#include "weft/ucx/wire.h"

namespace weft::ucx {

class Link final : public backend::Link,
                   private Connection::Observer,
                   private Poller::Client {
 public:
  // The port that it starts on, if any.
  struct Place {
    const internal::RdmaPort* port = nullptr;
    size_t number = 0;
  };

  Link(const Context& context, Poller& poller, RequestPool& pool,
       Beacons& beacons, Place place, const backend::SocketAddress& peer,
       backend::LinkEvents& events);
  ~Link() override;

  // Call one of these, once. Where `source` is unspecified, the routes choose
  // it. Answer uses `request` up, even if it fails.
  absl::Status Dial(const backend::SocketAddress& source);
  absl::Status Answer(ucp_conn_request_h request);

  void Sever(const absl::Status& cause) override;
  Ending ending() const override { return ending_; }
  backend::LinkTraits traits() const override;
  Description Describe() const override;
  void BecomeRail() override;

  std::span<std::byte> Reserve() override;
  size_t Borrowable(size_t staged, const backend::Loan& loan) override;
  void Send(size_t staged, const backend::Loan& loan) override;
  bool Delivered(uint64_t spare) override;

  absl::StatusOr<std::unique_ptr<backend::RemoteRegion>> Import(
      std::string_view packed, uint64_t skip) override;
  void Write(std::span<const backend::Transfer> chain, bool signal) override;
  void WriteSignalled(const backend::Transfer& one) override;
  void WriteUnsignalled(const backend::Transfer& one) override;
  void MovePages(const backend::PageChain& pages, bool write) override;
  void Read(std::span<const backend::Transfer> chain) override;
  void Signal() override;
  void ReadBack(const backend::RemoteRegion& remote) override;

 private:
  enum class State {
    kAwaitingGreeting,
    kOpen,
    kEnded,  // The core hears no more.
  };

  void OnReceived(std::span<const std::byte> bytes) override;
  void OnRetired() override;
  void OnError(ucs_status_t status) override;

  void Attend() override;
  void Tick() override;
  bool WorksOnPort() const override {
    return usable() && severed_.ok() && place_.port != nullptr;
  }

  absl::Status Start(const ucp_ep_params_t& params);
  absl::Status Shake();
  absl::Status OnGreeting(std::string_view bytes);
  // Null if the link cannot use it.
  std::unique_ptr<NativeRegion> Unpack(const Key& key, uint64_t skip);
  // Adds the port to a failure of UCX's, and settles the ending.
  absl::Status Explain(const absl::Status& status);
  void Open();
  void Greet();
  void Fail(absl::Status status);
  // Tells the core of the failure.
  void End();
  // Whether UCX may be given more work.
  bool usable() const { return state_ == State::kOpen && failure_.ok(); }
  bool on_tcp() const { return lanes_.transports == "tcp"; }
  bool native() const {
    return lanes_.severable || context_.options().ucx.force_native;
  }

  const Context& context_;
  Poller& poller_;
  Beacons& beacons_;
  backend::LinkEvents& events_;
  Place place_;
  const backend::SocketAddress peer_;

  State state_ = State::kAwaitingGreeting;
  bool dialler_ = false;
  bool refused_buffer_ = false;
  bool must_confirm_ = false;
  // The first failure. The core hears of it from Attend, after the last bytes.
  absl::Status failure_;
  absl::Status severed_;
  Ending ending_ = Ending::kLost;
  uint8_t peer_device_ = 0;
  std::string early_bytes_;  // What has arrived before the link is open.
  Lanes lanes_;
  // Both on RDMA only.
  Beacon own_beacon_;
  std::unique_ptr<NativeRegion> peer_beacon_;
  Connection connection_;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_LINK_H_
