// A worker's part of the backend.

#ifndef WEFT_LIBFABRIC_ENGINE_H_
#define WEFT_LIBFABRIC_ENGINE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/libfabric/nics.h"
#include "weft/transport/backend.h"

namespace weft::libfabric {

// `nics` outlives it.
absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(const Nics& nics);

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_ENGINE_H_
