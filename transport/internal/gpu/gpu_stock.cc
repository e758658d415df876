#include "weft/transport/internal/gpu/gpu_stock.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/transport/internal/host/gpu.h"

namespace weft::internal {
namespace {

// One for each direction, and room for a busy endpoint's window in each.
constexpr size_t kStreamsPerWorker = 2;
constexpr size_t kPinnedPerWorker = 4;

}  // namespace

absl::Status CheckGpuRuntime() {
  if (gpu_runtime != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this program has no CUDA support; add @weft//cuda to its deps, or with "
      "CMake or pip, build Weft with cuda.h's directory in WEFT_CUDA_INCLUDE");
}

size_t GpuStock::ForEachWorker(size_t count) const {
  return count * std::max<size_t>(workers_, 1);
}

absl::StatusOr<uint8_t> GpuStock::Use(Gpu& gpu) {
  if (absl::Status status = StockUp(gpu); !status.ok()) return status;
  const MutexLock lock(mutex_);
  const size_t place = std::ranges::find(gpus_, &gpu) - gpus_.begin();
  if (place == UINT8_MAX) {
    return absl::ResourceExhaustedError(
        "a transport serves at most 255 CUDA contexts");
  }
  if (place == gpus_.size()) gpus_.push_back(&gpu);
  return static_cast<uint8_t>(place + 1);
}

std::vector<Gpu*> GpuStock::gpus() const {
  const MutexLock lock(mutex_);
  return gpus_;
}

Gpu* GpuStock::Numbered(uint8_t number) const {
  const MutexLock lock(mutex_);
  return number == 0 || number > gpus_.size() ? nullptr : gpus_[number - 1];
}

absl::Status GpuStock::AddWorker() {
  {
    const MutexLock lock(mutex_);
    ++workers_;
  }
  absl::Status status;
  for (Gpu* gpu : gpus()) status.Update(StockUp(*gpu));
  return status;
}

void GpuStock::RemoveWorker() {
  const MutexLock lock(mutex_);
  --workers_;
}

absl::Status GpuStock::StockUp(Gpu& gpu) {
  size_t streams = 0;
  size_t pinned = 0;
  {
    const MutexLock lock(mutex_);
    streams = ForEachWorker(kStreamsPerWorker);
    for (const auto& stream : streams_) {
      if (stream->gpu == &gpu && streams > 0) --streams;
    }
    pinned = std::max(ForEachWorker(kPinnedPerWorker), pinned_) - pinned_;
  }
  absl::Status status;
  for (; streams > 0 && status.ok(); --streams) status = AddStream(gpu);
  for (; pinned > 0 && status.ok(); --pinned) status = AddPinned(gpu);
  return status;
}

absl::Status GpuStock::AddStream(Gpu& gpu) {
  auto copier = gpu.CreateCopier();
  if (!copier.ok()) return copier.status();
  const MutexLock lock(mutex_);
  streams_.push_back(
      std::make_unique<CopyStream>(CopyStream{&gpu, *std::move(copier)}));
  spare_streams_.push_back(streams_.back().get());
  return absl::OkStatus();
}

absl::Status GpuStock::AddPinned(Gpu& gpu) {
  auto buffer = gpu.AllocatePinned(kPinnedSize);
  if (!buffer.ok()) return buffer.status();
  const MutexLock lock(mutex_);
  ++pinned_;
  spare_pinned_.push_back(*std::move(buffer));
  return absl::OkStatus();
}

absl::StatusOr<CopyStream*> GpuStock::TakeStream(Gpu& gpu) {
  for (;;) {
    {
      const MutexLock lock(mutex_);
      const auto found =
          std::ranges::find(spare_streams_, &gpu, &CopyStream::gpu);
      if (found != spare_streams_.end()) {
        CopyStream* const stream = *found;
        spare_streams_.erase(found);
        return stream;
      }
    }
    if (absl::Status status = AddStream(gpu); !status.ok()) return status;
  }
}

void GpuStock::Return(CopyStream& stream) {
  const MutexLock lock(mutex_);
  spare_streams_.push_back(&stream);
}

absl::StatusOr<std::unique_ptr<GpuBuffer>> GpuStock::TakePinned(Gpu& gpu) {
  for (;;) {
    {
      const MutexLock lock(mutex_);
      if (!spare_pinned_.empty()) {
        std::unique_ptr<GpuBuffer> buffer = std::move(spare_pinned_.back());
        spare_pinned_.pop_back();
        return buffer;
      }
    }
    if (absl::Status status = AddPinned(gpu); !status.ok()) return status;
  }
}

void GpuStock::Return(std::unique_ptr<GpuBuffer> pinned) {
  const MutexLock lock(mutex_);
  if (pinned_ <= ForEachWorker(kPinnedPerWorker)) {
    return spare_pinned_.push_back(std::move(pinned));
  }
  --pinned_;
  gpu_runtime->ReleaseLater([pinned = std::move(pinned)] { return true; });
}

void GpuStock::Drain(const Gpu& gpu) const {
  std::vector<const GpuCopier*> copiers;
  {
    const MutexLock lock(mutex_);
    for (const auto& stream : streams_) {
      if (stream->gpu == &gpu) copiers.push_back(stream->copier.get());
    }
  }
  for (const GpuCopier* copier : copiers) copier->Drain();
}

}  // namespace weft::internal
