// The engine of one Worker: a UCX worker for each device that it uses.

#ifndef WEFT_UCX_ENGINE_H_
#define WEFT_UCX_ENGINE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/ucx/nics.h"

namespace weft::ucx {

absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(const Nics& nics);

}  // namespace weft::ucx

#endif  // WEFT_UCX_ENGINE_H_
