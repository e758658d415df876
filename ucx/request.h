// The operations that UCX has been given and has not finished.

#ifndef WEFT_UCX_REQUEST_H_
#define WEFT_UCX_REQUEST_H_

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>

#include "weft/transport/internal/fifo.h"
#include "weft/ucx/config.h"
#include "weft/ucx/pool.h"

namespace weft::ucx {

class RequestQueue;

// UCX keeps its own part of a request in the bytes in front of this.
struct Request {
  static constexpr size_t kMaxInline = 64;

  Pool::Block storage;  // Holds the request itself.
  RequestQueue* queue = nullptr;
  bool pending = false;
  // The queue's count once this and all earlier requests have ended, or 0.
  uint64_t count = 0;

  // What UCX may read until then.
  Pool::Block staging;
  union {
    ucp_dt_iov_t pieces[2];
    std::byte bytes[kMaxInline];
  };
};

// One engine's spare requests and staging buffers.
class RequestPool {
 public:
  // One segment, less room for UCX's headers.
  static constexpr size_t kStagingSize = kTcpSegmentSize - 64;

  explicit RequestPool(size_t ucx_request_size);

  Request* Take();
  // Takes back the request's staging buffer too.
  void Give(Request* request);
  Pool& staging() { return staging_; }
  void Trim();

 private:
  const size_t offset_;
  Pool requests_;
  Pool staging_{kStagingSize};
};

// Retires requests in the order of their start, however they end.
class RequestQueue {
 public:
  class Observer {
   public:
    // A request has been retired.
    virtual void OnRetired() = 0;
    virtual void OnError(ucs_status_t status) = 0;

   protected:
    ~Observer() = default;
  };

  RequestQueue(RequestPool& pool, Observer& observer)
      : pool_(pool), observer_(observer) {}
  RequestQueue(const RequestQueue&) = delete;
  RequestQueue& operator=(const RequestQueue&) = delete;
  ~RequestQueue();

  // Each is followed by one call to UCX with its Parameters, and by Started.
  Request& Add();
  static ucp_request_param_t Parameters(Request& request);
  void Started(Request& request, ucs_status_ptr_t result);
  // The callback in Parameters, for an operation that needs another signature.
  static void OnEnded(void* request, ucs_status_t status, void* unused);

  size_t size() const { return requests_.size(); }
  // Stops at the first error.
  uint64_t count() const { return count_; }
  void Trim() { requests_.Trim(); }

 private:
  void End(Request& request, ucs_status_t status);

  RequestPool& pool_;
  Observer& observer_;
  internal::Fifo<Request*> requests_;
  uint64_t count_ = 0;
  bool failed_ = false;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_REQUEST_H_
