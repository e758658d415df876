#include "weft/testing/configuration.h"

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace weft::testing {
namespace {

std::map<std::string, Configuration (*)()>& Registry() {
  static std::map<std::string, Configuration (*)()> registry;
  return registry;
}

bool HasIpv6Loopback() {
  std::ifstream addresses("/proc/net/if_inet6");
  for (std::string word; addresses >> word;) {
    if (word == std::string(31, '0') + "1") return true;
  }
  return false;
}

Configuration Choose() {
  const char* name = std::getenv("WEFT_TEST_CONFIGURATION");
  for (const auto& [candidate, make] : Registry()) {
    if (name == nullptr ? Registry().size() == 1 : candidate == name) {
      Configuration chosen = make();
      chosen.name = candidate;
      if (!HasIpv6Loopback()) {
        chosen.lacks[Capability::kIpv6] = "this host has no address ::1";
      }
      if (!std::ifstream("/proc/sys/net/ipv4/tcp_rto_max_ms")) {
        chosen.lacks[Capability::kBackoffLimit] = "it came with Linux 6.15";
      }
      return chosen;
    }
  }
  std::fputs("Set WEFT_TEST_CONFIGURATION to one of:\n", stderr);
  for (const auto& entry : Registry()) {
    std::fprintf(stderr, "  %s\n", entry.first.c_str());
  }
  std::exit(2);
}

std::string Name(Capability capability) {
  switch (capability) {
    case Capability::kRevocation:
      return "revocation";
    case Capability::kProcesses:
      return "processes";
    case Capability::kSockets:
      return "sockets";
    case Capability::kPassiveTarget:
      return "passive target";
    case Capability::kSparseMemory:
      return "sparse memory";
    case Capability::kNamespaces:
      return "namespaces";
    case Capability::kRdmaDevice:
      return "RDMA device";
    case Capability::kIpv6:
      return "IPv6";
    case Capability::kBackoffLimit:
      return "a limit on TCP's backoff";
    case Capability::kStandIn:
      return "the stand-in for CUDA's driver";
    case Capability::kGpuDirect:
      return "GPUDirect";
    case Capability::kDmabuf:
      return "bare dma-bufs";
    case Capability::kCloseOnExec:
      return "close-on-exec";
    case Capability::kTidyLibrary:
      return "a library with no leak";
  }
  return "unknown";
}

bool FullScale() {
  const char* scale = std::getenv("WEFT_TEST_SCALE");
  return scale != nullptr && std::string_view(scale) == "full";
}

}  // namespace

bool RegisterConfiguration(const std::string& name, Configuration (*make)()) {
  Registry()[name] = make;
  return true;
}

Configuration MakeConfiguration(const std::string& name) {
  return Registry().at(name)();
}

const Configuration& configuration() {
  static const Configuration chosen = Choose();
  return chosen;
}

std::string WhyLacking(Capability capability) {
  const auto found = configuration().lacks.find(capability);
  if (found == configuration().lacks.end()) return "";
  return "capability: " + Name(capability) + ": " + found->second;
}

bool LinkCanStall() {
  return configuration().backend == "ucx" && !configuration().rdma;
}

size_t Scaled(size_t quick, size_t full) {
  const size_t count = FullScale() ? full : quick;
  const bool slow = configuration().emulated || configuration().device;
  return slow ? std::max<size_t>(count / 10, 1) : count;
}

absl::Duration Patience() {
  if (FullScale()) return absl::Minutes(10);
  return absl::Seconds(configuration().emulated ? 60 : 20);
}

}  // namespace weft::testing
