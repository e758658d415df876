// What a backend implements. Programs that only use Weft need none of this.
//
//   Fabric   one per Transport: devices and registration
//   Engine   one per Worker: polling, listening and dialling
//   Link     one per Endpoint: see link.h
//
// The core destroys links, acceptors and invitations before their engine, and
// engines and regions before their fabric.
//
// A backend either listens and dials at the user's addresses, or stands behind
// Weft's socket. The core then brings each link up from what the two sides say
// on that socket: by InviteBeside, or else by Listen and Connect at a Site.
//
// A fabric that lists ports gets rails: the core brings up further links in the
// same way, stripes transfers over them, and goes on when one fails.

#ifndef WEFT_TRANSPORT_BACKEND_H_
#define WEFT_TRANSPORT_BACKEND_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {
class Sharing;
}

namespace weft::backend {

// A caller that has not been accepted. It may move to another thread, and may
// outlive its acceptor and engine, but not its fabric. The destructor rejects.
class Call {
 public:
  virtual ~Call() = default;
  virtual SocketAddress caller() const = 0;
};

// Listens until it is destroyed.
class Acceptor {
 public:
  virtual ~Acceptor() = default;
  virtual SocketAddress address() const = 0;
};

// Called under the rules of LinkEvents::OnBytes. It only queues the call.
using CallHandler = absl::AnyInvocable<void(std::unique_ptr<Call>)>;

// Half of a link that comes up from exchanged addresses.
class Invitation {
 public:
  virtual ~Invitation() = default;
  virtual std::string ticket() const = 0;
  // Called once, with the peer's checksummed ticket. Exactly one side is the
  // `dialler`, and either may join first. The link outlives the invitation.
  virtual absl::StatusOr<std::unique_ptr<Link>> Join(std::string_view ticket,
                                                     bool dialler,
                                                     LinkEvents& events) = 0;
};

// Where a link can start. Peers tell each other theirs.
struct Port {
  static constexpr size_t kMax = 32;  // The core uses no more of a fabric's.

  std::string name;    // "mlx5_0:1"
  uint8_t device = 0;  // Below 64. Ports of one device share registrations.
  // Ports of different kinds never reach each other.
  enum class Kind : uint8_t { kInfiniBand, kIpv4, kIpv6, kRoceV1 };
  Kind kind = Kind::kIpv4;
  // As a GID, and how many of its bits name the subnet.
  std::array<uint8_t, 16> address = {};
  uint8_t prefix = 0;
  uint8_t paths = 1;  // How many links it takes to fill it: a bond's members.
  // The rest stays on this host.
  int numa_node = -1;
  std::vector<std::string> interfaces = {};
  std::string pci_path = {};  // As Device::pci_path.
  double gbps = 0;
};

// What the socket has shown of one peer.
struct Meeting {
  SocketAddress local;   // This end of the socket.
  bool rdma = false;     // Whether both sides have RDMA.
  bool relayed = false;  // Whether a relay or NAT stands between them.
  // The one of Fabric::ports that the link is to use. The core's choice, where
  // both sides list some.
  std::optional<size_t> port = std::nullopt;
};

// Where a backend behind the socket meets that peer.
struct Site {
  SocketAddress address;  // With port 0.
  // The side with the lower one dials; between equals, the socket's dialler.
  uint16_t order = 0;
  // How a link comes up here, as in "through rdma_cm". Both sides must agree.
  std::string method = {};
};

// Used by one thread at a time.
class Engine {
 public:
  virtual ~Engine() = default;

  // Does bounded work, in proportion to the busy links, without blocking.
  // Returns the number of events. `clock_moved` is true once in 1 to 10 ms, or
  // in every call if they are rarer: the time for what costs too much for each.
  virtual int Progress(bool clock_moved) = 0;
  // If Arm returns true, fd() becomes readable when Progress has work.
  virtual int fd() const = 0;
  virtual bool Arm() = 0;
  // Called every quarter of peer_timeout, or every 2.5 s if that is sooner,
  // while there are links or listeners: the time to release idle buffers and,
  // if peer_timeout is finite, to probe idle links and drop silent callers.
  virtual void Tick() {}

  // A backend whose links all come from InviteBeside needs none of these three.
  virtual absl::StatusOr<std::unique_ptr<Acceptor>> Listen(
      const SocketAddress& address, CallHandler on_call);
  // The core times these out. `events` outlives the link.
  virtual absl::StatusOr<std::unique_ptr<Link>> Connect(
      const SocketAddress& address, LinkEvents& events);
  // `call` comes from any engine of the same fabric.
  virtual absl::StatusOr<std::unique_ptr<Link>> Accept(
      std::unique_ptr<Call> call, LinkEvents& events);

  // For a link that stands alone, and so must notice a dead peer by itself.
  // `local` is the user's choice of address, or unspecified. Null: the core
  // connects the two sides through a listener of its own.
  virtual absl::StatusOr<std::unique_ptr<Invitation>> Invite(
      const SocketAddress& /*local*/) {
    return nullptr;
  }

  // For a link that has Weft's socket as its sign of life. By default it is
  // InviteOn if the meeting names a port, and else Invite.
  virtual absl::StatusOr<std::unique_ptr<Invitation>> InviteBeside(
      const Meeting& meeting);
  // Where that gives null.
  virtual absl::StatusOr<Site> ChooseSite(const Meeting& meeting) {
    Site site = {meeting.local};
    site.address.set_port(0);
    return site;
  }
  // As Connect, from what ChooseSite gave.
  virtual absl::StatusOr<std::unique_ptr<Link>> ConnectFrom(
      const Site& /*own*/, const SocketAddress& address, LinkEvents& events) {
    return Connect(address, events);
  }

  // The rest is for a fabric with ports, and `port` is a place among them.
  //
  // As Invite, for a link on that port.
  virtual absl::StatusOr<std::unique_ptr<Invitation>> InviteOn(
      size_t /*port*/) {
    return nullptr;
  }
  // Whether it is active, on a device that works. It may make system calls.
  virtual bool IsUp(size_t /*port*/) { return true; }
  // From now on `on_change` is called, under the rules of LinkEvents::OnBytes,
  // within a few milliseconds of whatever may have changed an answer of IsUp.
  // That also ends a sleep. The engine itself fails no link for a port that is
  // down, as it may soon be back. Called at most once.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): overriders keep it.
  virtual void WatchPorts(absl::AnyInvocable<void()> /*on_change*/) {}
};

// A region that owns zeroed, page-aligned memory which peers can map.
struct SharedMemory {
  std::unique_ptr<Region> region;
  std::byte* data = nullptr;
};

// Memory that the CPU must not touch. It has at least one of the two ways in.
struct DeviceMemory {
  // Not empty. For a bare dma-buf, addresses that are reserved to stand for it,
  // with its offset in a page.
  std::span<std::byte> memory;
  // Whether CUDA knows those addresses, and lets a NIC pin them.
  bool cuda = false;
  // A dma-buf that has the first byte at `dmabuf_offset`, or -1. It lasts for
  // the call.
  int dmabuf = -1;
  uint64_t dmabuf_offset = 0;
  std::string pci_address = {};  // The GPU's, if known: "0000:3b:00.0".
  int gpu = -1;  // Its number in CUDA, or -1 for a bare dma-buf.
};

// Thread-safe.
class Fabric {
 public:
  virtual ~Fabric() = default;

  // Whether links can run on an RDMA device.
  virtual bool has_rdma() const = 0;
  // A few words for Transport::reason: "UCX 1.13.1 with tcp".
  virtual std::string Describe() const = 0;

  virtual absl::StatusOr<std::unique_ptr<Engine>> CreateEngine() = 0;

  // `memory` is not empty. Unless it is `writable`, it may be mapped read-only.
  // Null: the fabric has no use for it, or cannot take it, and it serves the
  // checked path only.
  virtual absl::StatusOr<std::unique_ptr<Region>> Register(
      std::span<std::byte> memory, bool writable, Access access) = 0;

  // The ports that were usable at the start, the fastest first. Constant.
  virtual std::span<const Port> ports() const { return {}; }
  // As Register, which is this for all devices. Both leave out a device that
  // has failed, and give an error if that leaves none.
  virtual absl::StatusOr<std::unique_ptr<Region>> RegisterOn(
      Devices /*devices*/, std::span<std::byte> memory, bool writable,
      Access access) {
    return Register(memory, writable, access);
  }
  // As RegisterOn, with no NIC atomics. An error says why the fabric cannot
  // reach the memory, and what to install. The core then stages it, if it can.
  virtual absl::StatusOr<std::unique_ptr<Region>> RegisterDevice(
      Devices /*devices*/, const DeviceMemory& /*memory*/, bool /*writable*/,
      Access /*access*/) {
    return absl::UnimplementedError("this backend takes only host memory");
  }
  // The peer's devices that serve a checksummed key from its PackKey.
  // Link::Import gives null on a link that ends at another.
  virtual Devices DevicesOf(std::string_view /*key*/) const {
    return kAllDevices;
  }

  // With a null region, the core maps private memory and registers that.
  virtual SharedMemory AllocateShared(size_t /*size*/, Access /*access*/) {
    return {};
  }

  // Only the tcp backend has this. The core lends it to those behind it.
  virtual internal::Sharing* sharing() { return nullptr; }
};

struct Backend {
  // A literal, in lower case. Also the scheme of its addresses.
  std::string_view name;
  // The options have passed the core's range checks, and outlive the fabric.
  // Their `backend` is this one's name, or "auto".
  absl::StatusOr<std::unique_ptr<Fabric>> (*create)(const TransportOptions&);
  // Optional: a port's MTU in bytes, or 0. The kernel's files do not give it.
  int (*query_mtu)(const std::string& device, int port) = nullptr;
  // Whether its connections start on Weft's socket. It then links @weft//tcp.
  bool behind_socket = false;
};

// Makes a backend known to CreateTransport. Call it from the initialiser of a
// static in an `alwayslink` library. Returns true.
bool RegisterBackend(const Backend& backend);
std::vector<Backend> RegisteredBackends();

// The error for a failed registration of `size` bytes. It names RLIMIT_MEMLOCK
// and its value, with ResourceExhausted, where that can be the cause.
absl::Status RegistrationError(size_t size, int error_number);

}  // namespace weft::backend

#endif  // WEFT_TRANSPORT_BACKEND_H_
