// A configured UCX context, and what the rest of the backend needs to know
// about it. Thread-safe.

#ifndef WEFT_UCX_CONTEXT_H_
#define WEFT_UCX_CONTEXT_H_

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/device.h"
#include "weft/transport/options.h"
#include "weft/ucx/lanes.h"
#include "weft/ucx/library.h"
#include "weft/ucx/log.h"
#include "weft/ucx/spare.h"

namespace weft::ucx {

class Context {
 public:
  // Loads UCX if need be. `options` outlive the context.
  static absl::StatusOr<std::unique_ptr<Context>> Create(
      const TransportOptions& options);
  // For Create.
  explicit Context(const TransportOptions& options);

  ucp_context_h get() const { return context_.get(); }
  const TransportOptions& options() const { return options_; }
  const Lanes& lanes() const { return lanes_; }
  // The room that UCX needs in front of a request.
  size_t request_size() const { return request_size_; }
  // Whether any link can have a native path.
  bool native() const { return lanes_.any_rdma || options_.ucx.force_native; }
  // The SharedMemoryDomain, or 0 if the options rule shared memory out.
  uint64_t domain() const { return domain_; }
  // As Greeting::beacon. The fabric sets it before there is an engine.
  const std::string& beacon() const { return beacon_; }
  void set_beacon(std::string key) { beacon_ = std::move(key); }
  // The present MTU of the RoCE port under `lanes`, or 0 if there is none.
  uint16_t RoceMtu(const Lanes& lanes) const;

 private:
  absl::Status Start();

  const TransportOptions& options_;
  const uint64_t domain_;
  LogRoute log_;
  SpareDescriptor spare_;
  Owned<ucp_context, &Library::ucp_cleanup> context_;
  std::vector<Device> ports_;
  Lanes lanes_;
  std::string beacon_;
  size_t request_size_ = 0;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_CONTEXT_H_
