// Tests that run on two guests at once, joined by a wire that they can damage.
// two_guests.sh starts the same test program on both.

#ifndef WEFT_TESTING_NETWORK_OTHER_HOST_H_
#define WEFT_TESTING_NETWORK_OTHER_HOST_H_

#include <array>
#include <string>
#include <thread>

#include "weft/testing/checks.h"
#include "weft/testing/peer.h"

namespace weft::testing {

// Which of the two this is. The server listens when they Connect.
bool OnServer();

// The same test on the other guest. The side channel is a directory that both
// can write, so it works while the wire is cut.
class OtherHost final : public Party {
 public:
  OtherHost();

 private:
  explicit OtherHost(std::array<int, 2> sockets);

  std::jthread relay_;
};

// Runs a shell command, with the wire's interface in $WIRE, and returns its
// output. Ends the test if the command fails.
std::string Shell(const std::string& command,
                  Location at = Location::current());

}  // namespace weft::testing

#endif  // WEFT_TESTING_NETWORK_OTHER_HOST_H_
