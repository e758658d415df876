// A link on one endpoint: a channel, and transfers where there is a native
// path.

#ifndef WEFT_LIBFABRIC_LINK_H_
#define WEFT_LIBFABRIC_LINK_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/libfabric/channel.h"
#include "weft/libfabric/endpoint.h"
#include "weft/libfabric/nics.h"
#include "weft/libfabric/reactor.h"
#include "weft/libfabric/transfers.h"
#include "weft/libfabric/wire.h"
#include "weft/transport/insight.h"
#include "weft/transport/link.h"

namespace weft::libfabric {

class Link final : public backend::Link, private Reactor::Client {
 public:
  static absl::StatusOr<std::unique_ptr<Link>> Open(
      Reactor& reactor, const Nics& nics, const backend::Meeting& meeting);
  Link(Reactor& reactor, const Nics& nics, Nics::Place place);
  ~Link() override;

  const Ticket& ticket() const { return own_; }
  absl::Status Join(const Ticket& peer, bool dialler,
                    backend::LinkEvents& events);

  void Sever(const absl::Status& cause) override;
  bool SeemsDead() override;
  backend::LinkTraits traits() const override;
  Description Describe() const override;
  void BecomeRail() override;

  std::span<std::byte> Reserve() override;
  void Send(size_t staged, const backend::Loan& loan) override;
  void Stretch() override;
  void NoteEndOfSend() override;
  bool Delivered(uint64_t spare) override;

  absl::StatusOr<std::unique_ptr<backend::RemoteRegion>> Import(
      std::string_view key, uint64_t skip) override;
  void Write(std::span<const backend::Transfer> chain, bool signal) override;
  void Read(std::span<const backend::Transfer> chain) override;
  void WriteSignalled(const backend::Transfer& one) override;
  void WriteUnsignalled(const backend::Transfer& one) override;
  void MoveGathered(std::span<const backend::Transfer> pieces,
                    std::span<const uint8_t> counts, bool write) override;
  void Signal() override;
  void ReadBack(const backend::RemoteRegion& remote) override;

 private:
  absl::Status Start();

  int Poll() override;
  Rest TryRest() override;
  void Tick() override;

  // Passes on what a poll has found.
  void Collect();
  void End();
  void Close();
  // Whether it may post. If so, it is polled from now on.
  bool Posting() {
    if (!endpoint_->failure().ok()) return false;
    reactor_.Rouse(*this);
    return true;
  }
  // Whether the peer's NIC alone answers all that this link posts.
  bool passive() const { return transfers_ && peer_.nic != Ticket::kNoNic; }
  bool restless() const {
    return channel_->restless() || (transfers_ && transfers_->refused());
  }

  Reactor& reactor_;
  const Nics& nics_;
  const Nics::Place place_;
  Ticket own_;
  Ticket peer_;
  std::string peer_name_;
  backend::LinkEvents* events_ = nullptr;  // From Join until the end.
  bool due_ = false;      // Whether Collect has work, with no event.
  int silent_ticks_ = 0;  // With work under way, and none of it done.
  std::unique_ptr<Endpoint> endpoint_;
  std::unique_ptr<Channel> channel_;
  std::unique_ptr<Transfers> transfers_;  // Null without a native path.
};

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_LINK_H_
