// Where UCX meets a peer. Nothing here calls UCX.

#ifndef WEFT_UCX_SITE_H_
#define WEFT_UCX_SITE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/ucx/config.h"

namespace weft::ucx {

// On the port that the socket is on, if it is on one, and else on the best.
absl::StatusOr<backend::Site> SiteOnRdma(
    const backend::Meeting& meeting, const std::vector<Device>& ports,
    const std::vector<std::string>& interfaces);

// On the interface that the socket is on.
absl::StatusOr<backend::Site> SiteOnTcp(const backend::Meeting& meeting,
                                        const Host& host);

}  // namespace weft::ucx

#endif  // WEFT_UCX_SITE_H_
