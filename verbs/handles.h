// Owners for the objects of libibverbs and librdmacm.

#ifndef WEFT_VERBS_HANDLES_H_
#define WEFT_VERBS_HANDLES_H_

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/status/status.h"
#include "weft/transport/internal/base/fork.h"

namespace weft::verbs {

template <auto kDestroy>
struct Destroyer {
  template <class T>
  void operator()(T* object) const {
    kDestroy(object);
  }
};
template <class T, auto kDestroy>
using Handle = std::unique_ptr<T, Destroyer<kDestroy>>;

// The original has internal linkage, which would spread to the handle's type.
inline void DeallocateWindow(ibv_mw* window) { ibv_dealloc_mw(window); }

// See OwnChannel.
template <auto kDestroy>
struct ChannelDestroyer {
  template <class T>
  void operator()(T* channel) const {
    internal::CloseInChildren(channel->fd, false);
    kDestroy(channel);
  }
};

using PdHandle = Handle<ibv_pd, ibv_dealloc_pd>;
using MrHandle = Handle<ibv_mr, ibv_dereg_mr>;
using MwHandle = Handle<ibv_mw, DeallocateWindow>;
using CqHandle = Handle<ibv_cq, ibv_destroy_cq>;
using QpHandle = Handle<ibv_qp, ibv_destroy_qp>;
using CompletionChannel =
    std::unique_ptr<ibv_comp_channel,
                    ChannelDestroyer<ibv_destroy_comp_channel>>;
using CmChannel = std::unique_ptr<rdma_event_channel,
                                  ChannelDestroyer<rdma_destroy_event_channel>>;
using CmId = Handle<rdma_cm_id, rdma_destroy_id>;

// Takes a channel that has just been opened, or null.
template <class Channel>
Channel OwnChannel(typename Channel::pointer channel) {
  if (channel != nullptr) internal::CloseInChildren(channel->fd, true);
  return Channel(channel);
}

// "cannot <action>: <cause>".
inline absl::Status Cannot(std::string_view action, int error = errno) {
  std::string message = "cannot " + std::string(action) + ": " +
                        std::generic_category().message(error);
  if (error == ENOMEM) {
    message += " (queues count against RLIMIT_MEMLOCK: see `ulimit -l`)";
  }
  if (error == EMFILE) message += "; raise `ulimit -n`";
  return error == ENOMEM || error == EMFILE || error == ENFILE
             ? absl::ResourceExhaustedError(message)
             : absl::UnavailableError(message);
}

inline bool SetNonBlocking(int fd) {
  return fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0;
}

}  // namespace weft::verbs

#endif  // WEFT_VERBS_HANDLES_H_
