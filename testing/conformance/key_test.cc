// Packed keys, grants, and the end of both: contract rules 6 and 7.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"

namespace weft::testing {
namespace {

WEFT_PATH_TEST(Key, Rule6_CarriesSizeAndRights) {
  static constexpr Access kRights[] = {Access::kRead, Access::kWrite,
                                       Access::kReadWrite};
  Peer peer([](Party& test) {
    for (const Access access : kRights) {
      Memory memory(12'345, access);
      test.Share(memory);
      test.Sync();
    }
  });
  for (const Access access : kRights) {
    const RemoteKey key = peer.TakeKey();
    EXPECT_EQ(key.size(), 12'345u);
    EXPECT_EQ(key.access(), access);
    peer.Sync();
  }
}

WEFT_PATH_TEST(Key, Rule6_EveryTruncationAndFlippedBitIsRefused) {
  Peer peer([](Party& test) {
    Memory memory(8);
    test.Tell(memory.handle().PackKey());
    ExpectUsable(test.endpoint());
  });
  const std::string packed = peer.Hear();
  for (size_t size = 0; size < packed.size(); ++size) {
    EXPECT_ERROR(peer->UnpackKey(packed.substr(0, size)), kInvalidArgument,
                 "key");
  }
  for (size_t bit = 0; bit < 8 * packed.size(); ++bit) {
    std::string damaged = packed;
    damaged[bit / 8] ^= static_cast<char>(1 << bit % 8);
    EXPECT_ERROR(peer->UnpackKey(damaged), kInvalidArgument, "key");
  }
  EXPECT_CODE(peer->UnpackKey(packed + '\0'), kInvalidArgument);
  EXPECT_CODE(peer->UnpackKey(Pattern(packed.size(), 1)), kInvalidArgument);
  EXPECT_CODE(peer->UnpackKey(Must(worker().Invite()).ticket()),
              kInvalidArgument);
  ASSERT_OK(peer->UnpackKey(packed));
  ExpectUsable(peer.endpoint());
}

WEFT_TEST(Key, Rule6_LocalMemoryGivesNoRights) {
  Peer peer([](Party& test) {
    Memory memory(8, Access::kLocal);
    test.Tell(memory.handle().PackKey());
    ExpectUsable(test.endpoint());
  });
  const RemoteKey key = Must(peer->UnpackKey(peer.Hear()));
  EXPECT_CODE(peer->GetObject<uint64_t>(key.slice()), kPermissionDenied);
  EXPECT_CODE(peer->PutObject(uint64_t{1}, key.slice()), kPermissionDenied);
  ExpectUsable(peer.endpoint());
}

WEFT_TEST(Key, Rule6_AnotherOwnersKeyIsRefused) {
  Peer peer([](Party& test) { ExpectUsable(test.endpoint()); });
  Memory own(8);
  EXPECT_ERROR(peer->UnpackKey(own.handle().PackKey()), kFailedPrecondition,
               "peer");
  ExpectUsable(peer.endpoint());
}

WEFT_PATH_TEST(Key, Rule6_ServesOnlyTheEndpointThatUnpackedIt) {
  Peer peer([](Party& test) {
    Memory memory(8);
    test.Share(memory);
    const Endpoint second = test.NewEndpoint();
    test.Tell(memory.handle().PackKey());
    test.Sync();
  });
  const RemoteKey key = peer.TakeKey();
  Endpoint second = peer.NewEndpoint();
  EXPECT_ERROR(second.PutObject(uint64_t{1}, key.slice()), kFailedPrecondition,
               "endpoint");
  const RemoteKey again = Must(second.UnpackKey(peer.Hear()));
  ASSERT_OK(second.PutObject(uint64_t{2}, again.slice()));
  EXPECT_EQ(Must(peer->GetObject<uint64_t>(key.slice())), 2u);
  peer.Sync();
}

// The peer keeps a key past its handle's death, and then runs `access`. Memory
// that was registered is registered again, as a recycled buffer would be.
void ExpectStaleKeyIsDenied(absl::Status (*access)(Endpoint&, RemoteSlice,
                                                   const Memory& local),
                            bool may_end = false) {
  WEFT_REQUIRE(kRevocation);
  Peer peer([access, may_end](Party& test) {
    const RemoteKey key = test.TakeKey();
    const Memory local(key.size());
    ASSERT_OK(test->Put(local.slice(), key.slice()));
    test.Sync();
    test.Sync();
    const absl::Status status = access(test.endpoint(), key.slice(), local);
    ExpectDenied(status, key.path());
    EXPECT_TRUE(IsZero(local.bytes()));
    // Only a NIC's refusal, or that of a posted put, ends the endpoint.
    if (!test->status().ok()) {
      EXPECT_TRUE(may_end || key.path() == Path::kNative);
      EXPECT_EQ(test->status().code(), status.code());
    }
    test->Close().Wait().IgnoreError();
    test.Sync();
    test.Connect();
    ExpectUsable(test.endpoint());
  });
  Memory memory(16 * kKiB);
  peer.Share(memory);
  peer.Sync();
  memory.handle() = MemoryHandle();
  const bool recycled =
      Node::Current().settings.memory == MemoryKind::kRegistered;
  if (recycled) {
    FillPattern(memory.bytes(), 1);
    memory.handle() =
        Must(transport().Register(memory.bytes(), Access::kReadWrite));
  }
  peer.Sync();
  EXPECT_FALSE(StatusOf(peer->Recv()).ok()) << "A notice of a failed put came";
  peer.Sync();
  EXPECT_TRUE(!recycled || HasPattern(memory.bytes(), 1));
  peer.Connect();
  ExpectUsable(peer.endpoint());
}

WEFT_PATH_TEST(Key, Rule7_StalePutIsDeniedAndNotifiesNobody) {
  ExpectStaleKeyIsDenied([](Endpoint& to, RemoteSlice at, const Memory& local) {
    return StatusOf(to.Put(local.slice(), at, Tag{}));
  });
}

WEFT_PATH_TEST(Key, Rule7_StaleGetIsDenied) {
  ExpectStaleKeyIsDenied([](Endpoint& to, RemoteSlice at, const Memory& local) {
    return StatusOf(to.Get(local.slice(), at));
  });
}

WEFT_PATH_TEST(Key, Rule7_StaleAtomicIsDenied) {
  // Where a NIC does atomics it does all of them, whatever the key's path.
  const bool by_nic = configuration().backend == "verbs";
  ExpectStaleKeyIsDenied(
      [](Endpoint& to, RemoteSlice at, const Memory&) {
        return StatusOf(to.FetchAdd(at.subslice(0, 8), 1));
      },
      /*may_end=*/by_nic);
}

WEFT_PATH_TEST(Key, Rule3_FlushReportsAStalePostedPut) {
  ExpectStaleKeyIsDenied(
      [](Endpoint& to, RemoteSlice at, const Memory& local) {
        to.PostPut(local.slice(), at).IgnoreError();
        return StatusOf(to.Flush());
      },
      /*may_end=*/true);
}

// Puts the pattern of seed 1 over and over, and gives the error that ends that.
absl::Status PutUntilItFails(Party& test, const RemoteKey& key) {
  const Memory source(key.size());
  FillPattern(source.bytes(), 1);
  const absl::Time deadline = absl::Now() + Patience();
  absl::Status status;
  while (status.ok() && absl::Now() < deadline) {
    status = StatusOf(test->Put(source.slice(), key.slice()));
  }
  return status;
}

void PutUntilDenied(Party& test) {
  const RemoteKey key = test.TakeKey();
  ExpectDenied(PutUntilItFails(test, key), key.path());
  test.Sync();
}

void StopInMidPut(Peer& peer, const Memory& memory) {
  ProgressUntil([&] { return !IsZero(memory.bytes(0, 8)); });
  peer.Stop();
}

void ExpectNoLateWrite(Peer& peer, const Memory& memory) {
  FillPattern(memory.bytes(), 2);
  peer.Resume();
  peer.Sync();
  EXPECT_TRUE(HasPattern(memory.bytes(), 2));
}

WEFT_TEST(Key, Rule7_StoppedPeerCannotWriteAfterTheHandleDies) {
  WEFT_REQUIRE(kProcesses);
  WEFT_REQUIRE(kRevocation);
  Peer peer(PutUntilDenied);
  Memory memory(Scaled(32 * kMiB, 32 * kMiB));
  peer.Share(memory);
  StopInMidPut(peer, memory);
  memory.handle() = MemoryHandle();
  ExpectNoLateWrite(peer, memory);
}

WEFT_TEST(Key, Rule7_StoppedPeerCannotWriteAfterAbort) {
  WEFT_REQUIRE(kProcesses);
  Peer peer([](Party& test) {
    EXPECT_CODE(PutUntilItFails(test, test.TakeKey()), kUnavailable);
    test.Sync();
  });
  Memory memory(Scaled(32 * kMiB, 32 * kMiB));
  peer.Share(memory);
  StopInMidPut(peer, memory);
  peer->Abort();
  ExpectNoLateWrite(peer, memory);
}

WEFT_PATH_TEST(Grant, Rule7_StoppedPeerCannotWriteAfterTheRevoke) {
  WEFT_REQUIRE(kProcesses);
  Peer peer(PutUntilDenied);
  const Memory memory(Scaled(32 * kMiB, 32 * kMiB), Access::kLocal);
  Grant grant = Must(peer->GrantAccess(memory.slice(), Access::kWrite));
  peer.Share(grant);
  StopInMidPut(peer, memory);
  ASSERT_OK(grant.Revoke());
  ExpectNoLateWrite(peer, memory);
}

// The page is written without pause, and needed again at once.
WEFT_TEST(Grant, Rule7_APutThatIsLandingEndsBeforeTheRevoke) {
  constexpr size_t kPage = 4 * kKiB;
  const size_t rounds = std::max<size_t>(Scaled(8, 3000), 8);
  Peer peer(kUnconnected, [rounds](Party& test) {
    const Memory source(kPage);
    FillPattern(source.bytes(), 1);
    for (size_t round = 0; round < rounds; ++round) {
      test.Connect();
      const RemoteKey key = test.TakeKey();
      const std::vector<Piece> pieces(200, {source.slice(), key.slice()});
      StatusOf(test->PutBatch(pieces)).IgnoreError();  // Some may be in time.
      test.Sync();
    }
  });
  const Memory memory(kPage, Access::kLocal);
  for (size_t round = 0; round < rounds; ++round) {
    peer.Connect();
    Grant grant = Must(peer->GrantAccess(memory.slice(), Access::kWrite));
    peer.Share(grant);
    ProgressUntil([&] { return !IsZero(memory.bytes(0, 8)); });
    ASSERT_OK(grant.Revoke());
    std::memset(memory.bytes().data(), 0, kPage);
    peer.Sync();
    ASSERT_TRUE(IsZero(memory.bytes())) << "round " << round;
  }
}

WEFT_PATH_TEST(Grant, Rule7_StoppedPeerCannotReadAfterTheRevoke) {
  WEFT_REQUIRE(kProcesses);
  Peer peer([](Party& test) {
    const RemoteKey key = test.TakeKey();
    const Memory local(key.size());
    const absl::Time deadline = absl::Now() + Patience();
    absl::Status status;
    while (status.ok() && absl::Now() < deadline) {
      Op<void> get = test->Get(local.slice(), key.slice());
      test->Send(Bytes()).Detach();
      status = StatusOf(std::move(get));
    }
    ExpectDenied(status, key.path());
    EXPECT_TRUE(IsZero(local.bytes()));
    test.Sync();
  });
  const Memory memory(Scaled(32 * kMiB, 32 * kMiB), Access::kLocal);
  Grant grant = Must(peer->GrantAccess(memory.slice(), Access::kRead));
  peer.Share(grant);
  ASSERT_OK(peer->Recv());
  peer.Stop();
  ASSERT_OK(grant.Revoke());
  ExpectNoLateWrite(peer, memory);
}

void ExpectOldKeyMissesANewGrantOfTheSameAddress(bool put) {
  Peer peer([put](Party& test) {
    const RemoteKey key = test.TakeKey();
    const Memory local(key.size());
    test.Sync();
    ExpectDenied(StatusOf(put ? test->Put(local.slice(), key.slice())
                              : test->Get(local.slice(), key.slice())),
                 key.path());
    EXPECT_TRUE(IsZero(local.bytes()));
    test.Sync();
  });
  Memory memory(16 * kKiB, Access::kLocal);
  Grant grant = Must(peer->GrantAccess(memory.slice(), Access::kReadWrite));
  peer.Share(grant);
  ASSERT_OK(grant.Revoke());
  memory.handle() = MemoryHandle();
  FillPattern(memory.bytes(), 1);
  memory.handle() = Must(transport().Register(memory.bytes(), Access::kLocal));
  grant = Must(peer->GrantAccess(memory.slice(), Access::kReadWrite));
  peer.Sync();
  peer.Sync();
  EXPECT_TRUE(HasPattern(memory.bytes(), 1));
}

WEFT_TEST(Grant, Rule7_OldPutMissesANewGrantOfTheSameAddress) {
  ExpectOldKeyMissesANewGrantOfTheSameAddress(/*put=*/true);
}

WEFT_TEST(Grant, Rule7_OldGetMissesANewGrantOfTheSameAddress) {
  ExpectOldKeyMissesANewGrantOfTheSameAddress(/*put=*/false);
}

// The peer reads through a grant, `end` ends it, and the peer tries again.
void ExpectGrantEnds(void (*end)(Grant&, Memory&)) {
  Peer peer([](Party& test) {
    const RemoteKey key = test.TakeKey();
    const Memory local(key.size());
    ASSERT_OK(test->Get(local.slice(), key.slice()));
    test.Sync();
    test.Sync();
    ExpectDenied(StatusOf(test->Get(local.slice(), key.slice())), key.path());
    if (key.path() != Path::kNative) EXPECT_OK(test->status());
    EXPECT_TRUE(IsZero(local.bytes()));
    test.Sync();
  });
  Memory memory(16 * kKiB, Access::kLocal);
  Grant grant = Must(peer->GrantAccess(memory.slice(), Access::kRead));
  peer.Share(grant);
  peer.Sync();
  end(grant, memory);
  FillPattern(memory.bytes(), 1);
  peer.Sync();
  peer.Sync();
}

WEFT_TEST(Grant, Rule7_NothingLeaksAfterTheRevoke) {
  ExpectGrantEnds([](Grant& grant, Memory&) {
    ASSERT_OK(grant.Revoke());
    ASSERT_OK(grant.Revoke());
  });
}

WEFT_TEST(Grant, Rule7_DestructorRevokes) {
  ExpectGrantEnds([](Grant& grant, Memory&) { grant = Grant(); });
}

WEFT_TEST(Grant, Rule7_EndsWithItsHandle) {
  ExpectGrantEnds([](Grant&, Memory& memory) { memory.handle() = {}; });
}

WEFT_PATH_TEST(Grant, ReachesItsSliceWithItsOwnRights) {
  Peer peer([](Party& test) {
    const RemoteKey key = test.TakeKey();
    EXPECT_EQ(key.size(), 1000u);
    EXPECT_EQ(key.access(), Access::kWrite);
    std::string data = Pattern(1000, 1);
    ASSERT_OK(test->Put(data, key.slice()));
    EXPECT_CODE(test->Put(data, key.slice(1, 1000)), kOutOfRange);
    EXPECT_CODE(test->Get(data, key.slice()), kPermissionDenied);
    ExpectUsable(test.endpoint());
  });
  const Memory memory(8 * kKiB, Access::kLocal);
  const Grant grant =
      Must(peer->GrantAccess(memory.slice(4001, 1000), Access::kWrite));
  peer.Share(grant);
  ExpectUsable(peer.endpoint());
  EXPECT_TRUE(IsZero(memory.bytes(0, 4001)));
  EXPECT_TRUE(HasPattern(memory.bytes(4001, 1000), 1));
  EXPECT_TRUE(IsZero(memory.bytes().subspan(5001)));
}

WEFT_TEST(Grant, ListIsAddressedAsItsConcatenation) {
  Peer peer([](Party& test) {
    const RemoteKey key = test.TakeKey();
    ASSERT_EQ(key.size(), 70'110u);
    const Memory local(key.size());
    FillPattern(local.bytes(), 1);
    ASSERT_OK(test->Put(local.slice(), key.slice()));
    std::string across_all(70'010, '\0');
    ASSERT_OK(test->Get(across_all, key.slice(95, 70'010)));
    EXPECT_TRUE(HasPattern(across_all, 1, 95));
    test.Sync();
  });
  const Memory one(4 * kKiB, Access::kLocal), other(70'000, Access::kLocal);
  const std::vector<LocalSlice> slices = {one.slice(3000, 100), one.slice(7, 0),
                                          other.slice(), one.slice(0, 10)};
  const Grant grant = Must(peer->GrantAccess(slices, Access::kReadWrite));
  peer.Share(grant);
  peer.Sync();
  EXPECT_TRUE(HasPattern(one.bytes(3000, 100), 1));
  EXPECT_TRUE(HasPattern(other.bytes(), 1, 100));
  EXPECT_TRUE(HasPattern(one.bytes(0, 10), 1, 70'100));
  EXPECT_TRUE(IsZero(one.bytes(10, 2990)));
}

WEFT_TEST(Grant, IsForOneEndpoint) {
  Peer peer([](Party& test) {
    Endpoint second = test.NewEndpoint();
    const std::string packed = test.Hear();
    EXPECT_ERROR(second.UnpackKey(packed), kFailedPrecondition, "grant");
    ASSERT_OK(test->UnpackKey(packed));
    test.Sync();
  });
  const Endpoint second = peer.NewEndpoint();
  const Memory memory(8);
  const Grant grant = Must(peer->GrantAccess(memory.slice(), Access::kRead));
  peer.Tell(grant.PackKey());
  peer.Sync();
}

WEFT_TEST(Grant, BadSlicesAreRefused) {
  Peer peer([](Party& test) { ExpectUsable(test.endpoint()); });
  const std::string constant = "constant";
  const MemoryHandle handle =
      Must(transport().RegisterReadOnly(constant, Access::kLocal));
  EXPECT_ERROR(peer->GrantAccess(handle.slice(), Access::kWrite),
               kPermissionDenied, "read-only");
  EXPECT_CODE(peer->GrantAccess(handle.slice(1, 8), Access::kRead),
              kOutOfRange);
  ASSERT_OK(peer->GrantAccess(handle.slice(), Access::kRead));
  ExpectUsable(peer.endpoint());
}

WEFT_TEST(Grant, RevokingOneLeavesTheOthersAndFreesItsWindow) {
  options().verbs.max_windows = 2;
  const uint64_t rounds = Scaled(300, 30'000);
  Peer peer([rounds](Party& test) {
    const RemoteKey lasting = test.TakeKey();
    for (uint64_t round = 0; round < rounds; ++round) {
      const RemoteKey passing = test.TakeKey();
      ASSERT_OK(test->PutObject(round, passing.slice()));
      ASSERT_EQ(Must(test->GetObject<uint64_t>(lasting.slice())), round);
      test.Sync();
    }
  });
  const Memory memory(8, Access::kLocal);
  const Grant lasting = Must(peer->GrantAccess(memory.slice(), Access::kRead));
  peer.Share(lasting);
  for (uint64_t round = 0; round < rounds; ++round) {
    Grant passing = Must(peer->GrantAccess(memory.slice(), Access::kWrite));
    peer.Share(passing);
    peer.Sync();
    ASSERT_OK(passing.Revoke());
  }
}

WEFT_TEST(Grant, AThousandSlicesTakeThePromisedPath) {
  static constexpr size_t kSlices = 1024;
  Peer peer([](Party& test) {
    const RemoteKey key = test.TakeKey();
    const std::string data = Pattern(key.size(), 1);
    ASSERT_OK(test->Put(data, key.slice()));
    test.Sync();
  });
  const Memory memory(kSlices * 128, Access::kLocal);
  std::vector<LocalSlice> slices;
  for (size_t i = 0; i < kSlices; ++i)
    slices.push_back(memory.slice(i * 128, 64));
  const Grant grant = Must(peer->GrantAccess(slices, Access::kWrite));
  peer.Share(grant);
  peer.Sync();
  for (size_t i = 0; i < kSlices; ++i) {
    ASSERT_TRUE(HasPattern(memory.bytes(i * 128, 64), 1, i * 64));
  }
}

WEFT_TEST(Grant, MayDemandTheNativePathAndCountsEachFallBack) {
  options().verbs.max_windows = 1;
  Peer peer([](Party& test) { ExpectUsable(test.endpoint()); });
  const Memory memory(4 * kKiB, Access::kLocal);
  const std::vector<LocalSlice> two = {memory.slice(0, 8), memory.slice(64, 8)};
  const bool native_link = configuration().registered_path == Path::kNative;
  const GrantOptions native = {.require_native = true};
  const absl::Status refusal =
      StatusOf(peer->GrantAccess(two, Access::kRead, native));
  EXPECT_EQ(refusal.code(), native_link
                                ? absl::StatusCode::kResourceExhausted
                                : absl::StatusCode::kFailedPrecondition);
  EXPECT_TRUE(Contains(refusal.ToString(), "cannot be native"));
  EXPECT_EQ(StatusOf(peer->GrantAccess(two[0], Access::kRead, native)).ok(),
            configuration().grant_path == Path::kNative);
  EXPECT_EQ(Must(peer->GrantAccess(two, Access::kRead)).path(), Path::kChecked);
  EXPECT_EQ(peer->counters().grant_fallbacks, native_link ? 1u : 0u);
  ExpectUsable(peer.endpoint());
}

WEFT_TEST(Grant, TakesTheCheckedPathPastTheLastWindow) {
  options().verbs.max_windows = 1;
  Peer peer([](Party& test) {
    for (const RemoteKey& key : {test.TakeKey(), test.TakeKey()}) {
      std::string copy(key.size(), '\0');
      ASSERT_OK(test->Get(copy, key.slice()));
      EXPECT_TRUE(HasPattern(copy, 1));
    }
    test.Sync();
  });
  const Memory memory(4 * kKiB, Access::kLocal);
  FillPattern(memory.bytes(), 1);
  const Grant first = Must(peer->GrantAccess(memory.slice(), Access::kRead));
  const Grant second = Must(peer->GrantAccess(memory.slice(), Access::kRead));
  EXPECT_EQ(second.path(), Path::kChecked);
  peer.Share(first);
  peer.Share(second.PackKey(), Path::kChecked);
  peer.Sync();
}

}  // namespace
}  // namespace weft::testing
