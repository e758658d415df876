#include "weft/ucx/request.h"

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

namespace weft::ucx {

RequestPool::RequestPool(size_t ucx_request_size)
    : offset_((ucx_request_size + alignof(Request) - 1) / alignof(Request) *
              alignof(Request)),
      requests_(offset_ + sizeof(Request)) {}

Request* RequestPool::Take() {
  Pool::Block block = requests_.Take();
  auto* const request = new (block.get() + offset_) Request;
  request->storage = std::move(block);
  return request;
}

void RequestPool::Give(Request* request) {
  if (request->staging != nullptr) staging_.Give(std::move(request->staging));
  Pool::Block block = std::move(request->storage);
  std::destroy_at(request);
  requests_.Give(std::move(block));
}

// What stays is enough for one busy link.
void RequestPool::Trim() {
  requests_.Trim(/*keep=*/512);
  staging_.Trim(/*keep=*/4);
}

// A request that UCX still holds is leaked, as UCX may yet write to it.
RequestQueue::~RequestQueue() {
  while (!requests_.empty()) {
    Request* const request = requests_.Pop();
    request->queue = nullptr;
    if (!request->pending) pool_.Give(request);
  }
}

Request& RequestQueue::Add() {
  Request* const request = pool_.Take();
  request->queue = this;
  request->pending = true;
  requests_.Push(request);
  return *request;
}

ucp_request_param_t RequestQueue::Parameters(Request& request) {
  ucp_request_param_t param = {};
  param.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_CALLBACK |
                       UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  param.request = &request;
  param.cb.send = &OnEnded;
  param.memory_type = UCS_MEMORY_TYPE_HOST;
  return param;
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
