// How CreateTransport chooses among Weft's own backends, without an RDMA
// device.

#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/base/log_severity.h"
#include "weft/testing/harness.h"

namespace weft::testing {
namespace {

constexpr char kNowhere[] = "/nonexistent/libucp.so.0";

WEFT_TEST(Factory, AutoTakesUcx) {
  options().backend = "auto";
  EXPECT_EQ(transport().backend(), "ucx");
  EXPECT_TRUE(Contains(transport().reason(), "UCX"));
}

WEFT_TEST(Factory, UnknownBackendIsRefusedWithTheChoices) {
  options().backend = "pigeon";
  for (const char* name : {"pigeon", "ucx", "verbs"}) {
    EXPECT_ERROR(CreateTransport(options()), kInvalidArgument, name);
  }
}

WEFT_TEST(Factory, EnvironmentDecidesOnlyWhereTheOptionSaysAuto) {
  setenv("WEFT_BACKEND", "pigeon", /*overwrite=*/1);
  ASSERT_OK(CreateTransport(options()));
  options().backend = "auto";
  EXPECT_ERROR(CreateTransport(options()), kInvalidArgument, "WEFT_BACKEND");
  setenv("WEFT_BACKEND", "verbs", /*overwrite=*/1);
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "verbs");
}

WEFT_TEST(Factory, VerbsWithoutADeviceSaysSo) {
  options().backend = "verbs";
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "RDMA");
}

WEFT_TEST(Factory, WhenNothingWorksOneErrorGivesEachReason) {
  options().backend = "auto";
  options().ucx.library = kNowhere;
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, kNowhere);
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "verbs");
}

WEFT_TEST(Factory, RequireRdmaFailsEarlyOnTcp) {
  options().require_rdma = true;
  for (const char* backend : {"ucx", "auto"}) {
    options().backend = backend;
    EXPECT_ERROR(CreateTransport(options()), kUnavailable, "require_rdma");
  }
}

WEFT_TEST(Factory, DeviceFilterThatMatchesNothingIsNoReasonToUseTcp) {
  options().backend = "auto";
  options().devices.names = {"absent0"};
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "RDMA");
}

WEFT_TEST(Factory, UnknownInterfaceIsNamed) {
  options().interfaces = {"absent0"};
  EXPECT_ERROR(CreateTransport(options()), kInvalidArgument, "absent0");
}

WEFT_TEST(Factory, BadUcxSettingIsRefusedByName) {
  options().ucx.config = {{"RNDV_THRESH", "plenty"}};
  EXPECT_ERROR(CreateTransport(options()), kInvalidArgument, "RNDV_THRESH");
}

WEFT_TEST(Factory, LogSinkReceivesUcxsOwnLog) {
  static std::mutex mutex;
  static std::string log;
  options().log = [](absl::LogSeverity, std::string_view line) {
    const std::lock_guard lock(mutex);
    log += line;
  };
  options().ucx.config = {{"TLS", "tcp,pigeon"}};
  ASSERT_OK(CreateTransport(options()));
  const std::lock_guard lock(mutex);
  EXPECT_TRUE(Contains(log, "pigeon"));
}

// Runs `function` as a container would: with next to no /dev/shm, and with
// these other `namespaces` of its own.
template <class Function>
void InAContainer(int namespaces, Function function) {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  ASSERT_EQ(unshare(CLONE_NEWUSER | CLONE_NEWNS | namespaces), 0);
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << user << ' ' << user << " 1";
  std::ofstream("/proc/self/gid_map") << group << ' ' << group << " 1";
  ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  ASSERT_EQ(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k"), 0);
  const pid_t first = fork();  // Only a child gets the new process ids.
  if (first == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    function();
    _exit(0);
  }
  int status = -1;
  waitpid(first, &status, 0);
  EXPECT_EQ(status, 0);
}

void ExpectContainerGets(int namespaces, Path path, const char* lanes) {
  WEFT_REQUIRE(kNamespaces);
  options().ucx.shared_memory = true;
  const auto exchange = [&](Party& other) {
    other.Connect();
    EXPECT_EQ(other->description().lanes, lanes);
    Memory own(8 * kMiB, Access::kReadWrite, MemoryKind::kAllocated);
    other.Share(own.handle().PackKey(), path);
    const RemoteKey key = other.TakeKey();
    const std::string data = Pattern(key.size(), 1);
    ASSERT_OK(other->Put(data, key.slice()));
    other.Sync();
    EXPECT_TRUE(HasPattern(own.bytes(), 1));
  };
  Peer peer(kUnconnected, [&](Party& test) {
    InAContainer(namespaces, [&] { exchange(test); });
  });
  exchange(peer);
}

WEFT_TEST(Container, PeersThatCannotShareMemoryTakeTheCheckedPath) {
  ExpectContainerGets(CLONE_NEWIPC | CLONE_NEWPID, Path::kChecked, "tcp");
}

WEFT_TEST(Container, SharingNeedsNeitherDevShmNorCommonProcessIds) {
  ExpectContainerGets(CLONE_NEWPID, Path::kMapped, "shm+tcp");
}

}  // namespace
}  // namespace weft::testing
