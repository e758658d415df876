// The tcp provider forgets a connection between accepting it and reading its
// request. If the endpoint closes then, the socket stays open for ever.

#ifndef WEFT_LIBFABRIC_CALLERS_H_
#define WEFT_LIBFABRIC_CALLERS_H_

#include <string_view>

namespace weft::libfabric {

// Shuts down the TCP sockets of this process whose own address is `name`: the
// listener, and what it has accepted. The provider's next polls close those.
void HangUpOnCallers(std::string_view name);

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_CALLERS_H_
