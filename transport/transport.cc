#include "weft/transport/transport.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/base/random.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/connection/worker_state.h"
#include "weft/transport/internal/gpu/device_region.h"
#include "weft/transport/internal/gpu/gpu_stock.h"
#include "weft/transport/internal/host/gpu.h"
#include "weft/transport/internal/host/mappings.h"
#include "weft/transport/internal/host/pages.h"
#include "weft/transport/internal/host/shared_copy.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/internal/loop/factory.h"
#include "weft/transport/internal/loop/meters.h"
#include "weft/transport/internal/loop/options_check.h"
#include "weft/transport/internal/rma/device_choice.h"
#include "weft/transport/internal/rma/region_table.h"
#include "weft/transport/internal/rma/registration.h"

namespace weft {
namespace internal {
namespace {

// Beyond any address space, and far from overflow.
constexpr size_t kMaxRegionSize = size_t{1} << 56;

absl::Status Inherited(const char* name) {
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s: the transport was inherited across a fork; create another", name));
}

bool IsValid(const RegionState& region) {
  return region.memory.data() != nullptr &&
         region.memory.size() <= kMaxRegionSize &&
         region.access >= Access::kLocal && region.access <= Access::kReadWrite;
}

absl::Status Invalid(const char* name) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s: the address, size or access is not a valid one", name));
}

class CoreTransport final : public Transport {
 public:
  CoreTransport(std::shared_ptr<Context> context, std::string reason)
      : context_(std::move(context)), reason_(std::move(reason)) {}

  absl::StatusOr<Worker> CreateWorker(const WorkerOptions& options) override {
    if (context_->stamp.inherited()) return Inherited("CreateWorker");
    auto worker = WorkerState::Create(context_, regions_, stock_, options);
    if (!worker.ok()) return Annotate("CreateWorker", worker.status());
    return OwnerAccess::Make<Worker>(worker->release());
  }

  absl::StatusOr<MemoryHandle> Register(MutableBytes memory,
                                        Access access) override {
    return Adopt("Register", memory, /*writable=*/true, access);
  }

  absl::StatusOr<MemoryHandle> RegisterReadOnly(Bytes memory,
                                                Access access) override {
    if (access != Access::kLocal && access != Access::kRead) {
      return absl::InvalidArgumentError(
          "RegisterReadOnly: the access must be kLocal or kRead");
    }
    return Adopt("RegisterReadOnly", memory, /*writable=*/false, access);
  }

  absl::StatusOr<MemoryHandle> RegisterOn(const DeviceFilter& devices,
                                          MutableBytes memory,
                                          Access access) override {
    return Adopt("RegisterOn", memory, /*writable=*/true, access, devices);
  }

  absl::StatusOr<MemoryHandle> Allocate(size_t size, Access access) override;

  absl::StatusOr<MemoryHandle> AllocateCuda(int device, size_t size,
                                            Access access) override {
    return OnDevice("AllocateCuda", NewRegion({}, /*writable=*/true, access),
                    [&](DeviceRegions& maker, RegionState& region) {
                      return maker.Allocate(region, device, size);
                    });
  }

  absl::StatusOr<MemoryHandle> RegisterDmabuf(int fd, size_t offset,
                                              size_t size,
                                              Access access) override {
    return OnDevice("RegisterDmabuf", NewRegion({}, /*writable=*/true, access),
                    [&](DeviceRegions& maker, RegionState& region) {
                      return maker.AdoptDmabuf(region, fd, offset, size);
                    });
  }

  std::string_view backend() const override { return context_->backend; }
  std::string_view reason() const override { return reason_; }

  Stats stats() const override {
    return context_->stamp.inherited() ? Stats() : context_->meters.Read();
  }

 private:
  static std::shared_ptr<RegionState> NewRegion(Bytes memory, bool writable,
                                                Access access);
  absl::StatusOr<MemoryHandle> Adopt(const char* name, Bytes memory,
                                     bool writable, Access access,
                                     const DeviceFilter& filter = {});
  absl::StatusOr<MemoryHandle> OnDevice(
      const char* name, std::shared_ptr<RegionState> region,
      absl::FunctionRef<absl::Status(DeviceRegions&, RegionState&)> fill);
  absl::StatusOr<MemoryHandle> Publish(
      const char* name, std::shared_ptr<RegionState> region,
      backend::Devices devices = backend::kAllDevices);

  const std::shared_ptr<Context> context_;
  const std::shared_ptr<RegionTable> regions_ = std::make_shared<RegionTable>();
  const std::shared_ptr<GpuStock> stock_ = std::make_shared<GpuStock>();
  const std::string reason_;
};

std::shared_ptr<RegionState> CoreTransport::NewRegion(Bytes memory,
                                                      bool writable,
                                                      Access access) {
  auto region = std::make_shared<RegionState>();
  // `writable` guards every write.
  region->memory = {
      memory.empty() ? &no_bytes : const_cast<std::byte*>(memory.data()),
      memory.size()};
  region->writable = writable;
  region->access = access;
  region->secret = RandomId();
  return region;
}

absl::StatusOr<MemoryHandle> CoreTransport::Allocate(size_t size,
                                                     Access access) {
  if (context_->stamp.inherited()) return Inherited("Allocate");
  if (size > kMaxRegionSize) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("Allocate: cannot allocate %d bytes", size));
  }
  if (size == 0) return Register({}, access);

  if (access != Access::kLocal) {
    const size_t preamble = PageSize();
    backend::SharedMemory shared;
    if (context_->sharing != nullptr) {
      shared = context_->tcp->AllocateShared(preamble + size, access);
    } else if (context_->fabric != nullptr) {
      shared = context_->fabric->AllocateShared(preamble + size, access);
    }
    if (shared.region != nullptr) {
      auto region = NewRegion({shared.data + preamble, size}, true, access);
      (context_->sharing != nullptr ? region->shared : region->native) =
          std::move(shared.region);
      region->preamble = static_cast<uint32_t>(preamble);
      WordAt(shared.data).store(region->secret);
      return Publish("Allocate", std::move(region));
    }
  }
  absl::StatusOr<PrivatePages> pages = PrivatePages::Map(size);
  if (!pages.ok()) return Annotate("Allocate", pages.status());
  auto region = NewRegion(pages->bytes(), /*writable=*/true, access);
  region->pages = *std::move(pages);
  return Publish("Allocate", std::move(region));
}

absl::StatusOr<MemoryHandle> CoreTransport::Adopt(const char* name,
                                                  Bytes memory, bool writable,
                                                  Access access,
                                                  const DeviceFilter& filter) {
  if (context_->stamp.inherited()) return Inherited(name);
  absl::StatusOr<backend::Devices> devices = backend::kAllDevices;
  if (context_->fabric != nullptr) {
    devices = MatchDevices(context_->fabric->ports(), filter);
    if (!devices.ok()) return Annotate(name, devices.status());
  }
  auto region = NewRegion(memory, writable, access);
  if (gpu_runtime != nullptr && !memory.empty()) {
    const absl::StatusOr<Gpu*> gpu = gpu_runtime->Locate(region->memory);
    if (!gpu.ok()) return Annotate(name, gpu.status());
    if (*gpu != nullptr) {
      return OnDevice(name, std::move(region),
                      [&](DeviceRegions& maker, RegionState& found) {
                        return maker.Adopt(found, **gpu, *devices);
                      });
    }
  }
  // Or a peer's first access would crash this process.
  if (absl::Status status = CheckAccessible(region->memory, writable);
      !status.ok()) {
    if (gpu_runtime != nullptr) return Annotate(name, status);
    return absl::Status(
        status.code(),
        absl::StrFormat(
            "%s: %s (for GPU memory, link @weft//cuda, or build with cuda.h)",
            name, status.message()));
  }
  return Publish(name, std::move(region), *devices);
}

absl::StatusOr<MemoryHandle> CoreTransport::OnDevice(
    const char* name, std::shared_ptr<RegionState> region,
    absl::FunctionRef<absl::Status(DeviceRegions&, RegionState&)> fill) {
  if (context_->stamp.inherited()) return Inherited(name);
  if (!IsValid(*region)) return Invalid(name);
  DeviceRegions maker(*context_, regions_->retired(), stock_);
  if (absl::Status status = fill(maker, *region); !status.ok()) {
    return Annotate(name, status);
  }
  return Publish(name, std::move(region));
}

absl::StatusOr<MemoryHandle> CoreTransport::Publish(
    const char* name, std::shared_ptr<RegionState> region,
    backend::Devices devices) {
  if (!IsValid(*region)) return Invalid(name);
  const bool host = region->kind == MemoryKind::kHost;
  if (host && context_->fabric != nullptr && region->native == nullptr &&
      !region->memory.empty()) {
    auto native =
        RegisterNatively(*context_, regions_->retired(), region->memory,
                         region->writable, region->access, devices);
    if (!native.ok()) return Annotate(name, native.status());
    region->native = *std::move(native);
    if (region->native == nullptr && context_->fabric->has_rdma()) {
      context_->meters.CountFallback(Fallback::kRegistration);
    }
  }
  region->nic_atomics =
      region->native != nullptr && region->native->nic_atomics();
  region->context = context_;
  if (host) region->plain_in = context_.get();
  region->table = regions_;
  context_->meters.pinned_bytes += PinnedBytes(*region);
  regions_->Add(region);
  return OwnerAccess::Make<MemoryHandle>(region.get());
}

}  // namespace
}  // namespace internal

absl::StatusOr<std::unique_ptr<Transport>> CreateTransport(
    const TransportOptions& options) {
  absl::StatusOr<TransportOptions> checked = internal::CheckOptions(options);
  if (!checked.ok()) {
    return internal::Annotate("CreateTransport", checked.status());
  }
  absl::StatusOr<internal::Choice> choice =
      internal::ChooseBackend(*std::move(checked));
  if (!choice.ok()) {
    return internal::Annotate("CreateTransport", choice.status());
  }
  choice->context->Log(
      absl::LogSeverity::kInfo,
      "using " + choice->context->backend + ": " + choice->reason);
  return std::make_unique<internal::CoreTransport>(std::move(choice->context),
                                                   std::move(choice->reason));
}

}  // namespace weft
