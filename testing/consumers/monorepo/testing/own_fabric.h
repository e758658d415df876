#ifndef TESTING_OWN_FABRIC_H_
#define TESTING_OWN_FABRIC_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/options.h"

// The least that a fabric can be: links, which are the in-memory backend's, and
// no registration.
absl::StatusOr<std::unique_ptr<weft::backend::Fabric>> CreateOwnFabric(
    const weft::TransportOptions& options);

#endif  // TESTING_OWN_FABRIC_H_
