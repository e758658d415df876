#include "weft/transport/internal/host/rdma_port.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/host/ports.h"

namespace weft::internal {
namespace {

// Empty if it cannot be read.
std::string Contents(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 128> buffer;
  const ssize_t size =
      file ? read(file.get(), buffer.data(), buffer.size()) : 0;
  return {buffer.data(), size > 0 ? static_cast<size_t>(size) : 0};
}

// rdma_cm takes the GID from the address: on RoCE its entry for version 2, and
// on InfiniBand the port's first.
bool LeadsToGid(const Device& device, const InterfaceAddress& own, int index) {
  if (device.link_layer == LinkLayer::kInfiniBand) return index == 0;
  return std::ranges::any_of(device.gids, [&](const Gid& gid) {
    return gid.index == index && gid.type == GidType::kRoceV2 &&
           BytesOf(gid) == BytesOf(own.address);
  });
}

const InterfaceAddress* BestAddress(const Device& device,
                                    const TransportOptions& options,
                                    std::span<const InterfaceAddress> all) {
  const InterfaceAddress* best = nullptr;
  for (const InterfaceAddress& own : all) {
    if (!own.up || std::ranges::count(device.interfaces, own.interface) == 0 ||
        !Allows(options.interfaces, own.interface) || HasScope(own.address) ||
        (options.rdma.gid_index.has_value() &&
         !LeadsToGid(device, own, *options.rdma.gid_index))) {
      continue;
    }
    if (own.address.family() == AF_INET) return &own;
    if (best == nullptr) best = &own;
  }
  return best;
}

void GiveAddress(RdmaPort& port, const InterfaceAddress& own) {
  port.own = own;
  backend::Port& told = port.description;
  told.address = BytesOf(own.address);
  told.prefix = PrefixOf(own);
  told.kind = KindOf(port.device.link_layer == LinkLayer::kInfiniBand
                         ? GidType::kInfiniBand
                         : GidType::kRoceV2,
                     told.address);
}

}  // namespace

Presence::Presence(const std::string& device,
                   const std::filesystem::path& root) {
  std::error_code error;
  for (std::filesystem::directory_iterator
           entry(root / "class/infiniband_verbs", error),
       end;
       entry != end; entry.increment(error)) {
    struct stat status;
    if (Contents(entry->path() / "ibdev") == device + "\n" &&
        stat(entry->path().c_str(), &status) == 0) {
      entry_ = entry->path();
      inode_ = status.st_ino;
    }
  }
}

bool Presence::Removed() const {
  if (entry_.empty()) return false;
  struct stat status;
  return stat(entry_.c_str(), &status) == 0 ? status.st_ino != inode_
                                            : errno == ENOENT;
}

// A lack of descriptors hides the answer, and is no reason to give a port up.
bool RdmaPort::IsUp() const {
  if (presence.Removed()) return false;
  const std::string state = Contents(state_file);
  if (!state.empty() && state.find("ACTIVE") == std::string::npos) return false;
  return own.interface.empty() || StillWorks(own);
}

RdmaPort PortWithoutAddress(const Device& device,
                            const TransportOptions& options,
                            std::span<const InterfaceAddress> addresses) {
  backend::Port description = DescribePort(device, options, addresses);
  // Neither UCX nor libfabric lets a link choose its member of a bond.
  description.paths = 1;
  return {device,
          {},
          description,
          Presence(device.name),
          absl::StrCat("/sys/class/infiniband/", device.name, "/ports/",
                       device.port, "/state")};
}

std::vector<RdmaPort> FindRdmaPorts(
    std::span<const Device> devices, const TransportOptions& options,
    std::span<const InterfaceAddress> addresses) {
  // RoCE has only the default partition.
  const bool needs_infiniband =
      (options.rdma.partition_key.value_or(kPartitionBits) & kPartitionBits) !=
      kPartitionBits;
  std::vector<RdmaPort> ports;
  for (const Device& device : devices) {
    const InterfaceAddress* const own = BestAddress(device, options, addresses);
    if (own == nullptr ||
        (needs_infiniband && device.link_layer != LinkLayer::kInfiniBand)) {
      continue;
    }
    const auto slower = std::ranges::find_if(ports, [&](const RdmaPort& port) {
      return port.device.gbps < device.gbps;
    });
    GiveAddress(*ports.insert(slower, PortWithoutAddress(device, options, {})),
                *own);
  }
  if (ports.size() > backend::Port::kMax) ports.resize(backend::Port::kMax);
  return ports;
}

}  // namespace weft::internal
