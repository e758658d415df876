// The provider that a transport uses, and its NICs.

#ifndef WEFT_LIBFABRIC_NICS_H_
#define WEFT_LIBFABRIC_NICS_H_

#include <rdma/fabric.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/libfabric/domain.h"
#include "weft/libfabric/library.h"
#include "weft/libfabric/providers.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/host/rdma_port.h"
#include "weft/transport/options.h"

namespace weft::libfabric {

// Thread-safe.
class Nics {
 public:
  // Where a link is to be. Without a native path it has a domain to itself, and
  // so shares no lock or progress with another.
  struct Place {
    const Domain* domain;
    std::unique_ptr<Domain> own_domain;
    std::string device;                         // "rdmap16s27:1", "eth0"
    std::optional<size_t> port = std::nullopt;  // Only with a native path.
  };

  static absl::StatusOr<std::unique_ptr<Nics>> Open(
      const TransportOptions& options);
  Nics(const TransportOptions& options, const Library& library);

  const TransportOptions& options() const { return options_; }
  const Provider& provider() const { return provider_; }
  std::string Describe() const;

  // These are empty unless there is a native path, and else alike in length.
  std::span<const internal::RdmaPort> ports() const;
  std::span<const std::unique_ptr<Domain>> domains() const { return domains_; }

  absl::StatusOr<Place> PlaceFor(const backend::Meeting& meeting) const;

 private:
  absl::Status Choose();
  // Whether `provider_` is there, with a NIC that the options allow.
  absl::Status Survey();
  absl::Status MatchPorts(const fi_info& list);
  absl::Status OpenDomains();
  absl::StatusOr<Place> PlaceOnHost(const backend::Meeting& meeting) const;
  absl::StatusOr<Place> PlaceAlone(const fi_info& info,
                                   std::string device) const;

  const TransportOptions& options_;
  const Library library_;
  const std::string wanted_;  // The option, tidied.
  Provider provider_;
  bool has_addresses_ = false;  // Whether its endpoints are at IP addresses.
  std::vector<internal::RdmaPort> ports_;  // For a provider with RDMA.
  std::vector<Info> infos_;                // Of each.
  std::vector<std::unique_ptr<Domain>> domains_;
  mutable std::atomic<size_t> turn_ = 0;
};

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_NICS_H_
