// PutPages and GetPages, and the lists of keys that they need.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"
#include "weft/testing/usage.h"

namespace weft::testing {
namespace {

using Indices = std::vector<uint32_t>;

Indices Counting(size_t count, uint32_t step = 1) {
  Indices indices(count);
  for (uint32_t i = 0; i < count; ++i) indices[i] = i * step;
  return indices;
}

// One side of a transfer, within some bytes.
struct Layout {
  size_t end() const { return start + layers * layer_size; }
  size_t offset(size_t layer, size_t page) const {
    return start + layer * layer_size + indices[page] * std::max(size, stride);
  }
  template <class Slice>
  std::vector<Slice> Layers(Slice whole) const {
    std::vector<Slice> all;
    for (size_t i = 0; i < layers; ++i) {
      all.push_back(whole.subslice(start + i * layer_size, layer_size));
    }
    return all;
  }

  size_t start;
  size_t layers;
  size_t layer_size;
  Indices indices;
  size_t size;
  size_t stride = 0;
};

// The lists are gone when it returns.
Op<void> Move(Endpoint& peer, bool put, LocalSlice local, Layout here,
              RemoteSlice remote, Layout there) {
  std::vector<LocalSlice> local_layers = here.Layers(local);
  std::vector<RemoteSlice> remote_layers = there.Layers(remote);
  const Pages<LocalSlice> a = {local_layers, here.indices, here.size,
                               here.stride};
  const Pages<RemoteSlice> b = {remote_layers, there.indices, there.size,
                                there.stride};
  Op<void> op = put ? peer.PutPages(a, b) : peer.GetPages(a, b);
  std::ranges::fill(local_layers, LocalSlice());
  std::ranges::fill(remote_layers, RemoteSlice());
  std::ranges::fill(here.indices, 0);
  std::ranges::fill(there.indices, 0);
  return op;
}

void Imitate(MutableBytes to, const Layout& to_layout, Bytes from,
             const Layout& from_layout) {
  for (size_t layer = 0; layer < to_layout.layers; ++layer) {
    for (size_t page = 0; page < to_layout.indices.size(); ++page) {
      std::memcpy(to.data() + to_layout.offset(layer, page),
                  from.data() + from_layout.offset(layer, page),
                  to_layout.size);
    }
  }
}

// Pages in runs of random lengths, within `room` bytes from `start`.
Layout RandomLayout(std::mt19937& random, size_t start, size_t room,
                    size_t layers, size_t count, size_t size) {
  const size_t skew = random() % 2 == 0 ? 0 : random() % 64;
  const size_t layer_size = (room - skew) / layers;
  const size_t stride = random() % 3 == 0 ? size + 1 + random() % size : size;
  Indices indices = Counting(layer_size / stride);
  const size_t run = size_t{1} << (random() % 3 * 3);
  for (size_t at = 0; at + run <= indices.size(); at += run) {
    const size_t other = random() % (at / run + 1) * run;
    if (other != at)
      std::swap_ranges(&indices[at], &indices[at] + run, &indices[other]);
  }
  indices.resize(count);
  return {start + skew, layers, layer_size, indices, size, stride};
}

// Three transfers at a time, each in its own third of both sides. All of the
// memory is then compared with a copy on which memcpy has done the same.
void PlayRandomPages(Endpoint& peer, LocalSlice local, RemoteSlice remote,
                     std::string theirs) {
  constexpr size_t kPageSizes[] = {3, 8, 100, 256, 1024, 4096, 5000, 40'000};
  const size_t third = local.size() / 3;
  std::mt19937 random(1);
  const MutableBytes bytes(local.address(), local.size());
  FillPattern(bytes, 1);
  std::string mine = Pattern(local.size(), 1);
  for (size_t round = 0; round < Scaled(40, 4000); ++round) {
    std::vector<Op<void>> ops;
    for (size_t start = 0; start < 3 * third; start += third) {
      const size_t size = kPageSizes[(3 * round + ops.size()) % 8];
      const size_t room = std::min(third, size * Scaled(15'000, 15'000));
      const size_t fit = (room - 64) / (2 * size);
      const size_t layers = 1 + random() % std::min<size_t>(fit, 5);
      const size_t count = 1 + random() % (fit / layers);
      const Layout here =
          RandomLayout(random, start, room, layers, count, size);
      const Layout there =
          RandomLayout(random, start, room, layers, count, size);
      const bool put = random() % 2 == 0;
      put ? Imitate(theirs, there, mine, here)
          : Imitate(mine, here, theirs, there);
      ops.push_back(Move(peer, put, local, here, remote, there));
    }
    for (Op<void>& op : ops) ASSERT_OK(std::move(op));
    ASSERT_TRUE(Load(bytes) == mine) << "round " << round;
  }
  ASSERT_OK(peer.Get(local, remote));
  ASSERT_TRUE(Load(bytes) == theirs);
}

size_t PlayedSize() { return 3 * std::max(Scaled(kMiB, kMiB), 100 * kKiB); }

WEFT_PATH_TEST(Pages, MoveAsMemcpyWouldInAnyShape) {
  Peer peer(Target(PlayedSize()));
  const RemoteKey key = peer.TakeKey();
  const Memory local(key.size(), Access::kLocal);
  PlayRandomPages(peer.endpoint(), local.slice(), key.slice(),
                  Pattern(key.size(), kTargetSeed));
  peer.Sync();
}

WEFT_MEMORY_TEST(Pages, MayStraddleTheSlicesOfAGrant) {
  Peer peer([](Party& test) {
    const Memory memory(PlayedSize(), Access::kLocal);
    std::vector<LocalSlice> slices;
    for (size_t end = memory.size(); end > 0; end -= slices.back().size()) {
      const size_t size = std::min(end, memory.size() / 7 + 1);
      slices.push_back(memory.slice(end - size, size));
    }
    const Grant grant = Must(test->GrantAccess(slices, Access::kReadWrite));
    test.Share(grant);
    test.Sync();
  });
  const RemoteKey key = peer.TakeKey();
  const Memory local(key.size(), Access::kLocal);
  PlayRandomPages(peer.endpoint(), local.slice(), key.slice(),
                  std::string(key.size(), '\0'));
  peer.Sync();
}

WEFT_MEMORY_TEST(Pages, AWordMayStraddleTheSlicesOfAGrant) {
  Peer peer([](Party& test) {
    const Memory memory(16, Access::kLocal);
    FillPattern(memory.bytes(), 1);
    const std::vector slices = {memory.slice(0, 11), memory.slice(11, 5)};
    const Grant grant = Must(test->GrantAccess(slices, Access::kRead));
    test.Share(grant);
    test.Sync();
  });
  const RemoteKey key = peer.TakeKey();
  const Memory local(key.size(), Access::kLocal);
  const Layout words = {0, 1, 16, Counting(2), 8};
  ASSERT_OK(
      Move(peer.endpoint(), false, local.slice(), words, key.slice(), words));
  EXPECT_TRUE(HasPattern(local.bytes(), 1));
  peer.Sync();
}

// With more indices than one list on the wire, and more bytes than a cache.
WEFT_PATH_TEST(Pages, ARequestOfAnEngineGoesThereAndBack) {
  constexpr size_t kLayers = 4;
  constexpr size_t kPage = kKiB;
  const size_t count = Scaled(2500, 100'000);
  Peer peer(Target(kLayers * count * kPage));
  const RemoteKey key = peer.TakeKey();
  const Memory local(key.size(), Access::kLocal);
  Layout here = {0, kLayers, count * kPage, Counting(count), kPage};
  Layout there = here;
  std::shuffle(here.indices.begin(), here.indices.end(), std::mt19937(1));
  std::shuffle(there.indices.begin(), there.indices.end(), std::mt19937(2));
  std::string expected(key.size(), '\0');
  const std::string theirs = Pattern(key.size(), kTargetSeed);
  Imitate(expected, here, theirs, there);
  ASSERT_OK(
      Move(peer.endpoint(), false, local.slice(), here, key.slice(), there));
  ASSERT_TRUE(Load(local.bytes()) == expected);

  ASSERT_OK(
      Move(peer.endpoint(), true, local.slice(), there, key.slice(), here));
  const std::string mine = expected;
  Imitate(expected, here, mine, there);
  FillPattern(local.bytes(), 9);
  ASSERT_OK(peer->Get(local.slice(), key.slice()));
  ASSERT_TRUE(Load(local.bytes()) == expected);
  peer.Sync();
}

WEFT_MEMORY_TEST(Pages, LayersMayLieOnDifferentPaths) {
  constexpr size_t kPage = 3000;
  const Indices mine = {7, 1, 2, 5};
  const Indices theirs = {3, 2, 1, 0};
  Peer peer([&](Party& test) {
    Memory registered(4 * kPage);
    Memory allocated(4 * kPage, Access::kReadWrite, Origin::kAllocated);
    const Memory granted(4 * kPage, Access::kLocal);
    const Grant grant =
        Must(test->GrantAccess(granted.slice(), Access::kWrite));
    test.Share(registered);
    test.Share(allocated);
    test.Share(grant);
    ASSERT_OK(test->Recv());
    const Memory* const layers[] = {&registered, &allocated, &granted};
    for (size_t i = 0; i < 12; ++i) {
      EXPECT_TRUE(HasPattern(layers[i / 4]->bytes(theirs[i % 4] * kPage, kPage),
                             1, mine[i % 4] * kPage));
    }
  });
  const RemoteKey keys[] = {peer.TakeKey(), peer.TakeKey(), peer.TakeKey()};
  const std::string bytes = Pattern(8 * kPage, 1);
  const MemoryHandle read_only =
      Must(transport().RegisterReadOnly(bytes, Access::kLocal));
  const std::vector<LocalSlice> from(3, read_only.slice());
  const RemoteSlice to[] = {keys[0].slice(), keys[1].slice(), keys[2].slice()};
  ASSERT_OK(
      peer->PutPages({from, mine, kPage}, {to, theirs, kPage}, Notice({}, {})));
  EXPECT_ERROR(peer->GetPages({from, mine, kPage}, {to, theirs, kPage}),
               kPermissionDenied, "layer 0");
  peer.Join();
}

WEFT_TEST(Pages, NeighboursShareATransfer) {
  constexpr size_t kCount = 256;
  constexpr size_t kPage = 256;
  Peer peer(Target(2 * kCount * kPage));
  const RemoteKey key = peer.TakeKey();
  const Memory local(key.size());
  const auto transfers = [&](bool put, uint32_t step_here,
                             uint32_t step_there) {
    const uint64_t before = peer->counters().transfers;
    EXPECT_OK(Move(peer.endpoint(), put, local.slice(),
                   {0, 1, key.size(), Counting(kCount, step_here), kPage},
                   key.slice(),
                   {0, 1, key.size(), Counting(kCount, step_there), kPage}));
    return peer->counters().transfers - before;
  };
  for (const bool put : {true, false}) {
    if (key.path() != Path::kNative) {
      // No header for each page: only for each of the link's buffers.
      EXPECT_LT(transfers(put, 2, 2), kCount / 4);
      continue;
    }
    EXPECT_EQ(transfers(put, 2, 2), kCount);
    EXPECT_EQ(transfers(put, 1, 2), kCount);
    EXPECT_EQ(transfers(put, 2, 1), kCount / configuration().gathered_pages);
    EXPECT_LE(transfers(put, 1, 1), 2u);
  }
  peer.Sync();
}

WEFT_PATH_TEST(Pages, Rule6_BadListsAreRefusedWhole) {
  Peer peer(UntouchedTarget(4 * kKiB));
  const RemoteKey key = peer.TakeKey();
  const Memory memory(key.size());
  const LocalSlice locals[] = {memory.slice(), memory.slice(0, 1000)};
  const RemoteSlice remotes[] = {key.slice(), key.slice(0, 1100)};
  const Indices good = {0, 9};
  const Indices ten = {0, 10};
  const Indices eleven = {11, 0};
  const Indices one = {0};
  const Indices huge = {0, UINT32_MAX};
  const Indices zeroes = {0, 0};
  const auto expect = [&](Pages<LocalSlice> local, Pages<RemoteSlice> remote,
                          absl::StatusCode code, const std::string& text) {
    for (const bool put : {true, false}) {
      const Notice notice({}, {});
      const absl::Status status = (put ? peer->PutPages(local, remote, notice)
                                       : peer->GetPages(local, remote, notice))
                                      .Take();
      EXPECT_EQ(status.code(), code) << status;
      EXPECT_NE(status.message().find(text), std::string::npos) << status;
    }
  };
  constexpr auto kOutside = absl::StatusCode::kOutOfRange;
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  const Pages<LocalSlice> local = {locals, good, 100};
  const Pages<RemoteSlice> remote = {remotes, good, 100};
  expect({locals, ten, 100}, remote, kOutside, "layer 1: local page 10");
  expect(local, {remotes, eleven, 100}, kOutside, "layer 1: remote page 11");
  expect({locals, good, 100, 101}, remote, kOutside, "stride of 101");
  expect(local, {remotes, huge, 100, size_t{1} << 32}, kOutside, "remote page");
  expect(local, {remotes, ten, 100, size_t{1} << 63}, kOutside, "remote page");
  expect({locals, one, 100}, remote, kInvalid, "1 indices");
  expect({{locals, 1}, good, 100}, remote, kInvalid, "1 layers");
  expect({locals, good, 99}, remote, kInvalid, "99 bytes in a page");
  expect({locals, good, 0}, {remotes, good, 0}, kInvalid, "zero");
  expect(local, {remotes, good, 100, 99}, kInvalid, "stride of 99");
  expect({locals, zeroes, SIZE_MAX / 3}, {remotes, zeroes, SIZE_MAX / 3},
         kInvalid, "overflow");
  const RemoteSlice outside[] = {key.slice(), key.slice(1, key.size())};
  expect(local, {outside, good, 100}, kOutside, "layer 1");
  ExpectUsable(peer.endpoint());
  EXPECT_TRUE(IsZero(memory.bytes()));
}

WEFT_TEST(Pages, NoneSucceedAndStillNotify) {
  Peer peer([](Party& test) { EXPECT_EQ(Must(test->Recv()).tag, Tag{4}); });
  ASSERT_OK(peer->PutPages({{}, {}, 1}, {{}, {}, 1}));
  ASSERT_OK(peer->GetPages({{}, {}, 1}, {{}, {}, 1}, Notice(Tag{4}, {})));
}

// Ten million pages, which as pieces would take 480 MB.
WEFT_PATH_TEST(Pages,
               Rule10_AHugeRequestCostsItsListsTakesTurnsAndIsCancelled) {
  constexpr size_t kCount = 10'000;
  Peer peer([](Party& test) {
    Memory target(8 * kKiB);
    FillPattern(target.bytes(), kTargetSeed);
    test.Share(target);
    ExpectUsable(test.endpoint());  // No notice comes first.
  });
  const RemoteKey key = peer.TakeKey();
  const Memory local(key.size());
  const std::vector<LocalSlice> here(1000, local.slice(0, 4 * kKiB));
  const std::vector<RemoteSlice> there(1000, key.slice(0, 4 * kKiB));
  const Indices indices(kCount, 3);
  const Layout other = {4 * kKiB, 2, 2 * kKiB, Counting(8), 256};
  for (const bool put : {true, false}) {
    const int64_t before = LiveHeapBytes();
    const Pages<LocalSlice> a = {here, indices, 256};
    const Pages<RemoteSlice> b = {there, indices, 256};
    Op<void> huge = put ? peer->PutPages(a, b, Notice({}, {}))
                        : peer->GetPages(a, b, Notice({}, {}));
    // A GPU's first few copies have lists of their own.
    const bool on_host = OnHost() && PeerIsOnHost();
    EXPECT_LT(LiveHeapBytes() - before, int64_t{kMiB} * (on_host ? 1 : 4));
    FillPattern(local.bytes(other.start, 4 * kKiB), 9);
    Op<void> small =
        Move(peer.endpoint(), false, local.slice(), other, key.slice(), other);
    ASSERT_OK(std::move(small));
    EXPECT_CODE(std::move(huge).Take(), kCancelled);
    EXPECT_TRUE(HasPattern(local.bytes(other.start, 4 * kKiB), kTargetSeed,
                           other.start));
  }
  ExpectUsable(peer.endpoint());
}

WEFT_TEST(Pages, KeysTravelAsOneList) {
  Peer peer([](Party& test) {
    std::vector<MemoryHandle> handles;
    for (size_t i = 1; i <= 20; ++i) {
      handles.push_back(Must(transport().Allocate(i, Access::kRead)));
      FillPattern(handles.back().bytes(), i);
    }
    ASSERT_OK(test->Send(PackKeys(handles)));
    handles.emplace_back();
    ASSERT_OK(test->Send(PackKeys(handles)));
    ASSERT_OK(test->Send(handles[0].PackKey()));
    test.Sync();
  });
  const std::string packed = Must(peer->Recv()).bytes;
  const std::vector<RemoteKey> keys = Must(peer->UnpackKeys(packed));
  ASSERT_EQ(keys.size(), 20u);
  for (size_t i = 1; i <= keys.size(); ++i) {
    std::string bytes(i, '\0');
    ASSERT_OK(peer->Get(bytes, keys[i - 1].slice()));
    EXPECT_TRUE(HasPattern(bytes, i));
  }
  EXPECT_ERROR(peer->UnpackKeys(Must(peer->Recv()).bytes), kInvalidArgument,
               "key 20");
  EXPECT_ERROR(peer->UnpackKeys(Must(peer->Recv()).bytes), kInvalidArgument,
               "not a Weft list of keys");
  EXPECT_ERROR(peer->UnpackKeys(packed.substr(0, packed.size() - 1)),
               kInvalidArgument, "cut short");
  EXPECT_TRUE(Must(peer->UnpackKeys(PackKeys({}))).empty());
  peer.Sync();
}

WEFT_TEST(Pages, PeerIdNamesThePeersTransport) {
  const auto connect_twice = [](Party& test) {
    test.Connect();
    const Endpoint second = test.NewEndpoint();
    test.Sync();
  };
  Peer one(kUnconnected, connect_twice);
  Peer other(kUnconnected, connect_twice);
  std::vector<uint64_t> ids;
  for (Peer* peer : {&one, &other}) {
    peer->Connect();
    Endpoint second = peer->NewEndpoint();
    peer->Sync();
    second.Abort();
    ids.push_back(second.peer_id());
    EXPECT_EQ(peer->endpoint().peer_id(), ids.back());
    EXPECT_NE(ids.back(), Endpoint().peer_id());
  }
  EXPECT_NE(ids[0], ids[1]);
}

}  // namespace
}  // namespace weft::testing
