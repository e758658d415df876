#include "weft/tools/cli/host.h"

#include <sys/statvfs.h>

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/tools/cli/gpus.h"
#include "weft/transport/internal/host/device_list.h"
#include "weft/transport/internal/host/limits.h"
#include "weft/transport/internal/host/sysfs.h"
#include "weft/weft.h"

namespace weft::cli {
namespace {

// Less than these is a default that nobody chose: 8 MiB of locked memory, or a
// container's 64 MiB of /dev/shm.
constexpr uint64_t kAmpleLockedMemory = uint64_t{1} << 30;
constexpr uint64_t kAmpleSharedMemory = uint64_t{256} << 20;

Attempt Try(const TransportOptions& options) {
  const auto transport = CreateTransport(options);
  if (!transport.ok()) {
    return {"", std::string(transport.status().message()),
            absl::IsInvalidArgument(transport.status())};
  }
  return {std::string((*transport)->backend()),
          std::string((*transport)->reason())};
}

// Keeps what is said of the backend itself. That it was asked for by name,
// which the library's sentences begin with, is no news here.
Attempt TryBackend(TransportOptions options, const std::string& name) {
  options.backend = name;
  Attempt attempt = Try(options);
  std::string& detail = attempt.detail;
  const std::string lead = attempt.ok() ? "the backend option names it ("
                                        : "CreateTransport: " + name + ": ";
  if (detail.starts_with(lead)) {
    detail.erase(0, lead.size());
    if (attempt.ok()) detail.pop_back();
  }
  return attempt;
}

std::optional<uint64_t> LockedMemoryLimit() {
  const uint64_t limit = internal::LockedMemoryLimit();
  return limit == UINT64_MAX ? std::nullopt : std::optional(limit);
}

uint64_t FreeSharedMemory() {
  struct statvfs shm = {};
  return statvfs("/dev/shm", &shm) == 0 ? shm.f_bavail * shm.f_frsize : 0;
}

void DiagnosePort(const Device& port, std::vector<Problem>& problems) {
  if (port.state == PortState::kActive) return;
  const std::string name = absl::StrFormat("%s:%d", port.name, port.port);
  if (port.state != PortState::kDown) {
    problems.push_back(
        {"port " + name + " has a link, but is not active",
         "start a subnet manager, such as opensm, on the fabric"});
  } else if (port.interfaces.empty()) {
    problems.push_back(
        {"port " + name + " is down", "check its cable and its switch port"});
  } else {
    problems.push_back({"port " + name + " is down",
                        "run `ip link set " + port.interfaces.front() +
                            " up`, then check its cable and its switch port"});
  }
}

void DiagnoseBackends(const Host& host, std::vector<Problem>& problems) {
  if (host.needs_libfabric) {
    if (host.libfabric.ok()) return;
    return problems.push_back(
        {"only libfabric can use this host's NICs, and it does not: " +
             host.libfabric.detail,
         "install the libfabric of the NICs' maker, or set "
         "WEFT_LIBFABRIC_LIBRARY to the path of its libfabric.so.1"});
  }
  if (!host.ucx.ok()) {
    problems.push_back({"UCX does not start: " + host.ucx.detail,
                        "install UCX 1.13 or later, or set WEFT_UCX_LIBRARY to "
                        "the path of its libucp.so.0"});
  } else if (host.has_usable_port && !host.ucx_has_rdma) {
    problems.push_back(
        {"UCX has no RDMA transport, although there is a usable device",
         "install a UCX that was built --with-verbs, check UCX_TLS, or use the "
         "verbs backend"});
  }
  if (host.has_usable_port && !host.verbs.ok()) {
    problems.push_back({"verbs does not start: " + host.verbs.detail,
                        "install the device's provider (ibverbs-providers), "
                        "load rdma_ucm, and allow access to /dev/infiniband"});
  }
}

void DiagnoseGpus(const Host& host, std::vector<Problem>& problems) {
  if (!host.cuda.error.empty()) {
    problems.push_back(
        {"CUDA does not start: " + host.cuda.error,
         "see that `nvidia-smi` works here, and check WEFT_CUDA_LIBRARY"});
  }
  for (const GpuReport& gpu : host.cuda.gpus) {
    const std::string name = absl::StrFormat("GPU %d", gpu.info.number);
    if (gpu.reach == GpuReport::Reach::kUnusable && host.choice.ok()) {
      problems.push_back(
          {name + " cannot be used: " + gpu.detail,
           "see in `nvidia-smi` whether it is full, or in exclusive mode"});
    } else if (gpu.reach == GpuReport::Reach::kStaged && host.has_usable_port) {
      problems.push_back(
          {"RDMA does not reach the memory of " + name + " directly",
           gpu.detail});
    }
  }
}

}  // namespace

Host SurveyHost(const TransportOptions& options) {
  TransportOptions plain = options;
  plain.require_rdma = false;
  TransportOptions anywhere = plain;
  anywhere.devices = {};
  TransportOptions strict = options;
  strict.require_rdma = true;
  Host host = {
      .ucx = TryBackend(plain, "ucx"),
      .verbs = TryBackend(plain, "verbs"),
      .tcp = TryBackend(anywhere, "tcp"),
      .choice = Try(options),
      .libfabric = TryBackend(plain, "libfabric"),
      .ucx_has_rdma = TryBackend(strict, "ucx").ok(),
      .has_usable_port = FindDevices(options.devices, options.interfaces).ok(),
      .needs_libfabric = false,
      .ports = ListDevices(),
      .nvswitch_managers = {},
      .locked_memory = LockedMemoryLimit(),
      .shared_memory = FreeSharedMemory(),
      .ucx_transports_set = std::getenv("UCX_TLS") != nullptr,
      .cuda = SurveyGpus(options)};
  if ((host.has_usable_port || internal::HasSlingshot("/sys")) &&
      !internal::FindQueuePairDevices(options).ok()) {
    host.needs_libfabric = true;
    host.libfabric = TryBackend(strict, "libfabric");
  }
  for (const Device& port : host.ports) {
    if (internal::ManagesNvSwitch("/sys", port)) {
      host.nvswitch_managers.insert(port.name);
    }
  }
  return host;
}

std::vector<Problem> Diagnose(const Host& host) {
  std::vector<Problem> problems;
  if (host.ports.empty() && !host.needs_libfabric) {
    problems.push_back(
        {"there is no RDMA device, so other hosts are reached over TCP at best",
         "load the NIC's driver, or pass its device into the container; "
         "`rdma link add rxe0 type rxe netdev INTERFACE` makes one in "
         "software"});
  }
  for (const Device& port : host.ports) {
    if (!host.nvswitch_managers.contains(port.name))
      DiagnosePort(port, problems);
  }
  DiagnoseBackends(host, problems);
  if (!host.ports.empty() &&
      host.locked_memory.value_or(UINT64_MAX) < kAmpleLockedMemory) {
    problems.push_back(
        {absl::StrFormat("the locked-memory limit lets only %d KiB be "
                         "registered for RDMA",
                         *host.locked_memory >> 10),
         "raise it: `ulimit -l unlimited`, memlock in "
         "/etc/security/limits.conf, LimitMEMLOCK=infinity for systemd, or "
         "--ulimit memlock=-1 for a container"});
  }
  if (host.ucx_transports_set && host.shared_memory < kAmpleSharedMemory) {
    problems.push_back(
        {absl::StrFormat(
             "/dev/shm has only %d MiB free, and UCX_TLS may have UCX fill it",
             host.shared_memory >> 20),
         "unset UCX_TLS, as Weft itself needs no room there; or `mount -o "
         "remount,size=4G /dev/shm`, or --shm-size=4g for a container"});
  }
  DiagnoseGpus(host, problems);
  return problems;
}

}  // namespace weft::cli
