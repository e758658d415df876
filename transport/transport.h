// Where a program starts: chooses a backend, registers memory, makes workers.
//
//   std::unique_ptr<Transport> transport = *CreateTransport();
//   Worker worker = *transport->CreateWorker();
//   MemoryHandle handle = *transport->Register(buffer, Access::kRead);

#ifndef WEFT_TRANSPORT_TRANSPORT_H_
#define WEFT_TRANSPORT_TRANSPORT_H_

#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/bytes.h"
#include "weft/transport/device.h"
#include "weft/transport/memory.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"
#include "weft/transport/stats.h"
#include "weft/transport/worker.h"

namespace weft {

// Thread-safe. Its workers and handles may outlive it. In a forked child, it
// and all that came from it give FailedPrecondition, and are destroyed
// harmlessly.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual absl::StatusOr<Worker> CreateWorker(
      const WorkerOptions& options = {}) = 0;

  // Registration is slow, and on RDMA it locks the pages: do it once, or use a
  // MemoryPool. ResourceExhausted names the locked-memory limit when that is
  // the cause. InvalidArgument for memory that the CPU cannot read and write.
  // It must stay mapped, and so protected, while the handle lives.
  //
  // A program that links @weft//cuda may also give it any part of a CUDA device
  // allocation: see docs/gpu.md. InvalidArgument for managed memory.
  virtual absl::StatusOr<MemoryHandle> Register(MutableBytes memory,
                                                Access access) = 0;
  // For const memory and read-only file mappings. InvalidArgument unless
  // `access` is kLocal or kRead.
  virtual absl::StatusOr<MemoryHandle> RegisterReadOnly(Bytes memory,
                                                        Access access) = 0;
  // Zeroed, page-aligned memory, in huge pages where the system offers them.
  // Peers on this host reach it by the mapped path. For them, 2 MiB to 1 GiB is
  // made resident at once, as that is the only way to huge pages on most hosts.
  virtual absl::StatusOr<MemoryHandle> Allocate(size_t size, Access access) = 0;

  // "ucx", "verbs", "libfabric" or "tcp", and a sentence on why it was chosen.
  virtual std::string_view backend() const = 0;
  virtual std::string_view reason() const = 0;

  // As Register, but on the matching RDMA devices alone, which is faster and
  // locks less. Transfers of this memory then take only their rails.
  // InvalidArgument if the transport has RDMA devices, and none matches.
  virtual absl::StatusOr<MemoryHandle> RegisterOn(
      const DeviceFilter& /*devices*/, MutableBytes memory, Access access) {
    return Register(memory, access);
  }

  // Totals of all its workers, past and present. It does not hold them up.
  virtual Stats stats() const { return {}; }

  // Zeroed memory on that CUDA device. Peers on this host that use CUDA reach
  // it by the mapped path. FailedPrecondition unless @weft//cuda is linked;
  // Unavailable without a driver or a GPU.
  virtual absl::StatusOr<MemoryHandle> AllocateCuda(int /*device*/,
                                                    size_t /*size*/,
                                                    Access /*access*/) {
    return absl::UnimplementedError("AllocateCuda: this transport has none");
  }
  // Part of any device's dma-buf. `fd` may be closed on return. Only a NIC can
  // reach such memory, so it needs the verbs backend, and serves the native
  // path alone: all else gives FailedPrecondition. Access::kWrite gives
  // InvalidArgument, as a put to it is confirmed by a read: use kReadWrite.
  virtual absl::StatusOr<MemoryHandle> RegisterDmabuf(int /*fd*/,
                                                      size_t /*offset*/,
                                                      size_t /*size*/,
                                                      Access /*access*/) {
    return absl::UnimplementedError("RegisterDmabuf: this transport has none");
  }
};

// "auto" takes UCX where that has RDMA, else verbs where there is a usable
// device, else TCP. It serves a peer that chose otherwise over TCP, unless
// require_rdma is set. A named backend never falls back, and refuses a peer
// that lacks it. Unavailable, with each backend's reason, when none works;
// ResourceExhausted if a limit of the process is the cause; InvalidArgument for
// a bad option or backend name.
absl::StatusOr<std::unique_ptr<Transport>> CreateTransport(
    const TransportOptions& options = {});

}  // namespace weft

#endif  // WEFT_TRANSPORT_TRANSPORT_H_
