// What a transport shares with its workers and handles. It lives as long as any
// of them, so they can be destroyed in any order.

#ifndef WEFT_TRANSPORT_INTERNAL_LOOP_CONTEXT_H_
#define WEFT_TRANSPORT_INTERNAL_LOOP_CONTEXT_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/base/log_severity.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/base/fork.h"
#include "weft/transport/internal/base/random.h"
#include "weft/transport/internal/loop/gpu_flushes.h"
#include "weft/transport/internal/loop/gpu_words.h"
#include "weft/transport/internal/loop/meters.h"
#include "weft/transport/options.h"

namespace weft::internal {

// Constant, but for what is mutable, once the factory has chosen a backend.
class Context {
 public:
  explicit Context(TransportOptions options) : options(std::move(options)) {}

  ~Context() {
    if (!stamp.inherited()) return;
    // Releasing them in a forked child would reach the parent's devices.
    for (auto* owner : {&tcp, &fabric}) std::ignore = owner->release();
    words.Abandon();
  }

  void Log(absl::LogSeverity severity, std::string_view text) const {
    if (options.log) options.log(severity, text);
  }

  // Whether a connection takes no link but one of the fabric.
  bool insists() const {
    return fabric != nullptr && (named || options.require_rdma);
  }
  // Whether the options ask for this backend, or for libfabric, even where a
  // side has no RDMA.
  bool prefers() const {
    return (backend == "ucx" && options.ucx.force_native) ||
           (backend == "libfabric" && wants_libfabric());
  }
  bool wants_libfabric() const {
    return !options.libfabric.provider.empty() ||
           !options.libfabric.library.empty();
  }

  const TransportOptions options;
  const uint64_t incarnation = RandomId();
  const ForkStamp stamp;
  std::string backend;
  bool named = false;  // Whether the user chose it, and not "auto".
  // Null for a backend that listens and dials for itself.
  std::unique_ptr<backend::Fabric> tcp;
  // Null if the backend is tcp.
  std::unique_ptr<backend::Fabric> fabric;
  Sharing* sharing = nullptr;  // tcp's, unless the options rule it out.
  mutable TransportMeters meters;
  mutable GpuFlushes flushes;
  mutable GpuWords words;  // They go before the fabric.
  mutable std::atomic<bool> warned_of_staging = false;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_LOOP_CONTEXT_H_
