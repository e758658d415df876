// Registering and allocating device memory, what it refuses, and what Weft says
// of it.

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "weft/cuda/context.h"
#include "weft/cuda/test_gpu.h"
#include "weft/testing/conformance/devices.h"
#include "weft/testing/conformance/targets.h"
#include "weft/testing/gpu/stand_in.h"
#include "weft/testing/harness.h"
#include "weft/testing/members.h"
#include "weft/transport/group.h"

namespace weft::testing {
namespace {

using Allocator = Gpus::Allocator;

constexpr size_t kSize = 100'000;

WEFT_MEMORY_TEST(DeviceMemory, HasAnAddressAndNoBytes) {
  Memory registered(kSize);
  Memory allocated(kSize, Access::kRead, Origin::kAllocated);
  for (Memory* memory : {&registered, &allocated}) {
    const MemoryHandle& handle = memory->handle();
    EXPECT_EQ(handle.kind(), MemoryKind::kCuda);
    EXPECT_EQ(handle.size(), kSize);
    EXPECT_EQ(handle.address(), memory->bytes().data());
    EXPECT_TRUE(IsOnDevice(memory->bytes()));
    EXPECT_TRUE(handle.bytes().empty() && handle.const_bytes().empty());
    const LocalSlice part = handle.slice(7, 9);
    EXPECT_EQ(part.address(), memory->bytes().data() + 7);
    EXPECT_TRUE(part.bytes().empty() && part.const_bytes().empty());
    EXPECT_EQ(handle.slice(kSize, 1).address(), nullptr);
  }
  HostMemory host(8);
  EXPECT_EQ(host.handle().kind(), MemoryKind::kHost);
  EXPECT_EQ(host.handle().address(), host.handle().bytes().data());
  EXPECT_EQ(host.handle().reason(), "");
}

// The part crosses from one virtual mapping to the next.
WEFT_MEMORY_TEST(DeviceMemory, AnyPartOfAnyAllocationIsSourceAndTarget) {
  static constexpr size_t kStart = 2 * kMiB - 1001;
  const auto exchange = [](Party& other) {
    for (const Allocator allocator : {Allocator::kPlain, Allocator::kVirtual,
                                      Allocator::kPooled, Allocator::kPinned}) {
      const auto seed = static_cast<uint64_t>(allocator);
      SCOPED_TRACE(seed);
      const Block block(3 * kMiB, allocator);
      const auto part = block.bytes(kStart, 3 * kSize);
      FillPattern(part.first(kSize), seed);
      const MemoryHandle handle =
          Must(transport().Register(part, Access::kReadWrite));
      const bool pinned = allocator == Allocator::kPinned;
      EXPECT_EQ(handle.kind(), pinned ? MemoryKind::kHost : MemoryKind::kCuda);
      EXPECT_EQ(handle.bytes().size(), pinned ? part.size() : 0);
      other.Tell(handle.PackKey());
      const RemoteKey key = Must(other->UnpackKey(other.Hear()));
      // Whether a NIC can have a pool's memory is the driver's to say.
      if (allocator != Allocator::kPooled || !HasGpuDirect()) {
        EXPECT_EQ(key.path(), PathOf(Origin::kRegistered,
                                     pinned ? Place::kHost : Place::kDevice));
      }
      ASSERT_OK(other->Put(handle.slice(0, kSize), key.slice(kSize, kSize)));
      ASSERT_OK(
          other->Get(handle.slice(2 * kSize, kSize), key.slice(0, kSize)));
      other.Sync();
      for (size_t at = 0; at < part.size(); at += kSize) {
        EXPECT_TRUE(HasPattern(part.subspan(at, kSize), seed));
      }
      EXPECT_TRUE(IsZero(block.bytes(kStart - kKiB, kKiB)));
      EXPECT_TRUE(IsZero(block.bytes(kStart + part.size(), kKiB)));
    }
  };
  Peer peer(exchange);
  exchange(peer);
}

WEFT_MEMORY_TEST(DeviceMemory, ManagedMemoryAndOverrunsAreRefused) {
  const Block managed(kSize, Allocator::kManaged), plain(2 * kMiB);
  EXPECT_ERROR(transport().Register(managed.bytes(), Access::kRead),
               kInvalidArgument, "managed");
  EXPECT_ERROR(transport().RegisterReadOnly(managed.bytes(), Access::kRead),
               kInvalidArgument, "managed");
  EXPECT_CODE(
      transport().Register({plain.bytes().data(), 64 * kMiB}, Access::kRead),
      kOutOfRange);
  EXPECT_OK(transport().Register(plain.bytes(), Access::kRead));
}

WEFT_MEMORY_TEST(DeviceMemory, MayBeRegisteredReadOnly) {
  Peer peer([](Party& test) {
    const RemoteKey key = Must(test->UnpackKey(test.Hear()));
    const Memory local(kSize);
    ASSERT_OK(test->Get(local.slice(), key.slice()));
    EXPECT_TRUE(HasPattern(local.bytes(), 1));
    EXPECT_CODE(test->Put(local.slice(), key.slice()), kPermissionDenied);
    FilledTarget(kSize, 1)(test);
  });
  const Block block(kSize);
  FillPattern(block.bytes(), 1);
  const MemoryHandle handle =
      Must(transport().RegisterReadOnly(block.bytes(), Access::kRead));
  EXPECT_EQ(handle.kind(), MemoryKind::kCuda);
  peer.Tell(handle.PackKey());
  const RemoteKey key = peer.TakeKey();
  EXPECT_CODE(peer->Get(handle.slice(), key.slice()), kPermissionDenied);
  ASSERT_OK(peer->Put(handle.slice(), key.slice()));
  peer.Sync();
}

WEFT_MEMORY_TEST(DeviceMemory, AllocateCudaZeroesAndRefusesTheImpossible) {
  for (const size_t size : {size_t{1}, kSize, kSize, 2 * kMiB + 1}) {
    const Memory memory(size, Access::kReadWrite, Origin::kAllocated);
    EXPECT_EQ(memory.size(), size);
    EXPECT_TRUE(IsZero(memory.bytes()));
    FillPattern(memory.bytes(), 1);
  }
  EXPECT_EQ(Must(transport().AllocateCuda(0, 0, Access::kRead)).size(), 0u);
  for (const size_t size : {size_t{1} << 50, SIZE_MAX}) {
    EXPECT_CODE(transport().AllocateCuda(0, size, Access::kRead),
                kResourceExhausted);
  }
  for (const int device : {-1, gpus->Count()}) {
    EXPECT_CODE(transport().AllocateCuda(device, 8, Access::kRead),
                kInvalidArgument);
  }
}

WEFT_MEMORY_TEST(DeviceMemory, Rule12_APeerThatUsesNoCudaNeverLoadsTheDriver) {
  WEFT_REQUIRE(kProcesses);
  Peer peer(kUnconnected, [](Party& test) {
    Node::Current().settings.uses_cuda = false;
    // Or the shim under verbs would load it, to look for peermem's memory.
    setenv("WEFT_TEST_GPU_DIRECT", "none", /*overwrite=*/1);
    test.Connect();
    HostMemory local(kSize);
    for (const RemoteKey& key : TakeKeys(test, 3)) {
      ASSERT_OK(test->Get(local.slice(), key.slice()));
      EXPECT_TRUE(HasPattern(local.bytes(), 1));
      FillPattern(local.bytes(), 2);
      ASSERT_OK(test->Put(local.slice(), key.slice()));
    }
    test.Share(local);
    EXPECT_TRUE(HasPattern(Must(test->Recv()).bytes, 3));
    EXPECT_TRUE(HasPattern(local.bytes(), 3));
    const char* named = std::getenv("WEFT_CUDA_LIBRARY");
    EXPECT_EQ(dlopen(named == nullptr ? "libcuda.so.1" : named,
                     RTLD_LAZY | RTLD_NOLOAD),
              nullptr);
    test.Sync();
  });
  peer.Connect();
  Memory all[] = {Memory(kSize),
                  Memory(kSize, Access::kReadWrite, Origin::kAllocated),
                  Memory(kSize, Access::kLocal)};
  for (const Memory& memory : all) FillPattern(memory.bytes(), 1);
  const Path path = HasGpuDirect() ? Path::kNative : Path::kChecked;
  const Grant grant =
      Must(peer->GrantAccess(all[2].slice(), Access::kReadWrite));
  peer.Share(all[0].handle().PackKey(), path);
  peer.Share(all[1].handle().PackKey(), path);
  peer.Share(grant.PackKey(), GrantPath());
  const RemoteKey key = peer.TakeKey();
  for (const Memory& memory : all) EXPECT_TRUE(HasPattern(memory.bytes(), 2));
  FillPattern(all[0].bytes(), 3);
  ASSERT_OK(peer->Put(all[0].slice(), key.slice()));
  ASSERT_OK(peer->Send(all[0].slice()));
  peer.Sync();
}

// The driver forbids freeing what another process has mapped.
void ExpectFreedOnlyAfter(bool killed) {
  WEFT_REQUIRE(kStandIn);
  WEFT_REQUIRE(kProcesses);
  constexpr size_t kLarge = 8 * kMiB;
  Peer peer([](Party& test) {
    RemoteKey key = test.TakeKey();
    const Memory source(kSize);
    ASSERT_OK(test->Put(source.slice(), key.slice(0, kSize)));
    test.Sync();
    test.Sync();
    key = RemoteKey();
    test.Sync();
  });
  Memory memory(kLarge, Access::kReadWrite, Origin::kAllocated);
  peer.Share(memory);
  peer.Sync();
  peer.Stop();
  const size_t with_it = DeviceBytesInUse();
  memory.handle() = MemoryHandle();
  const auto freed = [&] { return DeviceBytesInUse() <= with_it - kLarge; };
  if (memory.path() == Path::kMapped) {
    Settle();
    EXPECT_FALSE(freed());
  } else {
    ProgressUntil(freed);
  }
  if (killed) {
    peer.Kill();
  } else {
    peer.Resume();
    peer.Sync();
  }
  ProgressUntil(freed);
  if (!killed) peer.Sync();
}

WEFT_MEMORY_TEST(DeviceMemory, Rule11_IsFreedOnceItsPeerHasLetGo) {
  ExpectFreedOnlyAfter(/*killed=*/false);
}

WEFT_MEMORY_TEST(DeviceMemory, Rule11_IsFreedOnceItsPeerHasDied) {
  ExpectFreedOnlyAfter(/*killed=*/true);
}

WEFT_MEMORY_TEST(DeviceMemory, AtomicsAreRefused) {
  Peer peer([](Party& test) {
    Memory registered(8), allocated(8, Access::kReadWrite, Origin::kAllocated);
    const Grant grant =
        Must(test->GrantAccess(registered.slice(), Access::kReadWrite));
    test.Share(registered);
    test.Share(allocated);
    test.Share(grant);
    ExpectUsable(test.endpoint());
    EXPECT_TRUE(IsZero(registered.bytes()) && IsZero(allocated.bytes()));
  });
  for (const RemoteKey& key : TakeKeys(peer, 3)) {
    EXPECT_CODE(peer->FetchAdd(key.slice(), 1), kFailedPrecondition);
    EXPECT_CODE(peer->CompareSwap(key.slice(), 0, 1), kFailedPrecondition);
  }
  ExpectUsable(peer.endpoint());
}

WEFT_MEMORY_TEST(DeviceMemory, BroadcastTakesAnyMix) {
  RunGroup(3, [](Group& group) {
    constexpr size_t kLong = 3 * kMiB + 5;
    const Memory device(kLong);
    const HostMemory host(kLong);
    const Memory& own = group.rank() == 2 ? host : device;
    for (const int root : {0, 2}) {
      if (group.rank() == root) FillPattern(own.bytes(), root + 1);
      ASSERT_OK(group.Broadcast(root, own.slice(), Patience()));
      EXPECT_TRUE(HasPattern(own.bytes(), root + 1));
    }
  });
}

WEFT_MEMORY_TEST(DeviceMemory, StatsAndTheReasonSayWhatIsStaged) {
  const bool staged = PeersPath() == Path::kChecked;
  Peer peer([staged](Party& test) {
    Target(kSize)(test);
    EXPECT_EQ(transport().stats().staged_bytes, staged ? 2 * kSize : 0);
  });
  const RemoteKey key = peer.TakeKey();
  Memory local(kSize);
  ASSERT_OK(peer->Put(local.slice(), key.slice()));
  ASSERT_OK(peer->Get(local.slice(), key.slice()));
  peer.Sync();
  const Stats stats = transport().stats();
  EXPECT_EQ(stats.staged_bytes, staged ? 2 * kSize : 0);
  EXPECT_EQ(stats.device_ring_bytes,
            key.path() == Path::kDeviceRing ? 2 * kSize : 0);
  EXPECT_TRUE(Contains(stats.ToPrometheus(), "staged"));
  const std::string reason(local.handle().reason());
  EXPECT_EQ(reason.find("staged") == reason.npos, HasGpuDirect()) << reason;
  // Only a NIC could have done better.
  EXPECT_EQ(Fallbacks("gpu_direct"),
            configuration().rdma && !HasGpuDirect() ? 1u : 0u);
}

// Has the shim under verbs take memory either way.
void OfferDmabufAndPeermem() {
  setenv("WEFT_TEST_GPU_DIRECT", "both", /*overwrite=*/1);
}

uint64_t Flushes() { return DriverCalls("cuFlushGPUDirectRDMAWrites"); }

// On GPUs with those traits, bytes go both ways, and are flushed if need be.
void ExpectWayIn(GpuTraits traits, bool native, const char* reason) {
  WEFT_REQUIRE(kStandIn);
  WEFT_REQUIRE(kGpuDirect);
  SetGpuTraits(traits);
  OfferDmabufAndPeermem();
  const bool flushes = native && traits.needs_flush;
  Peer peer([=](Party& test) {
    Memory target(kSize);
    // The in-memory fabrics have one way in.
    const bool chooses = !native || configuration().rdma;
    EXPECT_TRUE(
        Contains(target.handle().reason(), chooses ? reason : "directly"));
    EXPECT_EQ(Fallbacks("gpu_direct"), native ? 0u : 1u);
    test.Tell(target.handle().PackKey());
    test.SyncIdle();
    const uint64_t before = Flushes();
    test.SyncIdle();
    ASSERT_OK(test->Recv());
    EXPECT_EQ(Flushes() > before, flushes);
    EXPECT_TRUE(HasPattern(target.bytes(), 1));
    test.Sync();
    test.Sync();
  });
  const RemoteKey key = Must(peer->UnpackKey(peer.Hear()));
  EXPECT_EQ(key.path() == Path::kNative, native);
  const Memory local(kSize);
  FillPattern(local.bytes(), 1);
  peer.Sync();
  peer.Sync();
  ASSERT_OK(peer->Put(local.slice(), key.slice(), Tag{}));
  peer.Sync();
  Fill(local.bytes(), 0);
  const uint64_t before = Flushes();
  ASSERT_OK(peer->Get(local.slice(), key.slice()));
  EXPECT_EQ(Flushes() > before, flushes);
  EXPECT_TRUE(HasPattern(local.bytes(), 1));
  peer.Sync();
}

WEFT_MEMORY_TEST(GpuDirect, PrefersDmabufAndFlushesNothingNeedlessly) {
  ExpectWayIn({}, /*native=*/true, "dma-buf");
}

WEFT_MEMORY_TEST(GpuDirect, FallsBackOnPeermem) {
  ExpectWayIn({.dmabuf = false}, /*native=*/true, "peermem");
}

WEFT_MEMORY_TEST(GpuDirect, StagesWithNeither) {
  ExpectWayIn({.dmabuf = false, .peermem = false}, /*native=*/false, "staged");
}

WEFT_MEMORY_TEST(GpuDirect, Rule4_FlushesAGpuThatNeedsIt) {
  ExpectWayIn({.needs_flush = true}, /*native=*/true, "dma-buf");
}

WEFT_MEMORY_TEST(GpuDirect, Rule4_StagesForAGpuThatCannotFlush) {
  ExpectWayIn({.needs_flush = true, .can_flush = false}, /*native=*/false,
              "flush");
}

// The descriptor is closed at once.
absl::StatusOr<MemoryHandle> RegisterAsDmabuf(
    const Block& block, size_t offset, size_t size,
    Access access = Access::kReadWrite) {
  const cuda::ContextScope scope(cuda::Gpu());
  int fd = -1;
  MUST_CU(cuMemGetHandleForAddressRange, &fd,
          reinterpret_cast<CUdeviceptr>(block.bytes().data()),
          block.bytes().size(), CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
  auto handle = transport().RegisterDmabuf(fd, offset, size, access);
  close(fd);
  return handle;
}

WEFT_MEMORY_TEST(Dmabuf, ServesTheNativePathAndRefusesTheRest) {
  WEFT_REQUIRE(kGpuDirect);
  WEFT_REQUIRE(kDmabuf);
  static constexpr size_t kStart = 5000;
  options().verbs.max_windows = 0;
  OfferDmabufAndPeermem();
  const auto exchange = [](Party& other) {
    const Block block(2 * kMiB);
    FillPattern(block.bytes(kStart, kSize), 1);
    const MemoryHandle handle =
        Must(RegisterAsDmabuf(block, kStart, 3 * kSize));
    EXPECT_EQ(handle.kind(), MemoryKind::kDmabuf);
    EXPECT_EQ(handle.size(), 3 * kSize);
    EXPECT_EQ(handle.address(), nullptr);
    EXPECT_TRUE(handle.bytes().empty() && handle.const_bytes().empty());
    const HostMemory host(8);
    const Grant grant =
        Must(other->GrantAccess(host.slice(), Access::kReadWrite));
    other.Share(handle.PackKey(), Path::kNative);
    other.Share(grant.PackKey(), Path::kChecked);
    const RemoteKey key = other.TakeKey(), checked = other.TakeKey();
    ASSERT_OK(other->Put(handle.slice(0, 8), key.slice(kSize, 8)));
    ASSERT_OK(other->Put(handle.slice(8, kSize - 8),
                         key.slice(kSize + 8, kSize - 8)));
    ASSERT_OK(other->Get(handle.slice(2 * kSize, kSize), key.slice(0, kSize)));

    const LocalSlice word = handle.slice(0, 8);
    EXPECT_CODE(other->Put(word, checked.slice()), kFailedPrecondition);
    EXPECT_CODE(other->Get(word, checked.slice()), kFailedPrecondition);
    EXPECT_CODE(other->PostPut(word, checked.slice()), kFailedPrecondition);
    EXPECT_CODE(other->Send(word), kFailedPrecondition);
    EXPECT_CODE(other->StreamSend(word), kFailedPrecondition);
    EXPECT_ERROR(other->GrantAccess(word, Access::kRead), kFailedPrecondition,
                 "window");
    EXPECT_CODE(other->FetchAdd(key.slice(0, 8), 1), kFailedPrecondition);
    ExpectUsable(other.endpoint());
    for (size_t at = 0; at < 3 * kSize; at += kSize) {
      EXPECT_TRUE(HasPattern(block.bytes(kStart + at, kSize), 1));
    }
    EXPECT_TRUE(IsZero(block.bytes(0, kStart)));
    EXPECT_FALSE(RegisterAsDmabuf(block, kMiB, 2 * kMiB).ok());
    EXPECT_CODE(transport().RegisterDmabuf(-1, 0, 8, Access::kRead),
                kInvalidArgument);
  };
  Peer peer(exchange);
  exchange(peer);
}

// No read could show that a put through one NIC has landed before the next.
WEFT_MEMORY_TEST(Dmabuf, Rule4_MustAllowTheReadThatConfirmsAPut) {
  WEFT_REQUIRE(kGpuDirect);
  WEFT_REQUIRE(kDmabuf);
  OfferDmabufAndPeermem();
  Peer peer([](Party& test) {
    BringUpAllRails(test);
    const Block block(2 * kMiB);
    EXPECT_ERROR(RegisterAsDmabuf(block, 0, kMiB, Access::kWrite),
                 kInvalidArgument, "kReadWrite");
    const MemoryHandle handle = Must(RegisterAsDmabuf(block, 0, kMiB));
    test.Share(handle.PackKey(), Path::kNative);
    test.Sync();
    EXPECT_TRUE(HasPattern(block.bytes(0, kMiB), 1));
  });
  BringUpAllRails(peer);
  const RemoteKey key = peer.TakeKey();
  const HostMemory source(kMiB);
  FillPattern(source.bytes(), 1);
  ASSERT_OK(peer->Put(source.slice(), key.slice()));
  peer.Sync();
}

WEFT_MEMORY_TEST(Dmabuf, IsRefusedUnlessANicCanReachIt) {
  WEFT_REQUIRE(kStandIn);  // Not every GPU exports one.
  OfferDmabufAndPeermem();
  const Block block(2 * kMiB);
  EXPECT_EQ(RegisterAsDmabuf(block, 0, kSize).status().code(),
            HasGpuDirect() && WhyLacking(Capability::kDmabuf).empty()
                ? absl::StatusCode::kOk
                : absl::StatusCode::kFailedPrecondition);
}

}  // namespace
}  // namespace weft::testing
