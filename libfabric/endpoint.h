// A reliable-datagram endpoint with one peer, and its queue of completions.
//
// Programs commonly serve all their peers from one. But only closing an
// endpoint takes back the buffers of its operations, and ends a peer's access
// without its help. So each link has its own, and cutting it harms no other.

#ifndef WEFT_LIBFABRIC_ENDPOINT_H_
#define WEFT_LIBFABRIC_ENDPOINT_H_

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <sys/types.h>
#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/libfabric/domain.h"
#include "weft/libfabric/library.h"
#include "weft/libfabric/wire.h"
#include "weft/transport/internal/host/pages.h"

namespace weft::libfabric {

// An operation's context. It must not move until the operation is done.
struct Work {
  fi_context2 providers;  // Under FI_CONTEXT and FI_CONTEXT2.
  uint32_t size = 0;      // Of the message, for a receive.
  bool done = false;
};

// The local side of an operation.
struct Pieces {
  const iovec* bytes;
  void** descriptors;
  size_t count;
};

class Endpoint {
 public:
  // Memory of its own, which is let go only once the endpoint is closed.
  struct Memory {
    std::byte* data;
    void* descriptor;
    Target start;
  };

  // `operations` is the most that will be under way. `domain` outlives it.
  static absl::StatusOr<std::unique_ptr<Endpoint>> Open(const Domain& domain,
                                                        size_t operations);
  explicit Endpoint(const Domain& domain) : domain_(domain) {}
  ~Endpoint() { Close(); }
  // After it the provider uses no buffer or Work, and nothing more is called.
  void Close();

  const Domain& domain() const { return domain_; }
  const std::string& name() const { return name_; }
  // Whether its CPU does gets or puts, or it will not say.
  bool EfaEmulates() const;
  // Zeroed. `access` has libfabric's bits.
  absl::StatusOr<Memory> Allocate(size_t size, uint64_t access);
  absl::Status SetPeer(std::string_view name);
  std::string PeerName() const;

  // Each returns false if the provider has not taken the operation: it has no
  // room yet, or else the endpoint has failed.
  bool Receive(std::span<std::byte> buffer, void* descriptor, Work& work);
  bool Send(std::span<std::byte> message, void* descriptor, Work& work);
  bool Move(bool write, const Pieces& local, const fi_rma_iov& remote,
            uint64_t flags, Work& work) {
    const fi_msg_rma message = {local.bytes, local.descriptors,
                                local.count, peer_,
                                &remote,     1,
                                &work,       0};
    work.done = false;
    flags |= FI_COMPLETION;
    return Took(write ? fi_writemsg(endpoint_.get(), &message, flags)
                      : fi_readmsg(endpoint_.get(), &message, flags));
  }

  // Drives the provider, and marks what is done. Returns how many events.
  int Poll() {
    std::array<fi_cq_msg_entry, 64> entries;
    const ssize_t count =
        fi_cq_read(completions_.get(), entries.data(), entries.size());
    if (count < 0) return count == -FI_EAGAIN ? 0 : TakeError(count);
    for (const fi_cq_msg_entry& entry : std::span(entries).first(count)) {
      Work& work = *static_cast<Work*>(entry.op_context);
      work.size = static_cast<uint32_t>(entry.len);
      work.done = true;
    }
    return static_cast<int>(count);
  }
  // Looks for errors that belong to no operation.
  void CheckEvents();

  // Negative if the provider has none. If TryWait returns true, it becomes
  // readable when Poll has work.
  int fd() const { return fd_; }
  bool TryWait();

  // Any error is the end: a provider may connect again by itself, and lose
  // messages between. The first stays, unless a refusal turns up behind it.
  const absl::Status& failure() const { return failure_; }
  void Fail(absl::Status cause);

 private:
  struct Block {
    internal::PrivatePages pages;
    Registration registration;
  };

  absl::Status Start(size_t operations);
  // These give libfabric's error, or 0.
  int OpenCompletions(size_t operations);
  int PrepareEfa();
  bool Took(ssize_t result) {
    if (result == 0) [[likely]]
      return true;
    if (result != -FI_EAGAIN) FailToPost(result);
    return false;
  }
  void FailToPost(ssize_t error);
  int TakeError(ssize_t result);

  const Domain& domain_;
  Owned<fid_eq> events_;
  Owned<fid_av> addresses_;
  Owned<fid_cq> completions_;
  std::vector<Block> blocks_;
  Owned<fid_ep> endpoint_;
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  int fd_ = -1;
  std::string name_;
  std::string peer_name_;
  absl::Status failure_;
};

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_ENDPOINT_H_
