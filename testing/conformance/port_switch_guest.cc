#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <string>

#include "weft/testing/conformance/port_switch.h"
#include "weft/testing/harness.h"

namespace weft::testing {

std::string DeviceName(size_t port) { return "rxe" + std::to_string(port); }

// Starting `ip` would take the guest longer than most transfers do.
void SetPort(size_t port, bool up) {
  if (std::getenv("WEFT_GUEST_ADDRESS") == nullptr) {
    Fail("Only a guest's ports may be taken down");
  }
  const std::string interface = "roce" + std::to_string(port);
  // Once rdma_cm has sent on an interface that is down, Soft-RoCE (Linux 6.12)
  // never serves it there again. So those that use it only have a cable pulled.
  if (configuration().backend != "verbs") {
    const std::string files = "/sys/class/net/" + interface;
    std::ofstream carrier(files + "/carrier");
    if (!(carrier << up << std::flush)) Fail("Cannot switch a carrier");
    // The kernel acts on that up to a second later, or when it is read.
    std::string state;
    std::ifstream(files + "/carrier") >> state;
    std::ifstream(files + "/operstate") >> state;
    if ((state == "down") == up) Fail("The port has not followed its carrier");
    return;
  }
  ifreq request = {};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (ioctl(fd, SIOCGIFFLAGS, &request) != 0) Fail("There is no such port");
  request.ifr_flags = static_cast<short>(up ? request.ifr_flags | IFF_UP
                                            : request.ifr_flags & ~IFF_UP);
  if (ioctl(fd, SIOCSIFFLAGS, &request) != 0) Fail("Cannot switch a port");
  close(fd);
}

}  // namespace weft::testing
