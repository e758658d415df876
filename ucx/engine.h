// The engine of one Worker: a UCX worker, with its listeners and links.

#ifndef WEFT_UCX_ENGINE_H_
#define WEFT_UCX_ENGINE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/ucx/context.h"

namespace weft::ucx {

absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(
    const Context& context);

}  // namespace weft::ucx

#endif  // WEFT_UCX_ENGINE_H_
