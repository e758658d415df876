// Memory that peers reach without this process's help, and a peer's such.

#ifndef WEFT_UCX_REGION_H_
#define WEFT_UCX_REGION_H_

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "weft/transport/link.h"
#include "weft/transport/slice.h"
#include "weft/ucx/context.h"
#include "weft/ucx/library.h"
#include "weft/ucx/wire.h"

namespace weft::ucx {

class Region final : public backend::Region {
 public:
  Region(const Context& context, Access access)
      : context_(context), access_(access) {}
  ~Region() override;

  // Makes `memory` fit for the native path. Call it at most once.
  absl::Status Register(std::span<std::byte> memory);

  std::string PackKey() const override;
  std::vector<uint64_t> hardware_keys() const override {
    return key_.HardwareKeys();
  }
  const std::string& rkey() const { return key_.rkey; }
  ucp_mem_h handle() const { return handle_; }

 private:
  const Context& context_;
  const Access access_;
  ucp_mem_h handle_ = nullptr;
  Key key_;
};

// UCX locks its own buffers as it first needs them. If it then cannot, it
// aborts, spins or stays silent (1.13 to 1.22). So where the limit is low, this
// tries first whether `user` can lock `size` bytes on each port.
absl::Status CheckRoomToLock(const Context& context, std::string_view user,
                             size_t size);

class NativeRegion final : public backend::RemoteRegion {
 public:
  NativeRegion(ucp_rkey_h rkey, uint64_t address)
      : rkey_(rkey), address_(address) {}

  ucp_rkey_h rkey() const { return rkey_.get(); }
  uint64_t address() const { return address_; }

 private:
  const Owned<ucp_rkey, &Library::ucp_rkey_destroy> rkey_;
  const uint64_t address_;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_REGION_H_
