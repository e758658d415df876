// Work requests that are linked once, so that posting sets only what varies.

#ifndef WEFT_VERBS_CHAIN_H_
#define WEFT_VERBS_CHAIN_H_

#include <infiniband/verbs.h>

#include <array>

#include "weft/transport/link.h"

namespace weft::verbs {

struct Request {
  ibv_send_wr work = {};
  ibv_sge piece = {};
};

// A device has copied a request when ibv_post_send returns, so all the links of
// an engine share one of these.
struct Chain {
  Chain() {
    ibv_send_wr** link = nullptr;
    for (auto& [work, piece] : requests) {
      work.sg_list = &piece;
      work.num_sge = 1;
      if (link != nullptr) *link = &work;
      link = &work.next;
    }
  }
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  // A shorter chain is the end of this one.
  std::array<Request, backend::Link::kMaxChain> requests;
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_CHAIN_H_
