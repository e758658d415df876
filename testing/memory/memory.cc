// The backend's fabric and engine: registration, listening and dialling.

#include "weft/testing/memory/memory.h"

#include <sys/eventfd.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/testing/memory/dice.h"
#include "weft/testing/memory/link.h"
#include "weft/testing/memory/network.h"
#include "weft/testing/memory/wire.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"

namespace weft::testing {
namespace memory {
namespace {

using backend::SocketAddress;

class Call final : public backend::Call {
 public:
  Call(std::shared_ptr<Wire> wire, const SocketAddress& caller)
      : wire_(std::move(wire)), caller_(caller) {}
  ~Call() override {
    const Lock lock = LockNetwork();
    if (!wire_->answered) wire_->Deny(wire_->dialler, "the call was rejected");
  }

  SocketAddress caller() const override { return caller_; }
  const std::shared_ptr<Wire>& wire() const { return wire_; }

 private:
  const std::shared_ptr<Wire> wire_;
  const SocketAddress caller_;
};

// 0 if all are taken. Ports come round slowly, so a stale address stays dead.
uint16_t FreePort() {
  constexpr int kFirst = 32768;
  Network& network = Network::Get();
  for (int tries = 0; tries < kFirst; ++tries) {
    const auto port =
        static_cast<uint16_t>(kFirst + network.last_port++ % kFirst);
    if (!network.ports.contains(port)) return port;
  }
  return 0;
}

}  // namespace

class Port final : public backend::Acceptor, private Source {
 public:
  Port(Mailbox& mailbox, const SocketAddress& address,
       backend::CallHandler on_call)
      : Source(mailbox), address_(address), on_call_(std::move(on_call)) {
    Network::Get().ports[address_.port()] = this;
  }
  ~Port() override {
    const Lock lock = LockNetwork();
    Network::Get().ports.erase(address_.port());
    Unlink();
  }

  SocketAddress address() const override { return address_; }

  void Ring(std::unique_ptr<Call> call) {
    calls_.push_back(std::move(call));
    Wake();
  }

 private:
  void Poll(Lock& lock) override {
    std::vector<std::unique_ptr<Call>> calls = std::exchange(calls_, {});
    lock.unlock();
    for (std::unique_ptr<Call>& call : calls) on_call_(std::move(call));
    lock.lock();
  }

  const SocketAddress address_;
  backend::CallHandler on_call_;
  std::vector<std::unique_ptr<Call>> calls_;
};

namespace {

// What a fabric shares with its engines, under the network's lock.
struct Settings {
  bool Refuses() { return dice.Chance(options.faults.refusal); }

  const TransportOptions& limits;
  const MemoryOptions options;
  Dice dice;
};

class Engine final : public backend::Engine {
 public:
  Engine(Settings& settings, internal::Descriptor event) : settings_(settings) {
    mailbox_.event = std::move(event);
  }

  int Progress(bool /*clock_moved*/) override {
    Lock lock = LockNetwork();
    mailbox_.armed = false;
    internal::List<Source> due;
    due.TakeAll(mailbox_.awake);
    int events = 0;
    for (Source* source; (source = due.PopFront()) != nullptr; ++events) {
      source->Poll(lock);
    }
    return events;
  }

  int fd() const override { return mailbox_.event.get(); }
  bool Arm() override {
    const Lock lock = LockNetwork();
    eventfd_t count;
    eventfd_read(fd(), &count);
    return mailbox_.armed = mailbox_.awake.empty();
  }

  absl::StatusOr<std::unique_ptr<backend::Acceptor>> Listen(
      const SocketAddress& address, backend::CallHandler on_call) override {
    const Lock lock = LockNetwork();
    if (settings_.Refuses()) return InjectedRefusal();
    SocketAddress bound = address;
    if (bound.port() == 0) bound.set_port(FreePort());
    if (bound.port() == 0 || Network::Get().ports.contains(bound.port())) {
      return absl::UnavailableError("the address is already in use");
    }
    return std::make_unique<Port>(mailbox_, bound, std::move(on_call));
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Connect(
      const SocketAddress& address, backend::LinkEvents& events) override {
    const Lock lock = LockNetwork();
    if (settings_.Refuses()) return InjectedRefusal();
    const auto port = Network::Get().ports.find(address.port());
    if (port == Network::Get().ports.end()) {
      return absl::UnavailableError("connection refused: nobody listens there");
    }
    const auto wire = std::make_shared<Wire>();
    SocketAddress caller = address;
    caller.set_port(FreePort());
    port->second->Ring(std::make_unique<Call>(wire, caller));
    return MakeLink(wire, wire->dialler, Setup(address, events));
  }

  absl::StatusOr<std::unique_ptr<backend::Link>> Accept(
      std::unique_ptr<backend::Call> call,
      backend::LinkEvents& events) override {
    const Lock lock = LockNetwork();
    if (settings_.Refuses()) return InjectedRefusal();
    const std::shared_ptr<Wire>& wire = static_cast<Call&>(*call).wire();
    wire->answered = true;
    wire->dialler.Wake();
    return MakeLink(wire, wire->answerer, Setup(call->caller(), events));
  }

 private:
  LinkSetup Setup(const SocketAddress& peer, backend::LinkEvents& events) {
    MemoryOptions options = settings_.options;
    options.faults.seed = settings_.dice.Next();
    return {settings_.limits, options, mailbox_, events, peer.ToString()};
  }

  Settings& settings_;
  Source::Mailbox mailbox_;
};

class Fabric final : public backend::Fabric {
 public:
  explicit Fabric(const Settings& settings) : settings_(settings) {}

  bool has_rdma() const override { return false; }
  std::string Describe() const override { return "a network in this process"; }

  absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine() override {
    const Lock lock = LockNetwork();
    if (settings_.Refuses()) return InjectedRefusal();
    internal::Descriptor event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!event) return absl::ResourceExhaustedError("cannot open an eventfd");
    return std::make_unique<Engine>(settings_, std::move(event));
  }

  absl::StatusOr<std::unique_ptr<backend::Region>> Register(
      std::span<std::byte> memory, bool /*writable*/, Access access) override {
    const Lock lock = LockNetwork();
    if (settings_.Refuses()) return InjectedRefusal();
    const MemoryFabric fabric = settings_.options.fabric;
    if (fabric == MemoryFabric::kChecked) return nullptr;
    return MakeRegion(
        memory, access,
        fabric == MemoryFabric::kOrdered && !settings_.limits.verbs.cpu_atomics,
        settings_.options.faults.reuse_keys ? this : nullptr);
  }

 private:
  Settings settings_;
};

absl::StatusOr<std::unique_ptr<backend::Fabric>> CreateFabric(
    const TransportOptions& limits) {
  const Lock lock = LockNetwork();
  Network& network = Network::Get();
  const uint64_t seed =
      Dice(network.options.faults.seed).Next() + network.fabrics++;
  return std::make_unique<Fabric>(
      Settings{limits, network.options, Dice(seed)});
}

[[maybe_unused]] const bool registered =
    backend::RegisterBackend({"memory", CreateFabric});

MemoryOptions ExchangeOptions(const MemoryOptions& options) {
  const Lock lock = LockNetwork();
  Network::Get().fabrics = 0;
  return std::exchange(Network::Get().options, options);
}

}  // namespace
}  // namespace memory

ScopedMemoryOptions::ScopedMemoryOptions(const MemoryOptions& options)
    : outer_(memory::ExchangeOptions(options)) {}

ScopedMemoryOptions::~ScopedMemoryOptions() { memory::ExchangeOptions(outer_); }

void BreakMemoryLinks() {
  const memory::Lock lock = memory::LockNetwork();
  for (memory::Wire* wire : memory::Network::Get().wires) {
    wire->Break("an injected failure");
  }
}

}  // namespace weft::testing
