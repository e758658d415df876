#include "weft/transport/internal/host/sysfs.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/descriptor.h"

namespace weft::internal {
namespace {

namespace fs = std::filesystem;

// Empty if the file is missing or refuses, as those of an unused GID do.
std::string ReadLine(int directory, const char* name) {
  const Descriptor file(openat(directory, name, O_RDONLY | O_CLOEXEC));
  std::array<char, 128> buffer;
  const ssize_t size =
      file ? read(file.get(), buffer.data(), buffer.size()) : 0;
  std::string line(buffer.data(), size > 0 ? static_cast<size_t>(size) : 0);
  absl::StripAsciiWhitespace(&line);
  return line;
}

std::string ReadLine(const fs::path& path) {
  return ReadLine(AT_FDCWD, path.c_str());
}

// The number that starts a line such as "4: ACTIVE" or "2.5 Gb/sec".
double ReadNumber(const fs::path& path, double otherwise) {
  const std::string line = ReadLine(path);
  double number;
  return absl::SimpleAtod(line.substr(0, line.find_first_of(": ")), &number)
             ? number
             : otherwise;
}

std::vector<std::string> Names(const fs::path& directory) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> list(opendir(directory.c_str()),
                                                 closedir);
  if (list == nullptr) return names;
  while (const dirent* entry = readdir(list.get())) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::vector<int> Numbers(const fs::path& directory) {
  std::vector<int> numbers;
  for (const std::string& name : Names(directory)) {
    if (int n; absl::SimpleAtoi(name, &n)) numbers.push_back(n);
  }
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

PortState ReadState(const fs::path& port) {
  switch (static_cast<int>(ReadNumber(port / "state", 0))) {
    case 2:
      return PortState::kInit;
    case 3:
      return PortState::kArmed;
    case 4:
    case 5:  // ACTIVE_DEFER: active, and riding out a link error.
      return PortState::kActive;
    default:
      return PortState::kDown;
  }
}

std::optional<Gid> ReadGid(const fs::path& port, const Descriptor& gids,
                           int index, LinkLayer layer) {
  const std::string name = std::to_string(index);
  in6_addr raw;
  if (inet_pton(AF_INET6, ReadLine(gids.get(), name.c_str()).c_str(), &raw) !=
      1) {
    return std::nullopt;
  }
  // An unused entry is zero, or on InfiniBand the subnet prefix alone.
  const bool no_suffix = raw.s6_addr32[2] == 0 && raw.s6_addr32[3] == 0;
  if (IN6_IS_ADDR_UNSPECIFIED(&raw) ||
      (no_suffix &&
       (layer == LinkLayer::kInfiniBand || IN6_IS_ADDR_LINKLOCAL(&raw)))) {
    return std::nullopt;
  }
  std::array<char, INET6_ADDRSTRLEN> text;
  Gid gid;
  gid.index = index;
  gid.address = inet_ntop(AF_INET6, &raw, text.data(), text.size());
  if (layer == LinkLayer::kEthernet) {
    gid.type = ReadLine(port / "gid_attrs/types" / name) == "RoCE v2"
                   ? GidType::kRoceV2
                   : GidType::kRoceV1;
    gid.interface = ReadLine(port / "gid_attrs/ndevs" / name);
  }
  return gid;
}

// The GIDs name a port's VLANs and bonds. Only the bus names IPoIB's
// interfaces.
std::vector<std::string> ReadInterfaces(const fs::path& directory,
                                        const Device& device) {
  std::vector<std::string> interfaces;
  const auto add = [&](const std::string& name) {
    if (!name.empty() && std::ranges::count(interfaces, name) == 0) {
      interfaces.push_back(name);
    }
  };
  for (const Gid& gid : device.gids) add(gid.interface);
  if (!interfaces.empty()) return interfaces;
  const fs::path net = directory / "device/net";
  for (const std::string& name : Names(net)) {
    if (ReadNumber(net / name / "dev_port", 0) + 1 == device.port) add(name);
  }
  return interfaces;
}

// The root complex may hang from a platform device or a hypervisor's bus, and a
// subfunction from its PCI function.
std::string ReadPciPath(const fs::path& root, const fs::path& link) {
  std::error_code absent;
  fs::path path;
  for (const fs::path& part : fs::relative(link, root, absent)) {
    const std::string& name = part.native();
    const bool is_address = name.find(':') != std::string::npos;
    if (!path.empty() && !is_address) break;
    if (!path.empty() || (is_address && name.starts_with("pci"))) path /= part;
  }
  return path;
}

Device ReadPort(const fs::path& directory, int number) {
  const fs::path port = directory / "ports" / std::to_string(number);
  Device device;
  device.name = directory.filename();
  device.port = number;
  device.state = ReadState(port);
  device.link_layer = ReadLine(port / "link_layer") == "Ethernet"
                          ? LinkLayer::kEthernet
                          : LinkLayer::kInfiniBand;
  device.gbps = ReadNumber(port / "rate", 0);
  device.numa_node =
      static_cast<int>(ReadNumber(directory / "device/numa_node", -1));
  // A table has up to a thousand entries, so the path is walked only once.
  const Descriptor gids(open((port / "gids").c_str(), O_PATH | O_CLOEXEC));
  for (const int index : Numbers(port / "gids")) {
    if (std::optional<Gid> gid =
            ReadGid(port, gids, index, device.link_layer)) {
      device.gids.push_back(*std::move(gid));
    }
  }
  device.interfaces = ReadInterfaces(directory, device);
  return device;
}

}  // namespace

PciPlace ReadPciPlace(const fs::path& root, const std::string& address) {
  if (address.empty()) return {};
  const fs::path link = root / "bus/pci/devices" / address;
  return {ReadPciPath(root, link),
          static_cast<int>(ReadNumber(link / "numa_node", -1))};
}

int RoceMtu(const fs::path& root, const Device& device) {
  if (device.link_layer != LinkLayer::kEthernet || device.interfaces.empty()) {
    return 0;
  }
  constexpr int kHeaders = 96;
  const int payload =
      static_cast<int>(
          ReadNumber(root / "class/net" / device.interfaces[0] / "mtu", 0)) -
      kHeaders;
  if (payload < 256) return 0;
  return static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::min(payload, 4096))));
}

size_t BondMembers(const fs::path& root, const std::string& interface) {
  const fs::path directory = root / "class/net" / interface;
  std::vector<std::string> lower = Names(directory);
  std::erase_if(lower, [](const auto& n) { return !n.starts_with("lower_"); });
  const std::string mode = ReadLine(directory / "bonding/mode");
  if (mode.starts_with("active-backup")) return 1;
  if (!mode.empty()) return lower.size();
  return lower.size() == 1 ? BondMembers(root, lower[0].substr(6)) : 0;
}

// NVIDIA's own mark, "SMDL=SW_MNG", is in the PCI vital product data, which
// only root may read, and slowly. The firmware's board id is open to all.
bool ManagesNvSwitch(const fs::path& root, const Device& device) {
  if (device.link_layer != LinkLayer::kInfiniBand) return false;
  const std::string board =
      ReadLine(root / "class/infiniband" / device.name / "board_id");
  return board == "MT_0000001121" || board == "NVD0000000079";  // B200, B300
}

bool IsEfa(const fs::path& root, const Device& device) {
  constexpr char kAmazon[] = "0x1d0f";
  return ReadLine(root / "class/infiniband" / device.name / "device/vendor") ==
         kAmazon;
}

bool HasSlingshot(const fs::path& root) {
  return !Names(root / "class/cxi").empty();
}

std::vector<Device> ReadDevices(
    const fs::path& root, absl::FunctionRef<int(const Device&)> query_mtu) {
  std::vector<Device> devices;
  const fs::path all = root / "class/infiniband";
  for (const std::string& name : Names(all)) {
    for (const int port : Numbers(all / name / "ports")) {
      Device& device = devices.emplace_back(ReadPort(all / name, port));
      device.pci_path = ReadPciPath(root, all / name / "device");
      device.mtu = query_mtu(device);
      if (device.mtu == 0) device.mtu = RoceMtu(root, device);
    }
  }
  return devices;
}

}  // namespace weft::internal
