#include "weft/transport/internal/gpu/device_region.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/gpu/shared_buffer.h"
#include "weft/transport/internal/host/pages.h"
#include "weft/transport/internal/loop/meters.h"
#include "weft/transport/internal/rma/registration.h"
#include "weft/transport/slice.h"

namespace weft::internal {
namespace {

class CudaBacking final : public RegionState::Backing {
 public:
  CudaBacking(std::shared_ptr<GpuStock> stock, const Gpu& gpu,
              ExportedBuffer own = {})
      : stock_(std::move(stock)), gpu_(gpu), own_(std::move(own)) {}
  // No worker starts another copy for a peer by now.
  ~CudaBacking() override {
    stock_->Drain(gpu_);
    own_.FreeNow();
  }

 private:
  const std::shared_ptr<GpuStock> stock_;
  const Gpu& gpu_;
  ExportedBuffer own_;
};

// Addresses that stand for a dma-buf, so that its slices are like any other.
class Reservation final : public RegionState::Backing {
 public:
  Reservation(void* start, size_t size) : start_(start), size_(size) {}
  ~Reservation() override { munmap(start_, size_); }

 private:
  void* const start_;
  const size_t size_;
};

void MakeNative(RegionState& region, std::unique_ptr<backend::Region> native) {
  region.reason = absl::StrFormat("RDMA devices reach it directly, by %s",
                                  std::string(native->method()));
  region.native = std::move(native);
}

}  // namespace

absl::Status DeviceRegions::Adopt(RegionState& region, Gpu& gpu,
                                  backend::Devices devices) {
  region.backing = std::make_unique<CudaBacking>(stock_, gpu);
  return Place(region, gpu, devices);
}

absl::Status DeviceRegions::Allocate(RegionState& region, int device,
                                     size_t size) {
  if (absl::Status status = CheckGpuRuntime(); !status.ok()) return status;
  const absl::StatusOr<Gpu*> gpu = gpu_runtime->Open(device);
  if (!gpu.ok()) return gpu.status();
  if (size == 0) return Adopt(region, **gpu, backend::kAllDevices);
  auto buffer = ExportedBuffer::Allocate(
      **gpu, size, /*zeroed=*/true,
      region.access == Access::kLocal ? nullptr : context_.sharing,
      region.secret);
  if (!buffer.ok()) return buffer.status();
  region.memory = buffer->bytes().first(size);
  region.exported = buffer->name();
  region.backing =
      std::make_unique<CudaBacking>(stock_, **gpu, *std::move(buffer));
  return Place(region, **gpu, backend::kAllDevices);
}

absl::Status DeviceRegions::Place(RegionState& region, Gpu& gpu,
                                  backend::Devices devices) {
  const absl::StatusOr<uint8_t> number = stock_->Use(gpu);
  if (!number.ok()) return number.status();
  region.kind = MemoryKind::kCuda;
  region.gpu = &gpu;
  region.gpu_number = *number;
  if (region.memory.empty()) return absl::OkStatus();

  if (context_.fabric == nullptr ||
      (context_.tcp != nullptr && !context_.fabric->has_rdma())) {
    region.reason = "staged through the host: the transport has no RDMA device";
    return absl::OkStatus();
  }
  if (const absl::Status why = OfferGpu(region, devices); !why.ok()) {
    region.reason =
        absl::StrFormat("staged through the host: %s", why.message());
    context_.meters.CountFallback(Fallback::kGpuDirect);
    if (!context_.warned_of_staging.exchange(true)) {
      context_.Log(absl::LogSeverity::kWarning,
                   "GPU memory is " + region.reason);
    }
  }
  return absl::OkStatus();
}

absl::Status DeviceRegions::OfferGpu(RegionState& region,
                                     backend::Devices devices) {
  Gpu& gpu = *region.gpu;
  const GpuInfo& info = gpu.info();
  if (!info.dmabuf && !info.peermem) {
    return absl::UnimplementedError(info.name + " has no GPUDirect RDMA");
  }
  if (info.needs_flush && !info.can_flush) {
    return absl::UnimplementedError(absl::StrFormat(
        "the driver cannot flush a NIC's writes to %s; install a newer one",
        info.name));
  }
  if (absl::Status status = gpu.PrepareForRdma(region.memory); !status.ok()) {
    return status;
  }
  const auto register_on = [&](backend::Devices chosen) {
    return RegisterCuda(gpu, region.memory, region.writable, region.access,
                        chosen);
  };
  // The word comes second: freeing one in vain would wait for the program's
  // kernels, at each registration on a host where no NIC reaches the GPU.
  Registered native = register_on(devices);
  const backend::Region* word = nullptr;
  if (native.ok() && context_.fabric->ports().size() > 1) {
    const auto found =
        context_.words.FindOrMake(gpu, [&] { return MakeWord(gpu); });
    if (!found.ok()) return found.status();
    word = *found;
    if (((*native)->devices() & ~word->devices()) != 0) {
      native->reset();
      native = register_on(devices & word->devices());
    }
  }
  if (!native.ok()) return native.status();
  if (info.needs_flush && !context_.flushes.Add(gpu)) {
    return absl::ResourceExhaustedError("too many CUDA contexts need a flush");
  }
  MakeNative(region, *std::move(native));
  if (word != nullptr) region.read_back = word->PackKey();
  return absl::OkStatus();
}

absl::StatusOr<GpuWords::Word> DeviceRegions::MakeWord(Gpu& gpu) {
  auto memory = gpu.Allocate(sizeof(uint64_t), /*zeroed=*/true);
  if (!memory.ok()) return memory.status();
  // UCX has no native path to memory that is only to be read.
  Registered region = RegisterCuda(gpu, (*memory)->bytes(), /*writable=*/true,
                                   Access::kReadWrite, backend::kAllDevices);
  if (!region.ok()) return region.status();
  return GpuWords::Word{*std::move(memory), *std::move(region)};
}

DeviceRegions::Registered DeviceRegions::RegisterCuda(
    Gpu& gpu, std::span<std::byte> memory, bool writable, Access access,
    backend::Devices devices) {
  const GpuInfo& info = gpu.info();
  const absl::StatusOr<Gpu::Dmabuf> dmabuf = gpu.ExportDmabuf(memory);
  if (!dmabuf.ok() && !info.peermem) return dmabuf.status();
  return Register({.memory = memory,
                   .cuda = info.peermem,
                   .dmabuf = dmabuf.ok() ? dmabuf->descriptor.get() : -1,
                   .dmabuf_offset = dmabuf.ok() ? dmabuf->offset : 0,
                   .pci_address = info.pci_address,
                   .gpu = info.number},
                  writable, access, devices);
}

DeviceRegions::Registered DeviceRegions::Register(
    const backend::DeviceMemory& memory, bool writable, Access access,
    backend::Devices devices) {
  Registered native =
      RegisterNatively(context_, retired_, memory, writable, access, devices);
  if (native.ok() && *native == nullptr) {
    return absl::ResourceExhaustedError("the RDMA device has no key for it");
  }
  return native;
}

absl::Status DeviceRegions::AdoptDmabuf(RegionState& region, int fd,
                                        size_t offset, size_t size) {
  if (fcntl(fd, F_GETFD) < 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d is not an open descriptor", fd));
  }
  if (size == 0 || size > INT64_MAX || offset > INT64_MAX - size) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%d bytes at offset %d are no part of a dma-buf", size, offset));
  }
  // Weft has no memory of its own on that device. This holds with one port too,
  // so that a program does not first fail on a larger host.
  if (region.access == Access::kWrite) {
    return absl::InvalidArgumentError(
        "only a read shows that a put has reached a dma-buf; give it "
        "Access::kReadWrite");
  }
  if (context_.fabric == nullptr) {
    return absl::FailedPreconditionError(
        "only an RDMA device can reach a dma-buf, and the transport has none");
  }
  const size_t skip = offset % PageSize();
  void* const start = mmap(nullptr, skip + size, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return SystemError("cannot reserve addresses");
  region.backing = std::make_unique<Reservation>(start, skip + size);
  region.kind = MemoryKind::kDmabuf;
  region.memory = {static_cast<std::byte*>(start) + skip, size};
  Registered native =
      Register({.memory = region.memory, .dmabuf = fd, .dmabuf_offset = offset},
               region.writable, region.access, backend::kAllDevices);
  if (absl::IsUnimplemented(native.status())) {
    return absl::FailedPreconditionError(native.status().message());
  }
  if (!native.ok()) return native.status();
  MakeNative(region, *std::move(native));
  if (context_.fabric->ports().size() > 1) {
    region.read_back = region.native->PackKey();
  }
  return absl::OkStatus();
}

void ReachNearbyGpu(const Context& context,
                    const std::shared_ptr<GpuStock>& stock,
                    const PackedKey& packed, KeyState& key) {
  if (gpu_runtime == nullptr) return;
  // A context of its own would cost a program seconds, and 500 MiB of a GPU.
  if (stock->gpus().empty()) {
    for (Gpu* gpu : gpu_runtime->InUse()) stock->Use(*gpu).IgnoreError();
  }
  const std::vector<Gpu*> gpus = stock->gpus();
  if (gpus.empty()) return;
  if (!packed.exported.empty()) {
    auto mapping =
        ImportedBuffer::Open(stock, *context.sharing, gpus, packed.exported,
                             packed.secret, packed.length);
    if (mapping.ok()) {
      key.path = Path::kMapped;
      key.liveness = (*mapping)->liveness();
      key.device_mapping = *std::move(mapping);
      return;
    }
    context.Log(absl::LogSeverity::kInfo,
                absl::StrFormat("a peer's GPU memory is not mapped: %s",
                                mapping.status().message()));
  }
  key.ring_to = packed.gpu;
}

}  // namespace weft::internal
