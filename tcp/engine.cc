#include "weft/tcp/engine.h"

#include <sys/socket.h>

#include <cerrno>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/tcp/acceptor.h"
#include "weft/tcp/buffers.h"
#include "weft/tcp/link.h"
#include "weft/tcp/poller.h"
#include "weft/tcp/socket.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/link.h"
#include "weft/transport/socket_address.h"

namespace weft::tcp {
namespace {

using backend::LinkEvents;
using backend::SocketAddress;

class Engine final : public backend::Engine {
 public:
  explicit Engine(const TransportOptions& options)
      : options_(options), acceptors_(options, poller_) {}

  absl::Status Start() {
    const absl::Status status = poller_.Start();
    return status.ok() ? acceptors_.Start() : status;
  }

  int Progress(bool clock_moved) override {
    const int events = poller_.Progress(clock_moved);
    acceptors_.ServeAlarm();
    return events;
  }
  int fd() const override { return poller_.fd(); }
  bool Arm() override { return poller_.Arm(); }
  void Tick() override {
    for (Link* link = links_.front(); link != nullptr;
         link = links_.next(link)) {
      link->Tick();
    }
    buffers_.Trim();
    interfaces_.clear();
  }

  absl::StatusOr<std::unique_ptr<backend::Acceptor>> Listen(
      const SocketAddress& address, backend::CallHandler on_call) override {
    return acceptors_.Listen(address, std::move(on_call));
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Connect(
      const SocketAddress& address, LinkEvents& events) override {
    if (absl::Status status = CheckRoute(address); !status.ok()) return status;
    absl::StatusOr<internal::Descriptor> socket = OpenSocket(address.family());
    if (!socket.ok()) return socket.status();
    if (connect(socket->get(), address.get(), address.size()) != 0 &&
        errno != EINPROGRESS) {
      return internal::SystemError("the connection could not be made");
    }
    return Adopt(*std::move(socket), address, /*dialler=*/true, events);
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Accept(
      std::unique_ptr<backend::Call> call, LinkEvents& events) override {
    return Adopt(std::move(static_cast<Call&>(*call).socket), call->caller(),
                 /*dialler=*/false, events);
  }

 private:
  absl::Status CheckRoute(const SocketAddress& address) {
    if (options_.interfaces.empty()) return absl::OkStatus();
    const absl::StatusOr<SocketAddress> source = internal::SourceFor(address);
    if (!source.ok()) return source.status();
    const std::string& interface = InterfaceWith(*source);
    if (internal::Allows(options_.interfaces, interface)) {
      return absl::OkStatus();
    }
    return absl::UnavailableError(
        absl::StrCat("the route is over ", interface,
                     ", which is not among the allowed interfaces (",
                     absl::StrJoin(options_.interfaces, ", "), ")"));
  }

  const std::string& InterfaceWith(const SocketAddress& address) {
    std::string& name = interfaces_[address.host()];
    if (name.empty()) name = internal::InterfaceWith(address);
    return name;
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Adopt(
      internal::Descriptor descriptor, const SocketAddress& peer, bool dialler,
      LinkEvents& events) {
    const SocketAddress local = internal::BoundAddress(descriptor.get());
    Link::Socket socket = {
        std::move(descriptor), {local, peer}, InterfaceWith(local), dialler};
    auto link = std::make_unique<Link>(options_, poller_, buffers_,
                                       std::move(socket), events);
    if (absl::Status status = link->Start(); !status.ok()) return status;
    links_.PushBack(link.get());
    return link;
  }

  const TransportOptions& options_;
  Poller poller_;
  Buffers buffers_;
  Acceptors acceptors_;
  internal::List<Link> links_;
  // By local address, since the last tick. Listing them for each of many
  // callers is slow on a host with many containers.
  std::map<std::string, std::string> interfaces_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(
    const TransportOptions& options) {
  auto engine = std::make_unique<Engine>(options);
  if (absl::Status status = engine->Start(); !status.ok()) return status;
  return engine;
}

}  // namespace weft::tcp
