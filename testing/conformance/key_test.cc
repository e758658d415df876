// Packed keys: contract rule 6.

#include <cstddef>
#include <cstdint>
#include <string>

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

}  // namespace
}  // namespace weft::testing
