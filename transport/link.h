// One connection, as a backend provides it: ordered bytes, and one-sided
// transfers where the fabric has them. See backend.h for the rest.
//
// Framing, credits for the user's data, ordering, validation, close and
// cancellation are the core's work. A link is used by one thread at a time.

#ifndef WEFT_TRANSPORT_LINK_H_
#define WEFT_TRANSPORT_LINK_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/transport/insight.h"
#include "weft/transport/slice.h"
#include "weft/transport/socket_address.h"

namespace weft::backend {

// A set of one fabric's devices: bit i stands for Port::device i.
using Devices = uint64_t;
inline constexpr Devices kAllDevices = ~Devices{0};

// Local memory that the fabric knows. Thread-safe, and destroyed on any thread,
// before its Fabric. Once the destructor returns, the fabric no longer touches
// the memory, through the region's windows either.
class Region {
 public:
  virtual ~Region() = default;
  // What the peer's Link::Import takes. Empty: the checked path only.
  virtual std::string PackKey() const = 0;
  // For a fabric that reuses keys: the hardware keys through which a peer with
  // a stale PackKey could reach a later region at the same address. The core
  // lets no such region stand until every peer has heard of this one's end.
  virtual std::vector<uint64_t> hardware_keys() const { return {}; }

  // Whether the NIC serves atomics on this memory. If not, a CPU does.
  virtual bool nic_atomics() const { return false; }
  // Has that NIC do one on `word` for a peer whose link does not reach it: adds
  // `operand`, or swaps it in for `expected`. Returns the word's earlier value.
  virtual absl::StatusOr<uint64_t> ApplyAtomic(
      std::byte* /*word*/, uint64_t /*operand*/,
      std::optional<uint64_t> /*expected*/) const {
    return absl::UnavailableError("this backend cannot ask its own NIC");
  }

  // Those that know it. No link on another is given it in a transfer or a Bind.
  Devices devices() const { return devices_; }
  // Those on its NUMA node, or next to its GPU. The core sets this before it
  // shares the region.
  Devices nearest = kAllDevices;

  // Whether it is from Fabric::RegisterDevice. The CPU must then not touch it,
  // so no write from it is copied, however small. It is never a loan, nor given
  // to WriteSignalled, WriteUnsignalled or an atomic.
  bool on_device() const { return on_device_; }
  // How the fabric reaches such memory: "dma-buf".
  virtual std::string_view method() const { return {}; }

 protected:
  Devices devices_ = kAllDevices;
  bool on_device_ = false;
};

// A peer's region or window. Destroyed when no transfer uses it, which can be
// after its link, and always before its engine.
class RemoteRegion {
 public:
  virtual ~RemoteRegion() = default;
  // The memory, for the mapped path. Null for the native path.
  virtual std::byte* mapped() const { return nullptr; }
  // This side's devices that lead to it. The default is those of its link.
  virtual Devices through() const { return kAllDevices; }
};

// One link's access to part of a region. The destructor revokes it without the
// peer's help. It runs before the link's, and before or after the region's.
class Window {
 public:
  virtual ~Window() = default;
  virtual std::string PackKey() const = 0;
  // For a fabric that reuses keys: see LinkEvents::MayReuse.
  virtual std::optional<uint64_t> hardware_key() const { return std::nullopt; }
};

// Already validated. `length` is 1 to LinkTraits::max_transfer.
struct Transfer {
  std::byte* local;
  const Region* region;  // Null only in a write of up to max_inline bytes.
  const RemoteRegion* remote;
  uint64_t offset;
  size_t length;
};

// Transfers of one size, between the same two regions.
struct PageChain {
  size_t size() const { return local_pages.size(); }
  Transfer operator[](size_t i) const {
    return {first.local + local_pages[i] * local_stride, first.region,
            first.remote, first.offset + remote_pages[i] * remote_stride,
            first.length};
  }

  Transfer first;  // From page 0 to page 0. It has a region.
  std::span<const uint32_t> local_pages;
  const uint32_t* remote_pages;
  size_t local_stride;
  size_t remote_stride;
};

// Bytes that a link sends from where they are.
struct Loan {
  std::span<const std::byte> bytes;
  const Region* region = nullptr;  // Null for unregistered memory.
};

// Fixed from OnConnected on.
struct LinkTraits {
  // How many transfers may be posted and not done. 0: no native path.
  size_t max_transfers = 0;
  size_t max_transfer = 0;
  // A write of up to this many bytes of host memory is copied during the call.
  size_t max_inline = 0;
  // Whether a write lands before any later transfer or byte takes effect.
  bool ordered = false;
  // Whether the link has SendGathered.
  bool gathers = false;
  // How long the link may finish nothing before a cancel gives up waiting for a
  // buffer, and cuts the link.
  absl::Duration patience = absl::Seconds(1);
  // How many local pieces one transfer may have, up to Link::kMaxPieces. If
  // more than one, the link has MoveGathered.
  size_t max_pieces = 1;
  // How many bytes one grant's windows may cover, where binding them takes
  // longer with their size.
  size_t max_granted = SIZE_MAX;
  // The place of its port among Fabric::ports, if it is on one.
  std::optional<size_t> port = std::nullopt;
  // How long after its end this host may still send a packet of it.
  absl::Duration afterlife = absl::ZeroDuration();
};

// The two ends of a link that has addresses.
struct LinkEnds {
  SocketAddress local;
  SocketAddress peer;
};

// The core's side of a link. No handler calls the backend or runs user code, so
// they are safe inside a vendor's callback. None follows OnFailure or the start
// of the link's destructor.
class LinkEvents {
 public:
  // These come only while the engine is driven: from Progress, Arm or Tick,
  // or from a destructor that has to progress.
  //
  // The link can send. The dialling side speaks first, so the other side may
  // put this off until just before its first OnBytes.
  virtual void OnConnected() = 0;
  // The next bytes, split anywhere. The core takes them all.
  virtual void OnBytes(std::span<const std::byte> bytes) = 0;
  // For a link that can read straight into the user's memory. Fills `places`
  // with where the next bytes belong, and returns how many. Unless that is 0,
  // OnPlaced follows at once with the bytes that were put there, even if none.
  virtual size_t Places(std::span<std::span<std::byte>> /*places*/) {
    return 0;
  }
  virtual void OnPlaced(size_t /*size*/) {}

  // These two may come from inside any call.
  //
  // A count of the link's has grown, or Reserve, having failed, may succeed.
  virtual void OnProgress() = 0;
  // The link is dead. Bytes that had arrived are delivered first. The code is
  // PermissionDenied for a rejected call or a remote access error, Unavailable
  // for a lost peer. The message gives the cause; the core adds the peer.
  virtual void OnFailure(absl::Status status) = 0;

  // For Bind: whether a new window may have this key. Not while the peer may
  // still use it for a revoked one.
  virtual bool MayReuse(uint64_t /*hardware_key*/) const { return true; }

 protected:
  ~LinkEvents() = default;
};

class Link {
 public:
  static constexpr size_t kMinReserve = 256;
  static constexpr size_t kMaxGathered = 128;
  static constexpr size_t kMaxChain = 32;
  static constexpr size_t kMaxPieces = 8;
  // How many bytes a link should take for a peer that is not progressing.
  static constexpr size_t kHolds = size_t{256} << 10;

  // Cuts the connection, in bounded time and without the peer's help. After it,
  // the fabric holds no buffer, and the peer has no native access.
  virtual ~Link() = default;

  // For a backend behind the socket or with ports: the peer is gone, or the
  // rail is given up. In the next progress, the link delivers the bytes that
  // have arrived, and fails with `cause`. Its destructor then waits for no
  // peer.
  virtual void Sever(const absl::Status& /*cause*/) {}

  // After OnFailure: what the link knows of the cause, beyond the code.
  enum class Ending : uint8_t {
    kLost,    // The way to the peer has failed. Another may work.
    kHungUp,  // The peer has destroyed its end, without severing it first.
    kReset,   // The peer's side has hung up, or else has refused an access.
  };
  virtual Ending ending() const { return Ending::kLost; }

  // For a worker that has not progressed for long: looks, without driving the
  // engine, whether the peer has gone. If so, the next progress must fail the
  // link. It may deliver bytes.
  virtual bool SeemsDead() { return false; }

  // All that follows is called only after OnConnected. After OnFailure, calls
  // do nothing.
  virtual LinkTraits traits() const = 0;
  // All but `backend`, which the core knows.
  virtual Description Describe() const = 0;
  virtual LinkEnds ends() const { return {}; }
  // Comes before any transfer, and may change the traits. What follows a write
  // may now take another NIC. So a write is done only when it is in the peer's
  // host memory, and not as soon as the peer's NIC has it.
  virtual void BecomeRail() {}

  // A buffer of at least kMinReserve bytes for the next Send, or an empty one
  // when the link is full. The core may hold it until its next progress.
  virtual std::span<std::byte> Reserve() = 0;
  // How much of `loan` the next Send would take after `staged` bytes of the
  // reserved buffer. 0 where a copy is cheaper.
  virtual size_t Borrowable(size_t /*staged*/, const Loan& /*loan*/) {
    return 0;
  }
  // Sends the first `staged` bytes of the reserved buffer, at least one, and
  // then the loan, if any. They reach the peer with no further call, or else
  // count as held.
  virtual void Send(size_t staged, const Loan& loan) = 0;
  // Whether the bytes of the reserved buffer may come to be held.
  bool may_hold() const { return may_hold_; }
  // How many of the last bytes sent still need this engine to be driven.
  uint64_t bytes_held() const { return bytes_held_; }
  // Reserve has failed for a while. The time to make room, for a link that
  // takes less than kHolds as it is.
  virtual void Stretch() {}
  // Whether the peer would get all that was sent, if the link were destroyed
  // now. Asked again and again, as the engine is driven, until it would. If
  // may_hold, the last `spare` bytes are not worth the peer's progress.
  virtual bool Delivered(uint64_t /*spare*/) { return true; }
  // If may_hold: a send of the user's ends in the reserved buffer. The time to
  // ask for a receipt, for a link that needs one to know that it is Delivered.
  virtual void NoteEndOfSend() {}
  // How many loans the fabric has let go of, counted in order.
  uint64_t loans_returned() const { return loans_returned_; }
  // How many bytes of pieces the next SendGathered takes.
  virtual size_t Gatherable() { return 0; }
  // Sends `staged` bytes with up to kMaxGathered `pieces` after the first `at`
  // of them. The pieces are free on return. Returns how many of their bytes
  // needed no copy.
  virtual size_t SendGathered(
      size_t /*staged*/, size_t /*at*/,
      std::span<const std::span<const std::byte>> /*pieces*/) {
    return 0;
  }

  // Takes a checksummed key from the peer's PackKey. Offset 0 of the result is
  // `skip` bytes into the region. Null: use the checked path.
  virtual absl::StatusOr<std::unique_ptr<RemoteRegion>> Import(
      std::string_view /*key*/, uint64_t /*skip*/) {
    return nullptr;
  }

  // The native path. The core keeps within max_transfers, so each call takes
  // all it is given, with one doorbell. A chain has 1 to kMaxChain transfers.
  //
  // A transfer is done when it has landed and its buffer is free. Only one that
  // is signalled, or is followed by one that is, must ever be counted as done.
  // `signal` applies to the last of a chain; all but writes are signalled.
  virtual void Write(std::span<const Transfer> /*chain*/, bool /*signal*/) {}
  virtual void Read(std::span<const Transfer> /*chain*/) {}
  // A link overrides these to spare the commonest writes a loop.
  virtual void WriteSignalled(const Transfer& one);
  virtual void WriteUnsignalled(const Transfer& one);
  // Each of these is a signalled Write, or else a Read. A link overrides the
  // first to look up once what the pages have in common.
  virtual void MovePages(const PageChain& pages, bool write);
  // Transfer i is the next counts[i] of `pieces`, which have regions. They lie
  // end to end in one remote region, and have max_transfer bytes at most.
  virtual void MoveGathered(std::span<const Transfer> /*pieces*/,
                            std::span<const uint8_t> /*counts*/,
                            bool /*write*/) {}
  // The user has put a fence here. A link whose writes can pass each other on
  // the peer's bus keeps later ones behind the earlier, done or not.
  virtual void Fence() {}
  // Whether it ends at the NIC that serves the peer's atomics. If not, the core
  // has the peer pass them on to that one.
  virtual bool reaches_atomics() const { return true; }
  // Each leaves the word's earlier value in the 8 bytes at `local`.
  virtual void FetchAdd(const Transfer& /*word*/, uint64_t /*addend*/) {}
  virtual void CompareSwap(const Transfer& /*word*/, uint64_t /*expected*/,
                           uint64_t /*desired*/) {}
  // A signalled transfer that moves no data. On a rail, nothing that follows it
  // is done until the writes before it are in the peer's host memory.
  virtual void Signal() {}
  // For a rail: a signalled transfer that reads the first byte of `remote`, and
  // drops it. Only a read of the same device shows that earlier writes have
  // passed the peer's PCI switches, and are in a GPU's memory.
  virtual void ReadBack(const RemoteRegion& /*remote*/) { Signal(); }
  // How many more windows Bind can make. 0 where the fabric has none.
  virtual size_t free_windows() const { return 0; }
  // A signalled transfer; the window works once it is done. Null, with nothing
  // posted, if the device refuses.
  virtual std::unique_ptr<Window> Bind(const Region& /*region*/,
                                       std::span<std::byte> /*memory*/,
                                       Access /*access*/) {
    return nullptr;
  }
  // How many transfers are done, counted in order.
  uint64_t transfers_done() const { return transfers_done_; }

 protected:
  bool may_hold_ = false;
  // The backend lowers the first or raises the others, and then calls
  // OnProgress.
  uint64_t bytes_held_ = 0;
  uint64_t loans_returned_ = 0;
  uint64_t transfers_done_ = 0;
};

}  // namespace weft::backend

#endif  // WEFT_TRANSPORT_LINK_H_
