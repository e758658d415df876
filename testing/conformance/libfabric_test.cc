// What is particular to the libfabric backend. The program links no other but
// tcp. Libfabric.* is for a host with no RDMA, and the rest for the guest.

#include <dlfcn.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"

namespace weft::testing {
namespace {

using namespace std::string_literals;

std::unique_ptr<Transport> Make(const std::string& backend,
                                const std::string& provider = "") {
  options().backend = backend;
  options().libfabric.provider = provider;
  return Must(CreateTransport(options()));
}

// Connections of one transport to itself.
struct Loop {
  explicit Loop(std::unique_ptr<Transport> made) : own(std::move(made)) {}

  std::pair<Endpoint, Endpoint> Connect() {
    Op<Endpoint> accept = listener.Accept();
    Endpoint dialled = Must(worker.Connect(listener.address()));
    return {std::move(dialled), Must(std::move(accept))};
  }

  std::unique_ptr<Transport> own;
  Worker worker = Must(own->CreateWorker());
  Listener listener = Must(worker.Listen(configuration().host + ":0"));
};

// Moves bytes on `path`, and sees that a stale key moves none.
void ExpectWorks(std::unique_ptr<Transport> transport, const std::string& lanes,
                 Path path) {
  Loop loop(std::move(transport));
  auto [near, far] = loop.Connect();
  EXPECT_EQ(near.description().backend, "libfabric");
  EXPECT_TRUE(Contains(near.description().lanes, lanes));
  std::string target(kMiB, '\0');
  MemoryHandle handle = Must(loop.own->Register(target, Access::kReadWrite));
  const RemoteKey key = Must(near.UnpackKey(handle.PackKey()));
  EXPECT_EQ(PathName(key.path()), PathName(path));
  const std::string first = Pattern(kMiB, 1), second = Pattern(kMiB, 2);
  ASSERT_OK(near.Put(first, key.slice(), Tag{1}));
  EXPECT_EQ(Must(far.Recv()).tag, Tag{1});
  handle = {};
  EXPECT_CODE(near.Put(second, key.slice()), kPermissionDenied);
  EXPECT_TRUE(target == first);
}

WEFT_TEST(Libfabric, AMissingLibraryOrProviderIsNamed) {
  options().backend = "libfabric";
  options().libfabric.library = "/nonexistent/libfabric.so.1";
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "/nonexistent/libf");
  options().libfabric.library = "libm.so.6";
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "is not libfabric");
  options().libfabric = {.provider = " EFA "};
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "no provider \"efa\"");
  options().libfabric = {};
  options().require_rdma = true;
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "require_rdma");
}

WEFT_TEST(Libfabric, AutoLoadsItOnlyForItsOptions) {
  EXPECT_EQ(Make("auto")->backend(), "tcp");
  EXPECT_EQ(dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD), nullptr);
  EXPECT_TRUE(Contains(Make("auto", "pigeon")->reason(), "\"pigeon\""));
  ExpectWorks(Make("auto", "TCP"), "rdm/", Path::kChecked);
}

WEFT_TEST(Libfabric, Rule12_LoadingItTakesNoSignal) {
  Make("libfabric");
  for (const int signal : {SIGINT, SIGILL, SIGABRT, SIGBUS, SIGSEGV, SIGTERM}) {
    struct sigaction action;
    sigaction(signal, nullptr, &action);
    EXPECT_EQ(action.sa_handler, SIG_DFL) << signal;
  }
}

// It reports a refused write as done, or never.
WEFT_TEST(Libfabric, Rule7_ShmTakesTheCheckedPath) {
  ExpectWorks(Make("libfabric", "shm"), "rdm/shm", Path::kChecked);
}

WEFT_TEST(Libfabric, AnotherProviderIsRefusedByName) {
  Loop callee(Make("libfabric", "shm"));
  const std::unique_ptr<Transport> caller = Make("libfabric", "tcp");
  Worker worker = Must(caller->CreateWorker());
  const Op<Endpoint> accept = callee.listener.Accept();
  Op<Endpoint> call = worker.Connect(callee.listener.address());
  const absl::Time deadline = absl::Now() + Patience();
  while (!call.done() && absl::Now() < deadline) {
    worker.Progress();
    callee.worker.Progress();
  }
  EXPECT_ERROR(std::move(call), kUnavailable, "shm");
}

WEFT_TEST(Provider, AutoTakesTheOneWithRdma) {
  ExpectWorks(Make("auto"), "rdm/verbs", Path::kNative);
}

// Beyond four, quiet links are left to their descriptors.
WEFT_TEST(Provider, Rule9_CuttingOneOfManyQuietLinksLeavesTheOthers) {
  Loop loop(Make("libfabric"));
  std::vector<std::pair<Endpoint, Endpoint>> pairs(4);
  for (auto& pair : pairs) pair = loop.Connect();
  std::string target(8, '\0');
  const MemoryHandle handle = Must(loop.own->Register(target, Access::kWrite));
  for (; !pairs.empty(); pairs.pop_back()) {
    for (auto& [near, far] : pairs) {
      ASSERT_OK(loop.worker.Sleep(absl::Milliseconds(30)));
      const RemoteKey key = Must(near.UnpackKey(handle.PackKey()));
      ASSERT_OK(near.PutObject(uint64_t{1}, key.slice()));
      ASSERT_OK(near.Send("awake"s));
      // A tick would rouse them all.
      ASSERT_OK(far.Recv().Wait(options().peer_timeout / 8));
    }
    pairs.back().second.Abort();
    EXPECT_CODE(pairs.back().first.WhenClosed(), kUnavailable);
  }
}

WEFT_TEST(Provider, TooLittleLockedMemoryIsNamed) {
  const rlimit limit = {8 * kMiB, 8 * kMiB};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  ASSERT_EQ(setuid(65534), 0);
  options().backend = "libfabric";
  EXPECT_ERROR(CreateTransport(options()), kResourceExhausted, "ulimit -l");
}

void UseTheWrapper() {
  options().libfabric.library = std::getenv("WEFT_TEST_EFA_WRAPPER");
  setenv("FI_OFI_RXM_USE_SRX", "1", /*overwrite=*/1);
}

WEFT_TEST(Provider, Rule7_EfaThatEmulatesWritesTakesTheCheckedPath) {
  UseTheWrapper();
  ExpectWorks(Make("auto"), "rdm/efa", Path::kNative);
  setenv("WEFT_TEST_EFA", "emulated", /*overwrite=*/1);
  ExpectWorks(Make("auto"), "rdm/efa", Path::kChecked);
}

WEFT_TEST(Provider, Rule7_KeysOfOneEndpointTakeTheCheckedPath) {
  UseTheWrapper();
  ExpectWorks(Make("libfabric", "cxi"), "rdm/cxi", Path::kChecked);
}

}  // namespace
}  // namespace weft::testing
