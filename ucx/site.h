// Where UCX meets a peer. Nothing here calls UCX.

#ifndef WEFT_UCX_SITE_H_
#define WEFT_UCX_SITE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/socket_address.h"
#include "weft/ucx/config.h"

namespace weft::ucx {

// At `wish`, if one of `ports` has that address, and else at their best.
absl::StatusOr<backend::Site> SiteOnRdma(
    const backend::SocketAddress& wish, const std::vector<Device>& ports,
    const std::vector<std::string>& interfaces);
bool IsOnRdma(const backend::Site& site);

// On the interface that the socket is on.
absl::StatusOr<backend::Site> SiteOnTcp(const backend::Meeting& meeting,
                                        const Host& host);

}  // namespace weft::ucx

#endif  // WEFT_UCX_SITE_H_
