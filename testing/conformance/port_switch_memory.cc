#include <cstddef>
#include <string>

#include "weft/testing/conformance/port_switch.h"
#include "weft/testing/memory/memory.h"

namespace weft::testing {

std::string DeviceName(size_t port) { return "mem" + std::to_string(port); }

void SetPort(size_t port, bool up) { SetMemoryPort(port, up); }

}  // namespace weft::testing
