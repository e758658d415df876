#include "weft/libfabric/nics.h"

#include <rdma/fabric.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "weft/libfabric/endpoint.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/fork.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/host/device_filter.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/internal/host/limits.h"
#include "weft/transport/socket_address.h"

namespace weft::libfabric {
namespace {

using backend::SocketAddress;
using internal::RdmaPort;

// Unspecified unless it is an IP address.
SocketAddress SourceOf(const fi_info& info) {
  const bool ip = info.addr_format == FI_SOCKADDR ||
                  info.addr_format == FI_SOCKADDR_IN ||
                  info.addr_format == FI_SOCKADDR_IN6;
  return ip && info.src_addr != nullptr
             ? SocketAddress(static_cast<const sockaddr*>(info.src_addr))
             : SocketAddress();
}

// EFA adds the kind of endpoint to the device's name.
std::string DeviceOf(const fi_info& info) {
  std::string_view name = info.domain_attr->name;
  if (name.ends_with("-rdm")) name.remove_suffix(4);
  return std::string(name);
}

// For a NIC that the kernel does not count among its RDMA devices: Slingshot's.
Device Unlisted(const fi_info& info) {
  Device device;
  device.name = DeviceOf(info);
  device.state = PortState::kActive;
  device.gids = {{.address = "::", .interface = {}}};
  if (const std::string own = internal::InterfaceWith(SourceOf(info));
      !own.empty()) {
    device.interfaces = {own};
  }
  return device;
}

// The entries of a list that are the provider's own.
std::vector<const fi_info*> EntriesOf(const fi_info* list,
                                      const Provider& provider) {
  std::vector<const fi_info*> entries;
  for (; list != nullptr; list = list->next) {
    if (IsFrom(*list, provider)) entries.push_back(list);
  }
  return entries;
}

// Provider::guards_memory, on this kind of NIC and in this version. Where EFA
// emulates a transfer, a stale key gets no answer, and can crash the target.
absl::StatusOr<bool> GuardsMemory(const Domain& domain) {
  if (domain.needs(FI_MR_ENDPOINT)) return false;
  if (domain.provider().name != "efa") return true;
  const auto endpoint = Endpoint::Open(domain, /*operations=*/0);
  if (!endpoint.ok()) return endpoint.status();
  return !(*endpoint)->EfaEmulates();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Nics>> Nics::Open(
    const TransportOptions& options) {
  const absl::StatusOr<Library> library =
      Library::Load(options.libfabric.library);
  if (!library.ok()) return library.status();
  auto nics = std::make_unique<Nics>(options, *library);
  absl::Status status = nics->Choose();
  if (status.ok()) status = nics->OpenDomains();
  if (!status.ok()) return status;
  return nics;
}

Nics::Nics(const TransportOptions& options, const Library& library)
    : options_(options),
      library_(library),
      wanted_(internal::Normalize(options.libfabric.provider)) {}

absl::Status Nics::Choose() {
  if (!wanted_.empty()) {
    provider_ = ProviderNamed(wanted_, library_);
    return Survey();
  }
  std::vector<std::string> causes;
  for (const std::string_view name : DefaultProviders()) {
    provider_ = ProviderNamed(name, library_);
    absl::Status status = Survey();
    if (!absl::IsUnavailable(status)) return status;
    causes.emplace_back(status.message());
  }
  return absl::UnavailableError(absl::StrJoin(causes, "; "));
}

absl::Status Nics::Survey() {
  // Its first listing, of any provider, opens the devices through librdmacm.
  if (!ListDevices().empty()) {
    internal::ForkGuard& guard = internal::RdmaCmGuard();
    absl::Status status = guard.Check("RDMA");
    if (status.ok()) guard.Enter();
    if (!status.ok() && provider_.rdma) return status;
  }
  for (const bool device_memory : {true, false}) {
    if (device_memory && !provider_.guards_memory) continue;
    const absl::StatusOr<Info> list =
        library_.Find(*Hints(library_, provider_, device_memory));
    if (!list.ok()) return list.status();
    const auto entries = EntriesOf(list->get(), provider_);
    if (entries.empty()) continue;
    has_addresses_ = SourceOf(*entries[0]).family() != AF_UNSPEC;
    return provider_.rdma ? MatchPorts(**list) : absl::OkStatus();
  }
  return absl::UnavailableError(absl::StrFormat(
      "libfabric %s has no provider %s with reliable datagrams on this host",
      library_.version(), internal::Quote(provider_.name)));
}

absl::Status Nics::MatchPorts(const fi_info& list) {
  const std::vector<const fi_info*> entries = EntriesOf(&list, provider_);
  const std::vector<Device> listed = ListDevices();
  std::vector<Device> own;
  for (const fi_info* info : entries) {
    const auto is_it = [name = DeviceOf(*info)](const Device& device) {
      return device.name == name;
    };
    if (std::ranges::any_of(own, is_it)) continue;
    std::ranges::copy_if(listed, std::back_inserter(own), is_it);
    if (std::ranges::none_of(own, is_it)) own.push_back(Unlisted(*info));
  }
  const auto usable = internal::FilterDevices(std::move(own), options_.devices,
                                              options_.interfaces);
  if (!usable.ok()) return internal::Annotate(provider_.name, usable.status());

  const auto addresses = internal::ListInterfaceAddresses();
  if (!addresses.ok()) return addresses.status();
  std::vector<RdmaPort> ports;
  if (has_addresses_) {
    ports = internal::FindRdmaPorts(*usable, options_, *addresses);
  } else {
    for (const Device& device : *usable) {
      ports.push_back(
          internal::PortWithoutAddress(device, options_, *addresses));
    }
  }
  for (RdmaPort& port : ports) {
    const auto info = std::ranges::find_if(entries, [&](const fi_info* entry) {
      return DeviceOf(*entry) == port.device.name &&
             (!has_addresses_ ||
              SourceOf(*entry).host() == port.own.address.host());
    });
    if (info == entries.end() || ports_.size() == backend::Port::kMax) continue;
    port.description.device = static_cast<uint8_t>(ports_.size());
    ports_.push_back(std::move(port));
    infos_.push_back(library_.Copy(*info));
  }
  if (!ports_.empty()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrFormat("%s: no usable port has an IP address", provider_.name));
}

absl::Status Nics::OpenDomains() {
  if (!provider_.guards_memory) return absl::OkStatus();
  absl::Status status = internal::CheckLockedMemoryLimit(
      absl::StrFormat("libfabric's %s provider", provider_.name),
      provider_.locked_memory);
  if (!status.ok()) return status;
  for (const Info& info : infos_) {
    auto domain = Domain::Open(library_, provider_, *info);
    if (!domain.ok()) return domain.status();
    if (domains_.empty()) {
      const absl::StatusOr<bool> guards = GuardsMemory(**domain);
      if (!guards.ok() || !*guards) return guards.status();
    }
    domains_.push_back(*std::move(domain));
  }
  return absl::OkStatus();
}

std::string Nics::Describe() const {
  std::string text = absl::StrFormat("libfabric %s with %s", library_.version(),
                                     provider_.name);
  for (const RdmaPort& port : ports_) {
    absl::StrAppend(&text, &port == ports_.data() ? " on " : ", ",
                    port.description.name);
  }
  if (provider_.rdma && domains_.empty()) text += ", and the checked path";
  return text;
}

std::span<const RdmaPort> Nics::ports() const {
  return std::span(ports_).first(domains_.size());
}

absl::StatusOr<Nics::Place> Nics::PlaceFor(
    const backend::Meeting& meeting) const {
  if (!provider_.rdma) return PlaceOnHost(meeting);
  const std::string interface = internal::InterfaceWith(meeting.local);
  const auto with_socket = std::ranges::find_if(ports_, [&](const auto& port) {
    return std::ranges::count(port.device.interfaces, interface) > 0;
  });
  // With no rails to spread the load, links take the NICs in turn.
  const size_t nic = meeting.port.value_or(
      with_socket != ports_.end() ? with_socket - ports_.begin()
      : domains_.empty()          ? turn_++ % ports_.size()
                                  : 0);
  const std::string& name = ports_[nic].description.name;
  if (!ports_[nic].IsUp()) return absl::UnavailableError(name + " is down");
  if (domains_.empty()) return PlaceAlone(*infos_[nic], name);
  return Place{domains_[nic].get(), nullptr, name, nic};
}

absl::StatusOr<Nics::Place> Nics::PlaceOnHost(
    const backend::Meeting& meeting) const {
  if (has_addresses_ && meeting.relayed) {
    return absl::UnavailableError(absl::StrFormat(
        "a relay or NAT stands between the two sides, and the %s provider "
        "makes connections of its own; use the tcp backend",
        provider_.name));
  }
  const std::string host = meeting.local.host();
  const absl::StatusOr<Info> list =
      library_.Find(*Hints(library_, provider_, /*device_memory=*/false),
                    has_addresses_ ? host.c_str() : nullptr);
  if (!list.ok()) return list.status();
  const auto entries = EntriesOf(list->get(), provider_);
  if (entries.empty()) {
    return absl::UnavailableError(absl::StrFormat(
        "the %s provider does not serve %s", provider_.name, host));
  }
  return PlaceAlone(*entries[0], internal::InterfaceWith(meeting.local));
}

absl::StatusOr<Nics::Place> Nics::PlaceAlone(const fi_info& info,
                                             std::string device) const {
  auto domain = Domain::Open(library_, provider_, info);
  if (!domain.ok()) return domain.status();
  return Place{domain->get(), *std::move(domain), std::move(device)};
}

}  // namespace weft::libfabric
