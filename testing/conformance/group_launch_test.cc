// How a group forms, and what its members are told when it cannot.

#include "weft/transport/group_launch.h"

#include <array>
#include <cstdlib>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/testing/harness.h"
#include "weft/testing/members.h"
#include "weft/transport/task.h"

// Each lambda that is a coroutine here outlives its tasks.
// NOLINTBEGIN(cppcoreguidelines-avoid-capturing-lambda-coroutines)
namespace weft::testing {
namespace {

JoinOptions Options(absl::Duration timeout = Patience()) {
  JoinOptions options = Members::Options();
  options.timeout = timeout;
  return options;
}

// Long enough for members that are running to reach the root.
absl::Duration ShortTimeout() {
  return absl::Seconds(configuration().emulated ? 4 : 1);
}

void ExpectWorks(absl::StatusOr<Group> joined, int rank, int size) {
  Group group = Must(std::move(joined));
  EXPECT_EQ(group.rank(), rank);
  EXPECT_EQ(group.size(), size);
  const std::string mine = std::to_string(rank);
  const auto all = Must(group.AllGather(mine, Patience()));
  for (int i = 0; i < size; ++i) EXPECT_EQ(Must(all[i]), std::to_string(i));
  for (const absl::Status& closed : Must(group.Close())) EXPECT_OK(closed);
}

// Every member has its worker before any calls `function`, and the test, as
// member 0, calls it last.
void RunMembers(int count, const std::function<void(int)>& function) {
  Members members(count, [&](int member, Party& test) {
    worker();
    test.Tell("ready");
    test.Hear();
    function(member);
  });
  worker();
  for (int member = 1; member < count; ++member) members[member].Hear();
  for (int member = count - 1; member > 0; --member) members[member].Tell("go");
  Settle();
  function(0);
}

WEFT_TEST(Join, ByAddressesWithRankZeroLast) {
  const int size = FullGroupSize();
  const std::vector<ReservedPort> ports(size);
  std::vector<std::string> addresses;
  for (const ReservedPort& port : ports) addresses.push_back(port.address());
  RunMembers(size, [&](int rank) {
    ExpectWorks(JoinByAddresses(worker(), rank, addresses), rank, size);
  });
}

WEFT_TEST(Join, AtRootWithAnotherRankLast) {
  const ReservedPort root;
  RunMembers(4, [&](int member) {
    const int rank = (member + 2) % 4;
    ExpectWorks(JoinAtRoot(worker(), rank, 4, root.address(), Options()), rank,
                4);
  });
}

WEFT_TEST(Join, FromTorchrunsEnvironment) {
  WEFT_REQUIRE(kProcesses);
  const ReservedPort root;
  RunMembers(3, [&](int rank) {
    unsetenv("WEFT_ROOT");
    setenv("RANK", std::to_string(rank).c_str(), 1);
    setenv("WORLD_SIZE", " 3 ", 1);
    setenv("MASTER_ADDR", configuration().host.c_str(), 1);
    setenv("MASTER_PORT", std::to_string(root.port() - 1).c_str(), 1);
    ExpectWorks(JoinFromEnvironment(worker(), Options()), rank, 3);
  });
}

WEFT_TEST(Join, StraysAreRefusedAndTheGroupStillForms) {
  const ReservedPort root;
  const auto join = [&](int rank, int size, const std::string& job) {
    JoinOptions options = Options();
    options.job_id = job;
    return JoinAtRoot(worker(), rank, size, root.address(), options);
  };
  Members members(2, [&](int, Party&) {
    EXPECT_ERROR(join(1, 2, "other\n"), kInvalidArgument,
                 "rank 1 has job id \"other\\n\", but rank 0 has \"ours\"");
    EXPECT_ERROR(join(5, 6, "ours"), kInvalidArgument,
                 "rank 5 has world size 6, but rank 0 has 2");
    const Endpoint silent = Must(worker().Connect(root.address()));
    ExpectWorks(join(1, 2, "ours"), 1, 2);
  });
  ExpectWorks(join(0, 2, "ours"), 0, 2);
}

// Two members claim rank 1, and none rank 2. The root would wait far longer.
WEFT_TEST(Join, ADuplicateAndAMissingRankAreNamedToAll) {
  const ReservedPort root;
  RunMembers(3, [&](int member) {
    const absl::Status status =
        JoinAtRoot(worker(), member == 0 ? 0 : 1, 3, root.address(),
                   Options(member == 0 ? Patience() : ShortTimeout()))
            .status();
    const std::string text = status.ToString();
    EXPECT_TRUE(Contains(text, "duplicate rank 1"));
    if (member != 0 && absl::IsAlreadyExists(status)) return;
    EXPECT_ERROR(status, kDeadlineExceeded, "1 of 3 members missing: rank 2");
  });
}

WEFT_TEST(Join, AMissingRootIsNamed) {
  const std::array<ReservedPort, 2> ports;
  const std::vector<std::string> addresses = {ports[0].address(),
                                              ports[1].address()};
  const JoinOptions options = {.timeout = absl::Milliseconds(100)};
  EXPECT_ERROR(JoinByAddresses(worker(), 1, addresses, options),
               kDeadlineExceeded, "rank 0 at \"" + addresses[0]);
  EXPECT_ERROR(JoinByAddresses(worker(), 0, addresses, options),
               kDeadlineExceeded, "missing: rank 1");

  const Listener first = Listen();
  EXPECT_ERROR(JoinAtRoot(worker(), 0, 2, first.address()), kUnavailable,
               "duplicate rank 0");
}

WEFT_TEST(Join, ByAllGatherNamesTheWrongMember) {
  JoinOptions other = Options();
  other.job_id = "other";
  Members members(2, [&](int, Party& test) {
    EXPECT_ERROR(Members::Join(test, 1, 2, other), kInvalidArgument, "job id");
    EXPECT_ERROR(Members::Join(test, 1, 3), kInvalidArgument, "2 entries");
    EXPECT_ERROR(Members::Join(test, 0, 2), kInvalidArgument, "duplicate");
  });
  EXPECT_ERROR(members.Join(2), kInvalidArgument, "rank 1 has job id");
  EXPECT_ERROR(members.Join(2), kInvalidArgument, "rank 1 has world size 3");
  EXPECT_ERROR(members.Join(2), kInvalidArgument, "duplicate rank");

  const auto missing = [](std::string_view mine) {
    return std::vector<std::string>{std::string(mine), ""};
  };
  EXPECT_ERROR(JoinByAllGather(worker(), 0, 2, missing, Options()),
               kInvalidArgument, "rank 1 is missing");
  const auto broken = [](std::string_view) {
    return absl::DataLossError("the store is down");
  };
  EXPECT_ERROR(JoinByAllGather(worker(), 0, 2, broken, Options()), kDataLoss,
               "the store is down");
}

WEFT_TEST(Join, FromEndpointsChecksTheRanks) {
  const auto pair = [](int rank, Endpoint other) {
    std::vector<Endpoint> endpoints(2);
    endpoints[1 - rank] = std::move(other);
    return Await(
        Group::FromEndpoints(worker(), rank, std::move(endpoints), Patience()));
  };
  Peer peer([&](Party& test) {
    ExpectWorks(pair(1, test.NewEndpoint()), 1, 2);
    test.Tell(pair(0, test.NewEndpoint()).status().ToString());
  });
  ExpectWorks(pair(0, peer.NewEndpoint()), 0, 2);
  // Both claim rank 0. The first to notice aborts, perhaps before it is heard.
  const absl::Status mine = pair(0, peer.NewEndpoint()).status();
  EXPECT_FALSE(mine.ok());
  EXPECT_TRUE(Contains(mine.ToString() + peer.Hear(), "that has rank 0"));
  EXPECT_ERROR(pair(0, Endpoint()), kInvalidArgument, "rank 1");
}

WEFT_TEST(Join, RefusesBadArguments) {
  const ReservedPort port;
  const std::string root = port.address();
  EXPECT_ERROR(JoinAtRoot(worker(), 2, 2, root), kInvalidArgument, "0 to 1");
  EXPECT_ERROR(JoinByAddresses(worker(), 0, {}), kInvalidArgument, "size");
  EXPECT_ERROR(JoinByAddresses(worker(), 0, {root}, Options()),
               kInvalidArgument, "host");
  EXPECT_ERROR(JoinAtRoot(worker(), 0, 1, root, Options(absl::ZeroDuration())),
               kInvalidArgument, "timeout");
  EXPECT_CODE(JoinAtRoot(worker(), 1, 2, "no port", Options()),
              kInvalidArgument);
  const auto nested = [&]() -> Task<absl::Status> {
    co_return JoinAtRoot(worker(), 0, 2, root).status();
  };
  EXPECT_ERROR(Spawn(worker(), nested()), kFailedPrecondition, "blocks");
}

}  // namespace
}  // namespace weft::testing
// NOLINTEND(cppcoreguidelines-avoid-capturing-lambda-coroutines)
