#include "weft/verbs/buffers.h"

#include <infiniband/verbs.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <utility>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {

absl::StatusOr<Slab> Slab::Create(ibv_pd* pd, size_t size,
                                  unsigned remote_access) {
  void* const data = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return Cannot("map buffers");
  Pages pages(static_cast<std::byte*>(data), Unmap{size});
  madvise(data, size, MADV_DONTFORK);
  MrHandle mr(ibv_reg_mr_iova2(pd, data, size,
                               reinterpret_cast<uintptr_t>(data),
                               IBV_ACCESS_LOCAL_WRITE | remote_access));
  if (mr == nullptr) return backend::RegistrationError(size, errno);
  return Slab(std::move(pages), std::move(mr));
}

Slab::Slab(Pages pages, MrHandle mr)
    : pages_(std::move(pages)), mr_(std::move(mr)) {}

void Slab::Unmap::operator()(std::byte* data) const { munmap(data, size); }

bool BufferPool::Grow() {
  if (back_off_ > 0) {
    --back_off_;
    return false;
  }
  const size_t count =
      std::min(std::clamp<size_t>(budget_.each, 1, 16), capacity() - lent_);
  absl::StatusOr<Slab> slab = Slab::Create(pd_, count * kLargeBuffer);
  if (!slab.ok()) {
    back_off_ = 4096;
    return false;
  }
  if (lent_ + count > claimed_) {
    budget_.spare -= lent_ + count - claimed_;
    claimed_ = lent_ + count;
  }
  free_.reserve(lent_ + count);
  for (size_t i = 0; i < count; ++i) free_.push_back(slab->At(i, kLargeBuffer));
  slabs_.push_back(*std::move(slab));
  return true;
}

void BufferPool::Trim() {
  if (std::exchange(used_, lent_ > 0) || lent_ > 0) return;
  free_.clear();
  slabs_.clear();
  budget_.spare += std::exchange(claimed_, budget_.each) - budget_.each;
}

}  // namespace weft::verbs
