#include "weft/tools/cli/info.h"

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "weft/tools/cli/gpus.h"
#include "weft/tools/cli/host.h"
#include "weft/tools/cli/json.h"
#include "weft/transport/device.h"

namespace weft::cli {
namespace {

const char* Name(PortState state) {
  constexpr std::array kNames = {"down", "init", "armed", "active"};
  return kNames[static_cast<size_t>(state)];
}

const char* Name(GidType type) {
  constexpr std::array kNames = {"InfiniBand", "RoCE v1", "RoCE v2"};
  return kNames[static_cast<size_t>(type)];
}

const char* Name(LinkLayer layer) {
  return layer == LinkLayer::kEthernet ? "Ethernet" : "InfiniBand";
}

const char* Name(GpuReport::Reach reach) {
  constexpr std::array kNames = {"direct", "staged", "unusable"};
  return kNames[static_cast<size_t>(reach)];
}

std::string CudaVersion(const GpuReport& gpu) {
  return absl::StrFormat("%d.%d", gpu.info.driver_version / 1000,
                         gpu.info.driver_version % 1000 / 10);
}

void PrintGpus(const GpuSurvey& cuda) {
  absl::PrintF("\nGPUs\n");
  if (cuda.gpus.empty()) {
    absl::PrintF("  %s\n", cuda.supported
                               ? "none"
                               : "not looked for: this build had no cuda.h");
  }
  for (const GpuReport& gpu : cuda.gpus) {
    absl::PrintF("  %d  %s, PCI address %s, CUDA %s\n    %s%s\n",
                 gpu.info.number, gpu.info.name, gpu.info.pci_address,
                 CudaVersion(gpu),
                 gpu.reach == GpuReport::Reach::kUnusable ? "unusable: " : "",
                 gpu.detail);
  }
}

void PrintPort(const Host& host, const Device& port) {
  absl::PrintF("  %s:%d  %s, %s, %g Gb/s", port.name, port.port,
               Name(port.state), Name(port.link_layer), port.gbps);
  if (port.mtu != 0) absl::PrintF(", MTU %d", port.mtu);
  for (const std::string& name : port.interfaces) absl::PrintF(", %s", name);
  absl::PrintF("\n    NUMA node %s, PCI path %s\n",
               port.numa_node >= 0 ? std::to_string(port.numa_node) : "unknown",
               port.pci_path.empty() ? "none" : port.pci_path);
  if (host.nvswitch_managers.contains(port.name)) {
    absl::PrintF("    not used: it only manages this host's NVSwitches\n");
  }
  for (const Gid& gid : port.gids) {
    absl::PrintF("    GID %-3d %-10s %s %s\n", gid.index, Name(gid.type),
                 gid.address, gid.interface);
  }
}

void PrintText(const Host& host) {
  const auto line = [](const Attempt& attempt) {
    return attempt.ok() ? attempt.detail : "unavailable: " + attempt.detail;
  };
  absl::PrintF(
      "weft %s\n\nBackends\n  ucx        %s\n  verbs      %s\n  libfabric  "
      "%s\n  tcp        %s\n",
      kVersion, line(host.ucx), line(host.verbs), line(host.libfabric),
      line(host.tcp));
  absl::PrintF("\nChoice\n  %s: %s\n",
               host.choice.ok() ? host.choice.backend : "none",
               host.choice.detail);

  absl::PrintF("\nRDMA ports\n%s", host.ports.empty() ? "  none\n" : "");
  for (const Device& port : host.ports) PrintPort(host, port);
  PrintGpus(host.cuda);

  absl::PrintF("\nLimits\n  locked memory  %s\n  /dev/shm       %d MiB free\n",
               host.locked_memory
                   ? absl::StrFormat("%d KiB", *host.locked_memory >> 10)
                   : "unlimited",
               host.shared_memory >> 20);

  const std::vector<Problem> problems = Diagnose(host);
  absl::PrintF("\nProblems\n%s", problems.empty() ? "  none\n" : "");
  for (const Problem& problem : problems) {
    absl::PrintF("  %s\n    fix: %s\n", problem.what, problem.fix);
  }
}

Json AsJson(const Attempt& attempt) {
  return Json::Object({{"usable", attempt.ok()}, {"detail", attempt.detail}});
}

Json AsJson(const Host& host, const Device& port) {
  std::vector<Json> gids;
  for (const Gid& gid : port.gids) {
    gids.push_back(Json::Object({{"index", gid.index},
                                 {"type", Name(gid.type)},
                                 {"address", gid.address},
                                 {"interface", gid.interface}}));
  }
  const std::vector<Json> interfaces(port.interfaces.begin(),
                                     port.interfaces.end());
  return Json::Object(
      {{"device", port.name},
       {"port", port.port},
       {"state", Name(port.state)},
       {"link_layer", Name(port.link_layer)},
       {"gbps", port.gbps},
       {"mtu", port.mtu != 0 ? Json(port.mtu) : Json()},
       {"numa_node", port.numa_node >= 0 ? Json(port.numa_node) : Json()},
       {"pci_path", port.pci_path.empty() ? Json() : Json(port.pci_path)},
       {"manages_nvswitch", host.nvswitch_managers.contains(port.name)},
       {"interfaces", Json::Array(interfaces)},
       {"gids", Json::Array(gids)}});
}

Json AsJson(const GpuReport& gpu) {
  return Json::Object({{"device", gpu.info.number},
                       {"name", gpu.info.name},
                       {"pci_address", gpu.info.pci_address},
                       {"cuda_version", CudaVersion(gpu)},
                       {"reach", Name(gpu.reach)},
                       {"detail", gpu.detail}});
}

Json AsJson(const Host& host) {
  std::vector<Json> gpus;
  for (const GpuReport& gpu : host.cuda.gpus) gpus.push_back(AsJson(gpu));
  std::vector<Json> ports;
  for (const Device& port : host.ports) ports.push_back(AsJson(host, port));
  std::vector<Json> problems;
  for (const Problem& problem : Diagnose(host)) {
    problems.push_back(
        Json::Object({{"what", problem.what}, {"fix", problem.fix}}));
  }
  return Json::Object(
      {{"version", kVersion},
       {"backends", Json::Object({{"ucx", AsJson(host.ucx)},
                                  {"verbs", AsJson(host.verbs)},
                                  {"libfabric", AsJson(host.libfabric)},
                                  {"tcp", AsJson(host.tcp)}})},
       {"choice", host.choice.ok() ? Json(host.choice.backend) : Json()},
       {"reason", host.choice.detail},
       {"ports", Json::Array(ports)},
       {"gpus", host.cuda.supported ? Json::Array(gpus) : Json()},
       {"locked_memory_limit",
        host.locked_memory ? Json(*host.locked_memory) : Json()},
       {"shared_memory_free", host.shared_memory},
       {"problems", Json::Array(problems)}});
}

}  // namespace

void PrintInfo(const Host& host, bool json) {
  if (json) {
    absl::PrintF("%s\n", AsJson(host).text());
  } else {
    PrintText(host);
  }
}

}  // namespace weft::cli
