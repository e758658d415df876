#include "testing/own_fabric.h"
#include "weft/testing/configuration.h"
#include "weft/transport/backend.h"

namespace {

using weft::testing::Capability;

weft::testing::Configuration Own() {
  weft::testing::Configuration own;
  own.options.backend = own.backend = "own";
  own.start_peer = weft::testing::StartThread;
  own.lacks[Capability::kProcesses] = "links stay within one process";
  own.lacks[Capability::kSockets] = "a listener is no TCP port";
  return own;
}

[[maybe_unused]] const bool registered =
    weft::backend::RegisterBackend({"own", CreateOwnFabric}) &&
    weft::testing::RegisterConfiguration("own", Own);

}  // namespace
