// The wrapper's endpoints and completion queues, which hold and shuffle.

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <sys/types.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "weft/testing/efa/wrapper.h"

namespace weft::testing::efa {
namespace {

constexpr size_t kMaxHeld = 24;
constexpr int kEmulatesReads = -(0xefa << 16) + 1;
constexpr int kVerbsRefusal = 10;
constexpr int kEfaRefusal = 7;

struct Held {
  bool write;
  iovec local;
  void* descriptor;
  fi_rma_iov remote;
  fi_addr_t peer;
  void* context;
};

// Nothing here allocates in steady state, since tests count allocations.
struct Completions {
  fid_cq face;
  fid_cq* real;
  fid_ep* endpoint;  // The real one.
  std::array<Held, kMaxHeld> held;
  size_t held_count;
  std::array<fi_cq_msg_entry, 64> done;
  size_t done_count;
  uint32_t dice;

  size_t Roll(size_t sides) {
    dice = dice * 1664525 + 1013904223;
    return (dice >> 16) % sides;
  }
};

struct Endpoint {
  fid_ep face;
  fid_ep* real;
  Completions* completions;
  bool has_events;
};

// Makes a buffer and its descriptor the real provider's.
void Translate(iovec& bytes, void*& descriptor, uint64_t right) {
  Require(descriptor != nullptr, "each buffer needs a descriptor");
  const Memory& memory = Behind<Memory>(descriptor);
  const auto at = static_cast<size_t>(static_cast<std::byte*>(bytes.iov_base) -
                                      memory.start);
  Require(at <= memory.size && bytes.iov_len <= memory.size - at,
          "a buffer must lie in its descriptor's memory");
  Require(memory.enabled && (memory.access & right) != 0,
          "a descriptor must be enabled, and have the right");
  bytes.iov_base = memory.alias + at;
  descriptor = fi_mr_desc(memory.real);
}

void Scribble(void* context) {
  std::memset(context, 0xef, sizeof(fi_context2));
}

// ---- Completion queues ----

// A completion that is reported has earlier transfers still to start.
void StartSome(Completions& queue) {
  for (size_t left = queue.Roll(8); left > 0 && queue.held_count > 0; --left) {
    Held& one = queue.held[queue.Roll(queue.held_count)];
    const fi_msg_rma message = {
        &one.local, &one.descriptor, 1, one.peer, &one.remote,
        1,          one.context,     0};
    const ssize_t result =
        one.write ? fi_writemsg(queue.endpoint, &message, FI_COMPLETION)
                  : fi_readmsg(queue.endpoint, &message, FI_COMPLETION);
    if (result != 0) return;
    one = queue.held[--queue.held_count];
  }
}

ssize_t Read(fid_cq* face, void* into, size_t most) {
  auto& queue = Behind<Completions>(face);
  StartSome(queue);
  const ssize_t found =
      queue.done_count == queue.done.size()
          ? -FI_EAGAIN
          : fi_cq_read(queue.real, &queue.done[queue.done_count],
                       queue.done.size() - queue.done_count);
  if (found > 0) queue.done_count += static_cast<size_t>(found);
  if (queue.done_count == 0) return found;
  const size_t count = std::min(most, 1 + queue.Roll(queue.done_count));
  for (size_t i = 0; i < count; ++i) {
    fi_cq_msg_entry& one = queue.done[queue.Roll(queue.done_count)];
    static_cast<fi_cq_msg_entry*>(into)[i] =
        std::exchange(one, queue.done[--queue.done_count]);
  }
  return static_cast<ssize_t>(count);
}

fi_ops queue_fid = {
    .size = sizeof(fi_ops),
    .close =
        [](fid* face) {
          const std::unique_ptr<Completions> queue(&Behind<Completions>(face));
          Require(queue->endpoint == nullptr, "its endpoint is closed first");
          return fi_close(&queue->real->fid);
        },
};

fi_ops_cq queue_calls = {
    .size = sizeof(fi_ops_cq),
    .read = Read,
    .readerr =
        [](fid_cq* face, fi_cq_err_entry* entry, uint64_t flags) {
          const ssize_t count =
              fi_cq_readerr(Behind<Completions>(face).real, entry, flags);
          // What verbs means by 7 does not occur.
          if (entry->prov_errno == kVerbsRefusal) {
            entry->prov_errno = kEfaRefusal;
          }
          return count;
        },
    .strerror =
        [](fid_cq* face, int error, const void* data, char* text, size_t size) {
          return fi_cq_strerror(Behind<Completions>(face).real, error, data,
                                text, size);
        },
};

// ---- Endpoints ----

template <bool kWrite>
ssize_t Hold(fid_ep* face, const fi_msg_rma* message, uint64_t flags) {
  Require((flags & FI_DELIVERY_COMPLETE) != 0,
          "a lesser completion does not show that a transfer has landed");
  Require(message->iov_count == 1 && message->rma_iov_count == 1,
          "a transfer of several pieces can be refused when half posted");
  Require((flags & FI_MORE) == 0, "a refusal after FI_MORE leaves a lock held");
  Completions& queue = *Behind<Endpoint>(face).completions;
  if (queue.held_count == kMaxHeld) return -FI_EAGAIN;
  Scribble(message->context);
  Held& one = queue.held[queue.held_count++];
  one = {kWrite,        *message->msg_iov, *message->desc, *message->rma_iov,
         message->addr, message->context};
  Translate(one.local, one.descriptor, kWrite ? FI_WRITE : FI_READ);
  one.remote.addr += static_cast<int32_t>(one.remote.key >> 32) * kPage;
  one.remote.key = static_cast<uint32_t>(one.remote.key);
  return 0;
}

ssize_t Receive(fid_ep* face, void* buffer, size_t size, void* descriptor,
                fi_addr_t from, void* context) {
  iovec bytes = {buffer, size};
  Translate(bytes, descriptor, FI_RECV);
  Scribble(context);
  return fi_recv(Behind<Endpoint>(face).real, bytes.iov_base, size, descriptor,
                 from, context);
}

ssize_t Send(fid_ep* face, const fi_msg* message, uint64_t flags) {
  iovec bytes = *message->msg_iov;
  void* descriptor = *message->desc;
  Translate(bytes, descriptor, FI_SEND);
  Scribble(message->context);
  const fi_msg real = {&bytes,        &descriptor,      1,
                       message->addr, message->context, 0};
  return fi_sendmsg(Behind<Endpoint>(face).real, &real, flags);
}

int Bind(fid* face, fid* other, uint64_t flags) {
  auto& endpoint = Behind<Endpoint>(face);
  if (other->ops == &queue_fid) {
    endpoint.completions = &Behind<Completions>(other);
    endpoint.completions->endpoint = endpoint.real;
    other = &endpoint.completions->real->fid;
  }
  endpoint.has_events |= other->fclass == FI_CLASS_EQ;
  return fi_ep_bind(endpoint.real, other, flags);
}

fi_ops endpoint_fid = {
    .size = sizeof(fi_ops),
    .close =
        [](fid* face) {
          const std::unique_ptr<Endpoint> endpoint(&Behind<Endpoint>(face));
          if (endpoint->completions != nullptr) {
            endpoint->completions->endpoint = nullptr;
          }
          return fi_close(&endpoint->real->fid);
        },
    .bind = Bind,
    .control =
        [](fid* face, int command, void* /*argument*/) {
          const auto& endpoint = Behind<Endpoint>(face);
          Require(command == FI_ENABLE && endpoint.has_events,
                  "without an event queue, an error aborts the process");
          return fi_enable(endpoint.real);
        },
};

fi_ops_ep endpoint_calls = {
    .size = sizeof(fi_ops_ep),
    .getopt =
        [](fid*, int /*level*/, int option, void* value, size_t* /*size*/) {
          const char* const mode = std::getenv("WEFT_TEST_EFA");
          *static_cast<bool*>(value) = option != kEmulatesReads &&
                                       mode != nullptr &&
                                       std::string_view(mode) == "emulated";
          return 0;
        },
    .setopt = [](fid*, int, int, const void*, size_t) { return 0; },
};

fi_ops_cm naming_calls = {
    .size = sizeof(fi_ops_cm),
    .getname =
        [](fid* face, void* name, size_t* size) {
          return fi_getname(&Behind<Endpoint>(face).real->fid, name, size);
        },
};

fi_ops_msg message_calls = {
    .size = sizeof(fi_ops_msg), .recv = Receive, .sendmsg = Send};
fi_ops_rma transfer_calls = {
    .size = sizeof(fi_ops_rma), .readmsg = Hold<false>, .writemsg = Hold<true>};

}  // namespace

int OpenCompletions(fid_domain* real, fi_cq_attr* attributes, fid_cq** made) {
  if (attributes->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
  Require(attributes->format == FI_CQ_FORMAT_MSG, "the wrapper has one format");
  auto queue = std::make_unique<Completions>();
  const int error = fi_cq_open(real, attributes, &queue->real, nullptr);
  if (error != 0) return error;
  queue->face.fid.ops = &queue_fid;
  queue->face.ops = &queue_calls;
  *made = &queue.release()->face;
  return 0;
}

int OpenEndpoint(fid_domain* real, fi_info* info, bool cxi, fid_ep** made) {
  auto endpoint = std::make_unique<Endpoint>();
  const int error = fi_endpoint(real, info, &endpoint->real, nullptr);
  if (error != 0) return error;
  endpoint->has_events = cxi;  // Which needs none.
  endpoint->face.fid.ops = &endpoint_fid;
  endpoint->face.ops = &endpoint_calls;
  endpoint->face.cm = &naming_calls;
  endpoint->face.msg = &message_calls;
  endpoint->face.rma = &transfer_calls;
  *made = &endpoint.release()->face;
  return 0;
}

}  // namespace weft::testing::efa
