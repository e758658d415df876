// The wrapper's exports, and its fabrics, domains and registrations.

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "weft/testing/efa/wrapper.h"
#include "weft/testing/gpu/stand_in.h"

namespace weft::testing::efa {
namespace {

template <class Function>
Function* Real(const char* name) {
  static void* const library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
  Require(library != nullptr, "the real libfabric must be installed");
  return reinterpret_cast<Function*>(dlsym(library, name));
}
#define WEFT_REAL(function) Real<decltype(function)>(#function)

constexpr uint64_t kBypassCache = uint64_t{1} << 60;
constexpr uint64_t kFromDmabuf = uint64_t{1} << 40;
constexpr int kModes = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

using Info = std::unique_ptr<fi_info, void (*)(fi_info*)>;

void Rename(char*& name, const std::string& to) {
  std::free(std::exchange(name, strdup(to.c_str())));
}

// Of every device, or of one.
Info RealList(const char* device = nullptr) {
  const Info hints(WEFT_REAL(fi_dupinfo)(nullptr), WEFT_REAL(fi_freeinfo));
  Rename(hints->fabric_attr->prov_name, "verbs;ofi_rxm");
  if (device != nullptr) Rename(hints->domain_attr->name, device);
  hints->caps = FI_MSG | FI_RMA;
  hints->addr_format = FI_SOCKADDR_IN;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->mr_mode = kModes | FI_MR_LOCAL;
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  fi_info* list = nullptr;
  WEFT_REAL(fi_getinfo)
  (FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &list);
  return {list, WEFT_REAL(fi_freeinfo)};
}

void Disguise(fi_info& info, const fi_info& hints, bool cxi) {
  // Owning up to RxM keeps messages within its buffers.
  Rename(info.fabric_attr->prov_name, cxi ? "cxi;ofi_rxm" : "efa;ofi_rxm");
  Rename(info.domain_attr->name, info.domain_attr->name + std::string("-rdm"));
  info.addr_format = FI_ADDR_EFA;
  info.caps |= FI_LOCAL_COMM | FI_REMOTE_COMM | (hints.caps & FI_HMEM);
  info.mode = FI_CONTEXT2;
  info.domain_attr->mr_mode |= cxi ? FI_MR_ENDPOINT : 0;
  info.tx_attr->msg_order = info.rx_attr->msg_order = FI_ORDER_SAS;
  info.tx_attr->rma_iov_limit = 1;
  info.ep_attr->max_order_raw_size = info.ep_attr->max_order_waw_size = 0;
}

// A fabric opens the real one only with its domain, which names the device.
struct Fabric {
  fid_fabric face;
  fid_fabric* real;
};

struct Domain {
  fid_domain face;
  fid_domain* real;
  fi_info* info;  // The real one.
  bool takes_devices;
  bool binds;
};

// ---- Registrations ----

fi_ops memory_fid = {
    .size = sizeof(fi_ops),
    .close =
        [](fid* face) {
          const std::unique_ptr<Memory> memory(&Behind<Memory>(face));
          return fi_close(&memory->real->fid);
        },
    .bind =
        [](fid* face, fid* /*endpoint*/, uint64_t /*flags*/) {
          Behind<Memory>(face).bound = true;
          return 0;
        },
    .control =
        [](fid* face, int command, void* /*argument*/) {
          Memory& memory = Behind<Memory>(face);
          Require(command == FI_ENABLE && memory.bound, "bind, then enable");
          memory.enabled = true;
          return 0;
        },
};

int Register(fid* face, const fi_mr_attr* asked, uint64_t flags,
             fid_mr** made) {
  const Domain& domain = Behind<Domain>(face);
  Require((flags & ~kFromDmabuf) == 0, "EFA takes no private flag");
  iovec range = *asked->mr_iov;
  std::byte* alias = nullptr;
  if ((flags & kFromDmabuf) != 0) {
    struct {
      int fd;
      uint64_t offset;
      size_t size;
      std::byte* base;
    } dmabuf;
    std::memcpy(&dmabuf, asked->mr_iov, sizeof(dmabuf));
    range = {dmabuf.base + dmabuf.offset, dmabuf.size};
    size_t size = 0;
    alias = DmabufAlias(dmabuf.fd, &size);
    Require(alias != nullptr && dmabuf.offset + dmabuf.size <= size,
            "the range must be in the dma-buf");
    alias += dmabuf.offset;
  } else if (asked->iface == FI_HMEM_CUDA) {
    alias = DeviceAlias(range.iov_base, range.iov_len);
    if (alias == nullptr) return -FI_EFAULT;
  }
  Require((alias != nullptr) == (asked->iface == FI_HMEM_CUDA) &&
              (alias == nullptr || domain.takes_devices),
          "device memory needs its iface, and FI_HMEM");
  auto* const start = static_cast<std::byte*>(range.iov_base);
  if (alias == nullptr) alias = start;

  fid_mr* real = nullptr;
  const int error = fi_mr_reg(domain.real, alias, range.iov_len, asked->access,
                              0, 0, kBypassCache, &real, nullptr);
  if (error != 0) return error;
  const int64_t pages = (alias - start) / kPage;
  Require(pages == static_cast<int32_t>(pages), "the alias is too far away");
  auto* const memory =
      new Memory{{},    real,  start,        range.iov_len, asked->access,
                 alias, false, !domain.binds};
  memory->face.fid.ops = &memory_fid;
  memory->face.mem_desc = memory;
  memory->face.key = static_cast<uint64_t>(pages) << 32 | fi_mr_key(real);
  *made = &memory->face;
  return 0;
}

// ---- Domains and fabrics ----

fi_ops domain_fid = {
    .size = sizeof(fi_ops),
    .close =
        [](fid* face) {
          const std::unique_ptr<Domain> domain(&Behind<Domain>(face));
          WEFT_REAL(fi_freeinfo)(domain->info);
          Require(fi_close(&domain->real->fid) == 0,
                  "a domain is closed after all that it has made");
          return 0;
        },
};

fi_ops_domain domain_calls = {
    .size = sizeof(fi_ops_domain),
    .av_open =
        [](fid_domain* face, fi_av_attr* attributes, fid_av** made,
           void* context) {
          return fi_av_open(Behind<Domain>(face).real, attributes, made,
                            context);
        },
    .cq_open =
        [](fid_domain* face, fi_cq_attr* attributes, fid_cq** made, void*) {
          return OpenCompletions(Behind<Domain>(face).real, attributes, made);
        },
    .endpoint =
        [](fid_domain* face, fi_info*, fid_ep** made, void*) {
          const Domain& domain = Behind<Domain>(face);
          return OpenEndpoint(domain.real, domain.info, domain.binds, made);
        },
};

fi_ops_mr memory_calls = {.size = sizeof(fi_ops_mr), .regattr = Register};

int OpenDomain(fid_fabric* face, fi_info* info, fid_domain** made, void*) {
  Fabric& fabric = Behind<Fabric>(face);
  const bool cxi = (info->domain_attr->mr_mode & FI_MR_ENDPOINT) != 0;
  Require(
      cxi || (info->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM)) == FI_REMOTE_COMM,
      "unless it is only for remote peers, EFA uses shm");
  std::string device = info->domain_attr->name;
  device.resize(device.rfind('-'));
  Info own = RealList(device.c_str());
  if (own == nullptr) return -FI_ENODEV;
  int error = WEFT_REAL(fi_fabric)(own->fabric_attr, &fabric.real, nullptr);
  fid_domain* real = nullptr;
  if (error == 0) error = fi_domain(fabric.real, own.get(), &real, nullptr);
  if (error != 0) return error;
  auto* const domain =
      new Domain{{}, real, own.release(), (info->caps & FI_HMEM) != 0, cxi};
  domain->face.fid.ops = &domain_fid;
  domain->face.ops = &domain_calls;
  domain->face.mr = &memory_calls;
  *made = &domain->face;
  return 0;
}

fi_ops fabric_fid = {
    .size = sizeof(fi_ops),
    .close =
        [](fid* face) {
          const std::unique_ptr<Fabric> fabric(&Behind<Fabric>(face));
          return fabric->real == nullptr ? 0 : fi_close(&fabric->real->fid);
        },
};

fi_ops_fabric fabric_calls = {
    .size = sizeof(fi_ops_fabric),
    .domain = OpenDomain,
    .eq_open =
        [](fid_fabric* face, fi_eq_attr* attributes, fid_eq** made,
           void* context) {
          return fi_eq_open(Behind<Fabric>(face).real, attributes, made,
                            context);
        },
};

int GetInfo(const fi_info& hints, fi_info** list) {
  const std::string_view name = hints.fabric_attr->prov_name;
  if (name != "efa" && name != "cxi") return -FI_ENODATA;
  const int modes = kModes | (name == "cxi" ? FI_MR_ENDPOINT : 0) |
                    ((hints.caps & FI_HMEM) != 0 ? FI_MR_HMEM : 0);
  if (hints.ep_attr->type != FI_EP_RDM || (hints.mode & FI_CONTEXT2) == 0 ||
      (hints.domain_attr->mr_mode & modes) != modes ||
      (hints.tx_attr->msg_order & ~FI_ORDER_SAS) != 0 ||
      hints.domain_attr->data_progress == FI_PROGRESS_AUTO) {
    return -FI_ENODATA;
  }
  Require((hints.domain_attr->mr_mode & FI_MR_LOCAL) != 0,
          "without FI_MR_LOCAL, EFA caches a key past its end");
  *list = RealList().release();
  for (fi_info* info = *list; info != nullptr; info = info->next) {
    Disguise(*info, hints, name == "cxi");
  }
  return *list == nullptr ? -FI_ENODATA : 0;
}

}  // namespace

void Require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "A rule of the EFA wrapper is broken: %s\n", rule);
  std::abort();
}

// libfabric's headers have given these C's linkage.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

uint32_t fi_version() {
  WEFT_REAL(fi_version);
  return FI_VERSION(1, 22);
}

const char* fi_strerror(int errnum) { return WEFT_REAL(fi_strerror)(errnum); }
fi_info* fi_dupinfo(const fi_info* info) { return WEFT_REAL(fi_dupinfo)(info); }
void fi_freeinfo(fi_info* info) { WEFT_REAL(fi_freeinfo)(info); }

int fi_getinfo(uint32_t version, const char* /*node*/, const char* /*service*/,
               uint64_t /*flags*/, const fi_info* hints, fi_info** info) {
  Require(version >= FI_VERSION(1, 18), "older callers get no device RDMA");
  return GetInfo(*hints, info);
}

int fi_fabric(fi_fabric_attr* /*attr*/, fid_fabric** fabric,
              void* /*context*/) {
  auto* const made = new Fabric{};
  made->face.fid.ops = &fabric_fid;
  made->face.ops = &fabric_calls;
  *fabric = &made->face;
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace weft::testing::efa
