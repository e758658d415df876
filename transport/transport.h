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

#include "absl/status/statusor.h"
#include "weft/transport/bytes.h"
#include "weft/transport/memory.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"
#include "weft/transport/worker.h"

namespace weft {

// Thread-safe. Its workers and handles may outlive it.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual absl::StatusOr<Worker> CreateWorker(
      const WorkerOptions& options = {}) = 0;

  // Registration is slow, and on RDMA it locks the pages: do it once, or use a
  // MemoryPool. ResourceExhausted names the locked-memory limit when that is
  // the cause. The memory must stay mapped while the handle lives.
  virtual absl::StatusOr<MemoryHandle> Register(MutableBytes memory,
                                                Access access) = 0;
  // For const memory and read-only file mappings. InvalidArgument unless
  // `access` is kLocal or kRead.
  virtual absl::StatusOr<MemoryHandle> RegisterReadOnly(Bytes memory,
                                                        Access access) = 0;
  // Zeroed, page-aligned memory, in huge pages where the system offers them.
  // UCX peers on this host reach it by the mapped path.
  virtual absl::StatusOr<MemoryHandle> Allocate(size_t size, Access access) = 0;

  // "ucx" or "verbs", and a sentence on why it was chosen.
  virtual std::string_view backend() const = 0;
  virtual std::string_view reason() const = 0;
};

// A named backend never falls back. "auto" takes UCX, and falls back to verbs
// when UCX is not linked, is not installed or fails to start, or has no RDMA
// transport although there is a usable device. Unavailable, with each backend's
// reason, when none works; InvalidArgument for a bad option or backend name.
absl::StatusOr<std::unique_ptr<Transport>> CreateTransport(
    const TransportOptions& options = {});

}  // namespace weft

#endif  // WEFT_TRANSPORT_TRANSPORT_H_
