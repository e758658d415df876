#include "weft/libfabric/engine.h"

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/libfabric/link.h"
#include "weft/libfabric/reactor.h"
#include "weft/libfabric/wire.h"
#include "weft/transport/internal/host/port_news.h"
#include "weft/transport/link.h"

namespace weft::libfabric {
namespace {

class Invitation final : public backend::Invitation {
 public:
  explicit Invitation(std::unique_ptr<Link> link)
      : ticket_(link->ticket().Encode()), link_(std::move(link)) {}

  std::string ticket() const override { return ticket_; }

  absl::StatusOr<std::unique_ptr<backend::Link>> Join(
      std::string_view ticket, bool dialler,
      backend::LinkEvents& events) override {
    const absl::StatusOr<Ticket> theirs = Ticket::Decode(ticket);
    if (!theirs.ok()) return theirs.status();
    absl::Status status = link_->Join(*theirs, dialler, events);
    if (!status.ok()) return status;
    return std::move(link_);
  }

 private:
  const std::string ticket_;
  std::unique_ptr<Link> link_;
};

// A reliable-datagram endpoint is not told that its peer has gone, so every
// link has the socket beside it.
class Engine final : public backend::Engine {
 public:
  explicit Engine(const Nics& nics) : nics_(nics) {}

  absl::Status Start() { return reactor_.Start(); }

  int Progress(bool clock_moved) override {
    const bool news = clock_moved && news_ && news_->Poll();
    return reactor_.Progress(clock_moved) + (news ? 1 : 0);
  }
  int fd() const override { return reactor_.fd(); }
  bool Arm() override { return !(news_ && news_->Poll()) && reactor_.Arm(); }
  void Tick() override {
    reactor_.Tick();
    if (news_) news_->Survey();
  }

  absl::StatusOr<std::unique_ptr<backend::Invitation>> InviteBeside(
      const backend::Meeting& meeting) override {
    auto link = Link::Open(reactor_, nics_, meeting);
    if (!link.ok()) return link.status();
    return std::make_unique<Invitation>(*std::move(link));
  }

  bool IsUp(size_t port) override { return nics_.ports()[port].IsUp(); }
  // If the descriptor cannot be watched, the news only waits for a progress.
  void WatchPorts(absl::AnyInvocable<void()> on_change) override {
    news_.emplace(nics_.ports(), std::move(on_change));
    reactor_.Watch(news_->fd()).IgnoreError();
  }

 private:
  const Nics& nics_;
  Reactor reactor_;
  std::optional<internal::PortNews> news_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(
    const Nics& nics) {
  auto engine = std::make_unique<Engine>(nics);
  if (absl::Status status = engine->Start(); !status.ok()) return status;
  return engine;
}

}  // namespace weft::libfabric
