// A provider's access to one NIC, and the memory that is registered with it.

#ifndef WEFT_LIBFABRIC_DOMAIN_H_
#define WEFT_LIBFABRIC_DOMAIN_H_

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/libfabric/library.h"
#include "weft/libfabric/providers.h"
#include "weft/libfabric/wire.h"
#include "weft/transport/backend.h"

namespace weft::libfabric {

struct Registration {
  Owned<fid_mr> handle;
  void* descriptor = nullptr;
  Target start;
};

// As thread-safe as Hints asks for.
class Domain {
 public:
  // `library` and `provider` outlive it.
  static absl::StatusOr<std::unique_ptr<Domain>> Open(const Library& library,
                                                      const Provider& provider,
                                                      const fi_info& info);
  Domain(const Library& library, const Provider& provider, const fi_info& info)
      : library_(library),
        provider_(provider),
        layers_(info.fabric_attr->prov_name),
        info_(Adjust(library, info)) {}

  const Library& library() const { return library_; }
  const Provider& provider() const { return provider_; }
  const std::string& layers() const { return layers_; }  // "verbs;ofi_rxm"
  fi_info& info() const { return *info_; }
  fid_fabric* fabric() const { return fabric_.get(); }
  fid_domain* get() const { return domain_.get(); }
  bool needs(int mr_mode) const {
    return (info_->domain_attr->mr_mode & mr_mode) != 0;
  }

  // `access` has libfabric's bits. Under FI_MR_ENDPOINT the memory serves only
  // `endpoint`, which is enabled.
  absl::StatusOr<Registration> Register(std::span<std::byte> memory,
                                        uint64_t access,
                                        fid_ep* endpoint = nullptr) const;
  // `method` comes to say how.
  absl::StatusOr<Registration> RegisterDevice(
      const backend::DeviceMemory& memory, uint64_t access,
      std::string_view& method) const;

 private:
  // Gives libfabric's error, or 0.
  int TryRegister(std::span<std::byte> memory, fi_mr_attr attributes,
                  uint64_t flags, fid_ep* endpoint, Registration& made) const;

  const Library& library_;
  const Provider& provider_;
  const std::string layers_;
  const Info info_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
};

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_DOMAIN_H_
