// The UCX backend. Linking this package registers it as "ucx".
//
//   fabric, context, config   start UCX from the options
//   nics, rdma_port           the ports, and a context for each device
//   engine, port_watch        a Worker's part in all devices
//   nic_worker, poller        drive a UCX worker on one
//   site, acceptor            where a link comes up, and its listener
//   link, connection, request a UCX endpoint, which greets the peer
//   region, wire              registered memory and its keys
//   library, log              libucp in somebody else's process
//   shims                     mend UCX's own TCP

#ifndef WEFT_UCX_FABRIC_H_
#define WEFT_UCX_FABRIC_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/options.h"

namespace weft::ucx {

// `options` outlive the fabric.
absl::StatusOr<std::unique_ptr<backend::Fabric>> CreateFabric(
    const TransportOptions& options);

}  // namespace weft::ucx

#endif  // WEFT_UCX_FABRIC_H_
