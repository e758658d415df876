// A fabric's ports, and a UCX context for each of their devices. Thread-safe.
//
// A context registers memory on all its devices or on none, and each of its
// workers opens them all. So one that spanned two would fail with either.

#ifndef WEFT_UCX_NICS_H_
#define WEFT_UCX_NICS_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/host/rdma_port.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"
#include "weft/ucx/context.h"

namespace weft::ucx {

class Nics {
 public:
  // `options` outlive the result.
  static absl::StatusOr<Nics> Open(const TransportOptions& options);

  // At least one. Without ports, the only one serves all that UCX has.
  size_t size() const { return contexts_.size(); }
  const Context& context(size_t device) const { return *contexts_[device]; }
  // It also serves UCX's own TCP on the interfaces that are no port's.
  const Context& first() const { return context(0); }
  bool Removed(size_t device) const;

  // Empty unless links come up through rdma_cm, and stay where they did.
  std::span<const internal::RdmaPort> ports() const { return ports_; }
  // The port whose interface has this address.
  std::optional<size_t> PortAt(const backend::SocketAddress& address) const;

 private:
  // Gives each device a context that is a part of `whole`.
  absl::Status Divide(const Context& whole,
                      std::span<const internal::RdmaPort> ports);

  std::vector<std::unique_ptr<Context>> contexts_;
  std::vector<internal::RdmaPort> ports_;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_NICS_H_
