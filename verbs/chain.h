// Work requests that are linked once, so that posting sets only what varies.

#ifndef WEFT_VERBS_CHAIN_H_
#define WEFT_VERBS_CHAIN_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>

namespace weft::verbs {

struct Request {
  ibv_send_wr work = {};
  ibv_sge piece = {};
};

// A device has copied a request when ibv_post_send returns, so all the links of
// an engine share one of these.
struct Chain {
  Chain() {
    Join(lone, nullptr);
    for (size_t i = 0; i < requests.size(); ++i) {
      Join(requests[i],
           i + 1 < requests.size() ? &requests[i + 1].work : nullptr);
    }
  }
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  Request lone;
  // A shorter chain is the end of this one.
  std::array<Request, 32> requests;

 private:
  static void Join(Request& request, ibv_send_wr* next) {
    request.work.next = next;
    request.work.sg_list = &request.piece;
    request.work.num_sge = 1;
  }
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_CHAIN_H_
