#include "weft/libfabric/domain.h"

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/random.h"

namespace weft::libfabric {
namespace {

// FI_MR_DMABUF and its structure, which came with 1.20.
constexpr uint64_t kFromDmabuf = uint64_t{1} << 40;
struct Dmabuf {
  int fd;
  uint64_t offset;
  size_t size;
  void* base;
};

// A provider that is given a key in use refuses it.
constexpr int kKeysToTry = 8;

}  // namespace

absl::StatusOr<std::unique_ptr<Domain>> Domain::Open(const Library& library,
                                                     const Provider& provider,
                                                     const fi_info& info) {
  auto self = std::make_unique<Domain>(library, provider, info);
  fi_info& own = self->info();
  absl::StatusOr<Owned<fid_fabric>> fabric = library.OpenFabric(info);
  if (!fabric.ok()) return fabric.status();
  self->fabric_ = *std::move(fabric);
  fid_domain* domain = nullptr;
  const int error = fi_domain(self->fabric(), &own, &domain, nullptr);
  if (error != 0) {
    return library.Cannot(absl::StrCat("open ", own.domain_attr->name), error);
  }
  self->domain_.reset(domain);
  return self;
}

int Domain::TryRegister(std::span<std::byte> memory, fi_mr_attr attributes,
                        uint64_t flags, fid_ep* endpoint,
                        Registration& made) const {
  const iovec whole = {memory.data(), memory.size()};
  if (attributes.mr_iov == nullptr) attributes.mr_iov = &whole;
  attributes.iov_count = 1;
  const size_t key_size =
      std::clamp<size_t>(info_->domain_attr->mr_key_size, 1, sizeof(uint64_t));
  fid_mr* handle = nullptr;
  int error = -FI_ENOKEY;
  for (int i = 0; i < kKeysToTry && error == -FI_ENOKEY; ++i) {
    attributes.requested_key = internal::RandomId() >> (64 - 8 * key_size);
    const Extensible<fi_mr_attr> padded = {attributes};
    error = fi_mr_regattr(get(), &padded.known,
                          flags | provider_.registration_flags, &handle);
  }
  if (error != 0) return error;
  made.handle.reset(handle);
  if (needs(FI_MR_ENDPOINT)) {
    error = fi_mr_bind(handle, &endpoint->fid, 0);
    if (error == 0) error = fi_mr_enable(handle);
  }
  made.descriptor = fi_mr_desc(handle);
  made.start = {
      needs(FI_MR_VIRT_ADDR) ? reinterpret_cast<uintptr_t>(memory.data()) : 0,
      fi_mr_key(handle)};
  return error;
}

absl::StatusOr<Registration> Domain::Register(std::span<std::byte> memory,
                                              uint64_t access,
                                              fid_ep* endpoint) const {
  fi_mr_attr attributes = {};
  attributes.access = access;
  Registration made;
  const int error = TryRegister(memory, attributes, 0, endpoint, made);
  if (error != 0) return backend::RegistrationError(memory.size(), -error);
  return made;
}

absl::StatusOr<Registration> Domain::RegisterDevice(
    const backend::DeviceMemory& memory, uint64_t access,
    std::string_view& method) const {
  // Without this, it would take the pointer for the host's.
  if ((info_->caps & FI_HMEM) == 0) {
    return absl::UnimplementedError(absl::StrFormat(
        "the %s provider of this libfabric takes no device memory; install one "
        "that was built --with-cuda",
        provider_.name));
  }
  // It would copy a small write from there with the CPU.
  if (memory.gpu < 0) {
    return absl::UnimplementedError(
        "libfabric takes a dma-buf only with the GPU that has it");
  }
  fi_mr_attr attributes = {};
  attributes.access = access;
  attributes.iface = FI_HMEM_CUDA;
  attributes.device.cuda = memory.gpu;
  Registration made;
  int error = -FI_ENOSYS;
  if (memory.dmabuf >= 0 && library_.api() >= FI_VERSION(1, 20)) {
    const Dmabuf dmabuf = {memory.dmabuf, memory.dmabuf_offset,
                           memory.memory.size(),
                           memory.memory.data() - memory.dmabuf_offset};
    fi_mr_attr exported = attributes;
    exported.mr_iov = reinterpret_cast<const iovec*>(&dmabuf);
    error = TryRegister(memory.memory, exported, kFromDmabuf, nullptr, made);
    method = "dma-buf";
  }
  if (error != 0 && memory.cuda) {
    error = TryRegister(memory.memory, attributes, 0, nullptr, made);
    method = "peermem";
  }
  // Where its NIC cannot reach the GPU, EFA makes up a key from 2^32 on.
  if (error == 0 && provider_.name == "efa" && made.start.key >> 32 == 1) {
    error = -FI_EOPNOTSUPP;
  }
  if (error == 0) return made;
  return library_.Cannot(
      "register the GPU's memory, which takes dma-buf and libfabric 1.20, or "
      "the nvidia-peermem module",
      error);
}

}  // namespace weft::libfabric
