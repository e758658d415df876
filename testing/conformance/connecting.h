// What the tests of calls, listeners and invitations share.

#ifndef WEFT_TESTING_CONFORMANCE_CONNECTING_H_
#define WEFT_TESTING_CONFORMANCE_CONNECTING_H_

#include <string>
#include <utility>

#include "weft/testing/harness.h"

namespace weft::testing {

inline std::string WithoutScheme(const std::string& address) {
  return address.substr(address.find("://") + 3);
}

inline void ExpectJoined(Endpoint& one, Endpoint& other) {
  ExpectConfiguredFabric(one);
  ASSERT_OK(one.Send(std::string("there")));
  EXPECT_EQ(Must(other.Recv()).bytes, "there");
  ASSERT_OK(other.Send(std::string("back")));
  EXPECT_EQ(Must(one.Recv()).bytes, "back");
}

inline void ExpectConnects(Listener& listener, const std::string& address) {
  Op<Endpoint> accept = listener.Accept();
  Endpoint dialled = Must(worker().Connect(address));
  Endpoint accepted = Must(std::move(accept));
  ExpectJoined(dialled, accepted);
}

}  // namespace weft::testing

#endif  // WEFT_TESTING_CONFORMANCE_CONNECTING_H_
