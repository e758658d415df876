#include "weft/ucx/request.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>

namespace weft::ucx {
namespace {

constexpr size_t kRequestsPerSlab = 64;

// Its pages cost nothing until they are written.
Buffer NewBuffer(size_t size) {
  return std::make_unique_for_overwrite<std::byte[]>(size);
}

}  // namespace

RequestPool::RequestPool(size_t ucx_request_size)
    : offset_((ucx_request_size + alignof(Request) - 1) / alignof(Request) *
              alignof(Request)) {
  while (staging_.size() < kMaxSends) GiveStaging(NewBuffer(kStagingSize));
}

Request* RequestPool::Take() {
  if (requests_.empty()) [[unlikely]] {
    const size_t stride = offset_ + sizeof(Request);
    slabs_.push_back(NewBuffer(kRequestsPerSlab * stride));
    // So that giving them all back allocates nothing.
    requests_.reserve(slabs_.capacity() * kRequestsPerSlab);
    for (size_t i = 0; i < kRequestsPerSlab; ++i) {
      requests_.push_back(&slabs_.back()[i * stride + offset_]);
    }
  }
  void* const place = requests_.back();
  requests_.pop_back();
  return new (place) Request;
}

void RequestPool::Give(Request* request) {
  if (request->staging != nullptr) GiveStaging(std::move(request->staging));
  std::destroy_at(request);
  requests_.push_back(request);
}

Buffer RequestPool::TakeStaging() {
  if (staging_.empty()) return NewBuffer(kStagingSize);
  Buffer buffer = std::move(staging_.back());
  staging_.pop_back();
  unneeded_staging_ = std::min(unneeded_staging_, staging_.size());
  return buffer;
}

void RequestPool::GiveStaging(Buffer buffer) {
  staging_.push_back(std::move(buffer));
}

void RequestPool::Trim() {
  if (unneeded_staging_ > kMaxSends) {
    staging_.erase(staging_.begin(),
                   staging_.begin() + (unneeded_staging_ - kMaxSends));
  }
  unneeded_staging_ = staging_.size();
}

// A request that UCX still holds is never reused, as UCX may yet write to it.
RequestQueue::~RequestQueue() {
  if (spare_ != nullptr) pool_.Give(spare_);
  while (!requests_.empty()) {
    Request* const request = requests_.Pop();
    request->queue = nullptr;
    if (!request->pending) pool_.Give(request);
  }
}

Request& RequestQueue::Take() {
  Request* const request = pool_.Take();
  request->queue = this;
  request->pending = true;
  return *request;
}

Request& RequestQueue::Add() {
  requests_.Push(&Take());
  return *requests_.back();
}

void RequestQueue::Started(Request& request, ucs_status_ptr_t result) {
  if (!UCS_PTR_IS_PTR(result)) End(request, UCS_PTR_STATUS(result));
}

void RequestQueue::OnEnded(void* request, ucs_status_t status, void*) {
  auto& ended = *static_cast<Request*>(request);
  if (ended.queue != nullptr) ended.queue->End(ended, status);
}

void RequestQueue::End(Request& request, ucs_status_t status) {
  request.pending = false;
  if (status != UCS_OK) {
    failed_ = true;
    observer_.OnError(status);
  }
  while (!requests_.empty() && !requests_.front()->pending) {
    Request* const oldest = requests_.Pop();
    if (oldest->count != 0 && !failed_) count_ = oldest->count;
    pool_.Give(oldest);
  }
  observer_.OnRetired();
}

}  // namespace weft::ucx
