#include "weft/verbs/source.h"

#include <infiniband/verbs.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/internal/host/ports.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/route.h"

namespace weft::verbs {
namespace {

// All that are in use must fit, and the kernel takes a 16-bit length.
constexpr size_t kMaxGids = UINT16_MAX / sizeof(ibv_gid_entry);

GidType TypeOf(const ibv_gid_entry& entry) {
  return entry.gid_type == IBV_GID_TYPE_ROCE_V2   ? GidType::kRoceV2
         : entry.gid_type == IBV_GID_TYPE_ROCE_V1 ? GidType::kRoceV1
                                                  : GidType::kInfiniBand;
}

bool IsCurrent(const Port& port, const Gid& gid) {
  ibv_gid_entry entry;
  return ibv_query_gid_ex(port.nic->context(), port.number, gid.index, &entry,
                          0) == 0 &&
         std::ranges::equal(entry.gid.raw, internal::BytesOf(gid)) &&
         TypeOf(entry) == gid.type;
}

std::vector<Gid> ReadGids(const Port& port) {
  std::vector<ibv_gid_entry> entries(kMaxGids);
  const auto count = ibv_query_gid_table(port.nic->context(), entries.data(),
                                         entries.size(), 0);
  std::vector<Gid> gids;
  for (const ibv_gid_entry& entry :
       std::span(entries).first(count > 0 ? count : 0)) {
    if (entry.port_num != port.number) continue;
    std::array<char, IF_NAMESIZE> interface = {};
    if_indextoname(entry.ndev_ifindex, interface.data());
    gids.push_back(GidOf(static_cast<int>(entry.gid_index),
                         std::bit_cast<internal::GidBytes>(entry.gid),
                         TypeOf(entry), interface.data()));
  }
  return gids;
}

auto KindOf(const Gid& gid) {
  return internal::KindOf(gid.type, internal::BytesOf(gid));
}

}  // namespace

absl::StatusOr<Source> SourceOn(const Nics& nics, size_t port) {
  const Port own = nics.port(port);
  if (absl::Status status = own.CheckUp(); !status.ok()) return status;
  if (const Gid* first =
          internal::BestGid(nics.ports()[port], nics.options())) {
    if (IsCurrent(own, *first)) return Source{own, *first};
    Device now;
    now.gids = ReadGids(own);
    std::erase_if(now.gids, [&](const Gid& gid) {
      return KindOf(gid) != KindOf(*first);
    });
    // Of those that are as good, its own address comes first.
    std::ranges::sort(now.gids, {}, [&](const Gid& gid) {
      return std::pair(gid.address != first->address, gid.index);
    });
    if (const Gid* gid = internal::BestGid(now, nics.options())) {
      return Source{own, *gid};
    }
  }
  return absl::UnavailableError(own.name() + " has lost its address");
}

absl::StatusOr<Source> SourceAt(const Nics& nics,
                                const backend::SocketAddress& local) {
  const std::string interface = internal::InterfaceWith(local);
  std::vector<Device> ports = nics.ports();
  std::vector<bool> fresh(ports.size());
  for (size_t place = 0; place < ports.size(); ++place) {
    fresh[place] = nics.port(place).nic->limits().iwarp;
    if (fresh[place]) ports[place].gids.clear();
  }
  absl::Status first_down;
  // Each round that does not end this makes one more port fresh.
  while (true) {
    const auto choice = ChooseGid(ports, nics.options(), local, interface);
    size_t place = 0;
    if (choice.ok()) {
      place = static_cast<size_t>(choice->port - ports.data());
    } else {
      // The address may be newer than the transport.
      const auto may_have_it = [&] {
        return !fresh[place] &&
               (local.is_wildcard() ||
                std::ranges::count(ports[place].interfaces, interface) > 0);
      };
      while (place < ports.size() && !may_have_it()) ++place;
      if (place == ports.size()) {
        return first_down.ok() ? choice.status() : first_down;
      }
    }
    const Port port = nics.port(place);
    const absl::Status up = fresh[place] ? absl::OkStatus() : port.CheckUp();
    if (choice.ok() && up.ok() &&
        (fresh[place] || IsCurrent(port, *choice->gid))) {
      return Source{port, *choice->gid};
    }
    first_down.Update(up);
    ports[place].gids = up.ok() ? ReadGids(port) : std::vector<Gid>();
    fresh[place] = true;
  }
}

}  // namespace weft::verbs
