// The UCX backend. Linking this package registers it as "ucx".
//
//   fabric, context, config   start UCX from the options
//   engine, poller, acceptor  drive a worker, and listen
//   link                      greets the peer, then uses one of:
//     connection, request       a UCX endpoint
//     ring, segment             memory shared within a host
//   region, wire              registered memory and its keys
//   library, log, shims       libucp in somebody else's process
//   doorway, probes, spare,   serve the shims
//   imports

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
