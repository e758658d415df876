// Where a new queue pair starts: a port that is up, and a GID that it has now.
// GIDs come and go, and move in their table, so each is checked. A table is
// read only if that fails, and no device is opened.

#ifndef WEFT_VERBS_SOURCE_H_
#define WEFT_VERBS_SOURCE_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "weft/transport/device.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

struct Source {
  Port port;
  Gid gid;
};

// With the address that Fabric::ports gives for it, or else the best of the
// same kind. Not for iWARP.
absl::StatusOr<Source> SourceOn(const Nics& nics, size_t port);

// As ChooseGid, among the ports that are up and not iWARP's.
absl::StatusOr<Source> SourceAt(const Nics& nics,
                                const backend::SocketAddress& local);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_SOURCE_H_
