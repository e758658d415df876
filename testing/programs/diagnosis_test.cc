// `weft info` on hosts that a test cannot arrange to run on.

#include <cstdint>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/tools/cli/gpus.h"
#include "weft/tools/cli/host.h"
#include "weft/tools/cli/info.h"
#include "weft/transport/device.h"

namespace weft::cli {
namespace {

using ::testing::HasSubstr;

Host HealthyHost() {
  Host host;
  host.ucx = host.choice = {"ucx", "UCX with rc_verbs"};
  host.verbs = {"verbs", "verbs on mlx5_0:1"};
  host.ucx_has_rdma = host.has_usable_port = true;
  host.shared_memory = uint64_t{1} << 30;
  Device& port = host.ports.emplace_back();
  port.name = "mlx5_0";
  port.state = PortState::kActive;
  port.interfaces = {"eth2"};
  return host;
}

void ExpectProblem(const Host& host, const char* what, const char* fix) {
  const std::vector<Problem> problems = Diagnose(host);
  ASSERT_EQ(problems.size(), 1);
  EXPECT_THAT(problems[0].what, HasSubstr(what));
  EXPECT_THAT(problems[0].fix, HasSubstr(fix));
}

std::string Info(const Host& host, bool json) {
  ::testing::internal::CaptureStdout();
  PrintInfo(host, json);
  return ::testing::internal::GetCapturedStdout();
}

TEST(Diagnosis, AHostWithEfaNeedsOnlyLibfabric) {
  Host host = HealthyHost();
  host.needs_libfabric = true;
  host.ucx = host.verbs = host.libfabric = {"", "it is missing"};
  ExpectProblem(host, "only libfabric", "WEFT_LIBFABRIC_LIBRARY");
  host.libfabric = {"libfabric", "libfabric 2.6 with efa"};
  EXPECT_TRUE(Diagnose(host).empty());
}

TEST(Info, SaysWhereEachPortSits) {
  Host host = HealthyHost();
  EXPECT_THAT(Info(host, false), HasSubstr("NUMA node unknown, PCI path none"));
  EXPECT_THAT(Info(host, true),
              HasSubstr(R"("numa_node":null,"pci_path":null)"));
  host.ports[0].numa_node = 1;
  host.ports[0].pci_path = "pci0000:80/0000:80:01.0";
  EXPECT_THAT(Info(host, false),
              HasSubstr("NUMA node 1, PCI path pci0000:80/0000:80:01.0\n"));
  EXPECT_THAT(
      Info(host, true),
      HasSubstr(R"("numa_node":1,"pci_path":"pci0000:80/0000:80:01.0")"));
}

TEST(Info, MarksAnNvSwitchManagerAndFindsNoFaultWithIt) {
  Host host = HealthyHost();
  host.ports[0].state = PortState::kInit;
  host.nvswitch_managers = {"mlx5_0"};
  EXPECT_THAT(Info(host, false), HasSubstr("not used: it only manages"));
  EXPECT_THAT(Info(host, true), HasSubstr(R"("manages_nvswitch":true)"));
  EXPECT_TRUE(Diagnose(host).empty());
}

TEST(Diagnosis, FindsNothingOnAHealthyHost) {
  EXPECT_TRUE(Diagnose(HealthyHost()).empty());
}

TEST(Diagnosis, NamesAPortThatIsNotActive) {
  Host host = HealthyHost();
  host.ports[0].state = PortState::kDown;
  ExpectProblem(host, "mlx5_0:1 is down", "ip link set eth2 up");
  host.ports[0].state = PortState::kInit;
  ExpectProblem(host, "mlx5_0:1 has a link", "subnet manager");
}

TEST(Diagnosis, NamesAUcxWithoutRdma) {
  Host host = HealthyHost();
  host.ucx_has_rdma = false;
  ExpectProblem(host, "no RDMA transport", "--with-verbs");
}

TEST(Diagnosis, NamesVerbsThatCannotOpenAUsablePort) {
  Host host = HealthyHost();
  host.verbs = {"", "permission denied"};
  ExpectProblem(host, "permission denied", "/dev/infiniband");
}

TEST(Diagnosis, MindsLockedMemoryOnlyWithADevice) {
  Host host = HealthyHost();
  host.locked_memory = 8 << 20;
  ExpectProblem(host, "8192 KiB", "ulimit -l");
  host.ports.clear();
  ExpectProblem(host, "no RDMA device", "rdma link add");
}

TEST(Diagnosis, NamesAGpuThatTheNicCannotReach) {
  Host host = HealthyHost();
  GpuReport& gpu = host.cuda.gpus.emplace_back();
  gpu.info.number = 3;
  gpu.reach = GpuReport::Reach::kDirect;
  EXPECT_TRUE(Diagnose(host).empty());
  gpu.reach = GpuReport::Reach::kStaged;
  gpu.detail = "load nvidia-peermem";
  ExpectProblem(host, "GPU 3", "nvidia-peermem");
  gpu.reach = GpuReport::Reach::kUnusable;
  gpu.detail = "out of memory";
  ExpectProblem(host, "GPU 3 cannot be used: out of memory", "nvidia-smi");
}

TEST(Diagnosis, NamesASmallDevShmOnlyWhereUcxMayUseIt) {
  Host host = HealthyHost();
  host.shared_memory = 64 << 20;
  EXPECT_TRUE(Diagnose(host).empty());
  host.ucx_transports_set = true;
  ExpectProblem(host, "64 MiB", "--shm-size");
}

}  // namespace
}  // namespace weft::cli
