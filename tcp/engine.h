// The engine of one Worker: its listeners and sockets.

#ifndef WEFT_TCP_ENGINE_H_
#define WEFT_TCP_ENGINE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/options.h"

namespace weft::tcp {

// `options` outlive the engine.
absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(
    const TransportOptions& options);

}  // namespace weft::tcp

#endif  // WEFT_TCP_ENGINE_H_
