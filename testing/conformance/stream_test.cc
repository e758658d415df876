// The byte stream.

#include <string>

#include "weft/testing/harness.h"

namespace weft::testing {
namespace {

WEFT_TEST(Stream, CarriesBytes) {
  Peer peer([](Party& test) { ASSERT_OK(test->StreamSend(Pattern(100, 1))); });
  std::string received(100, '\0');
  ASSERT_OK(peer->StreamRecvAll(received));
  EXPECT_TRUE(HasPattern(received, 1));
}

}  // namespace
}  // namespace weft::testing
