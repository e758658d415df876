#include "weft/libfabric/providers.h"

#include <rdma/fabric.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "weft/libfabric/wire.h"

namespace weft::libfabric {
namespace {

// OFI_MR_NOCACHE, which no public header has. Without it, the verbs provider
// keeps a closed key alive in its cache.
constexpr uint64_t kBypassCache = uint64_t{1} << 60;
constexpr uint32_t kRxmEagerSize = 16 << 10;
// EFA pins a packet of 8 KiB for each place. These hold all that credits allow.
constexpr size_t kQueueSize = 512;

// tcp checks a key only as a transfer starts, and goes on after it is closed.
// shm reports a refused write as done, or never. cxi binds each key to one
// endpoint, and may cache it past its end.
constexpr std::array<Provider, 4> kProviders = {{
    {.name = "efa",
     .rdma = true,
     .guards_memory = true,
     .refusal = 7,  // EFA_IO_COMP_STATUS_REMOTE_ERROR_BAD_ADDRESS
     // Reading one queue drives the whole domain.
     .threading = FI_THREAD_SAFE,
     // Short of packets, it refuses a transfer whose first pieces have gone.
     .max_pieces = 1,
     .eager_size = 64 << 10,
     .sends_at_once = true,
     .needs_receipts = false,
     // From 2.5 it has a descriptor, which only fi_cq_sread clears.
     .can_sleep = false},
    {.name = "cxi", .rdma = true, .eager_size = 16 << 10},
    {.name = "verbs",
     .rdma = true,
     .guards_memory = true,
     .refusal = 10,  // IBV_WC_REM_ACCESS_ERR
     .threading = FI_THREAD_COMPLETION,
     .registration_flags = kBypassCache,
     .acknowledges_early = true,
     .eager_size = kRxmEagerSize,
     .sends_at_once = true,
     .needs_receipts = false,
     .locked_memory = uint64_t{96} << 20},
    // Any higher level waits for the peer's progress.
    {.name = "tcp",
     .sent = FI_INJECT_COMPLETE,
     .eager_size = 512 << 10,
     .forgets_callers = true},
}};

// fi_freeinfo frees it.
char* CopyOf(std::string_view text) {
  return strndup(text.data(), text.size());
}

}  // namespace

std::span<const std::string_view> DefaultProviders() {
  static constexpr std::array<std::string_view, 4> kNames = {"efa", "cxi",
                                                             "verbs", "tcp"};
  return kNames;
}

Provider ProviderNamed(std::string_view name, const Library& library) {
  // As fi_info prints it: "verbs;ofi_rxm".
  name = name.substr(0, name.find(';'));
  const auto known = std::ranges::find(kProviders, name == "net" ? "tcp" : name,
                                       &Provider::name);
  if (known == kProviders.end()) return {.name = name};
  Provider provider = *known;
  // 1.17 has today's tcp under this name. Its own needs RxM, which then fills
  // 80 MiB for each endpoint.
  if (provider.name == "tcp" && library.api() < FI_VERSION(1, 18)) {
    provider.name = "net";
    provider.can_sleep = false;  // Its descriptor stays readable.
  }
  return provider;
}

Info Hints(const Library& library, const Provider& provider,
           bool device_memory) {
  Info hints = library.Copy(nullptr);
  hints->fabric_attr->prov_name = CopyOf(provider.name);
  hints->ep_attr->type = FI_EP_RDM;
  hints->caps = FI_MSG | FI_RMA | (device_memory ? FI_HMEM : 0);
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;

  fi_domain_attr& domain = *hints->domain_attr;
  // With FI_MR_LOCAL, EFA caches no registration.
  domain.mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
                   FI_MR_PROV_KEY | FI_MR_ENDPOINT |
                   (device_memory ? FI_MR_HMEM : 0);
  domain.threading = provider.threading;
  domain.data_progress = FI_PROGRESS_MANUAL;  // Else it may start threads.
  domain.resource_mgmt = FI_RM_ENABLED;
  return hints;
}

bool IsFrom(const fi_info& info, const Provider& provider) {
  const std::string_view layers = info.fabric_attr->prov_name;
  return layers == provider.name ||
         layers == std::string(provider.name) + ";ofi_rxm";
}

Info Adjust(const Library& library, const fi_info& info) {
  Info copy = library.Copy(&info);
  copy->tx_attr->size = std::min(copy->tx_attr->size, kQueueSize);
  copy->rx_attr->size = std::min(copy->rx_attr->size, kQueueSize);
  char*& layers = copy->fabric_attr->prov_name;
  if (std::string_view(layers).starts_with("efa")) {
    // This keeps it off shm, which it would use between processes of one host.
    copy->caps = (copy->caps & ~FI_LOCAL_COMM) | FI_REMOTE_COMM;
  } else if (layers == std::string_view("verbs;ofi_rxm")) {
    // As a connection ends, RxM up to 2.6 posts its last receives again, on the
    // queue pair that it has just freed, and crashes. A shared receive queue
    // outlives the connection. RxM takes one if this list has "tcp" in it, even
    // as a provider to leave out; the only other way is the environment.
    std::free(std::exchange(layers, CopyOf("verbs;ofi_rxm;^tcp")));
  }
  return copy;
}

uint32_t EagerSize(const fi_info& info, const Provider& provider) {
  size_t most = provider.eager_size;
  if (info.fabric_attr->prov_name != provider.name) {
    // Where RxM copies, this shows the size of its buffers, which users set. It
    // sends a longer message in parts, and 1.17 hangs if it is closed between.
    const size_t buffer = info.tx_attr->inject_size;
    most = buffer >= Ticket::kMinMessage
               ? std::min<size_t>(buffer, kRxmEagerSize)
               : kRxmEagerSize;
  }
  return static_cast<uint32_t>(std::min(most, info.ep_attr->max_msg_size));
}

}  // namespace weft::libfabric
