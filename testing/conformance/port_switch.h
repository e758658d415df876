// Takes the ports of a configuration with two rails down, and brings them back.

#ifndef WEFT_TESTING_CONFORMANCE_PORT_SWITCH_H_
#define WEFT_TESTING_CONFORMANCE_PORT_SWITCH_H_

#include <cstddef>
#include <string>

namespace weft::testing {

inline constexpr size_t kPorts = 2;

// "rxe0". Listeners are on the first.
std::string DeviceName(size_t port);
// For the test and its peers alike.
void SetPort(size_t port, bool up);

}  // namespace weft::testing

#endif  // WEFT_TESTING_CONFORMANCE_PORT_SWITCH_H_
