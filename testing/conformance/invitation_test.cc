// Connecting by invitation.

#include <cstddef>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "weft/testing/conformance/connecting.h"
#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"

namespace weft::testing {
namespace {

void ConnectByInvitation(Party& other, const std::string& host, bool late) {
  Invitation invitation = Must(worker().Invite(host));
  other.Tell(invitation.ticket());
  const std::string theirs = other.Hear();
  if (late) Settle();
  other.endpoint() = Must(invitation.Connect(theirs));
  EXPECT_FALSE(invitation);
  ExpectConfiguredFabric(other.endpoint());

  Memory memory(4 * kKiB);
  FillPattern(memory.bytes(), 1);
  other.Share(memory);
  const RemoteKey key = other.TakeKey();
  std::string copy(key.size(), '\0');
  ASSERT_OK(other->Get(copy, key.slice()));
  EXPECT_TRUE(HasPattern(copy, 1));
  other.Sync();
  ASSERT_OK(other->Close());
}

WEFT_TEST(Invitation, ConnectsWithoutAListener) {
  Peer peer(kUnconnected,
            [](Party& test) { ConnectByInvitation(test, "", /*late=*/false); });
  ConnectByInvitation(peer, "", /*late=*/false);
}

WEFT_TEST(Invitation, OneSideMayJoinLateAtAGivenHost) {
  Peer peer(kUnconnected, [](Party& test) {
    ConnectByInvitation(test, configuration().host, /*late=*/true);
  });
  ConnectByInvitation(peer, configuration().host, /*late=*/false);
}

WEFT_TEST(Invitation, BadTicketsUseUpNothing) {
  Invitation one = Must(worker().Invite());
  Invitation other = Must(worker().Invite());
  const std::string ticket = other.ticket();
  EXPECT_ERROR(one.Connect(one.ticket()), kInvalidArgument, "own");
  for (size_t i = 0; i < ticket.size(); ++i) {
    EXPECT_ERROR(one.Connect(ticket.substr(0, i)), kInvalidArgument, "ticket");
    std::string damaged = ticket;
    damaged[i] ^= static_cast<char>(1 << i % 8);
    EXPECT_ERROR(one.Connect(damaged), kInvalidArgument, "ticket");
  }
  Op<Endpoint> joining = other.Connect(one.ticket());
  Endpoint first = Must(one.Connect(ticket));
  Endpoint second = Must(std::move(joining));
  ExpectJoined(first, second);
  EXPECT_CODE(one.Connect(ticket), kFailedPrecondition);
}

WEFT_TEST(Invitation, Rule9_TimesOutIfThePeerNeverJoins) {
  options().connect_timeout = absl::Milliseconds(200);
  Invitation one = Must(worker().Invite());
  const Invitation other = Must(worker().Invite());
  EXPECT_CODE(Within(options().connect_timeout, one.Connect(other.ticket())),
              kDeadlineExceeded);
}

}  // namespace
}  // namespace weft::testing
