// Two baselines with one API: a plain TCP socket, and librdmacm's rsocket.
//
// A batch on the socket is a list of 16-byte extents, which the target checks,
// followed by the payloads. Small payloads are packed; large ones go between
// the kernel and their places with no copy of ours.
//
// The variant "blocking" sleeps in its calls. Otherwise they spin.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <vector>

#include "weft/tools/bench/address.h"
#include "weft/tools/bench/pages.h"
#include "weft/tools/bench/peer.h"

namespace weft::bench {
namespace {

// Below this size, a copy is cheaper than the kernel's work for an iovec.
constexpr size_t kPackBelow = 1024;
constexpr size_t kPackSize = size_t{256} << 10;

struct SocketApi {
  decltype(&rsocket) socket;
  decltype(&rbind) bind;
  decltype(&rlisten) listen;
  decltype(&rgetsockname) getsockname;
  decltype(&raccept) accept;
  decltype(&rconnect) connect;
  decltype(&rsetsockopt) setsockopt;
  decltype(&rsend) send;
  decltype(&rrecv) recv;
};
constexpr SocketApi kKernel = {socket,  bind,       listen, getsockname, accept,
                               connect, setsockopt, send,   recv};
constexpr SocketApi kRsocket = {rsocket,      rbind,   rlisten,
                                rgetsockname, raccept, rconnect,
                                rsetsockopt,  rsend,   rrecv};

struct Extent {
  uint64_t offset;
  uint64_t size;
};

// The bytes that a send or receive moved, which may be none.
size_t Moved(ssize_t result) {
  if (result > 0) return result;
  if (result == 0) Fail("the other process closed the socket");
  Require(errno == EAGAIN || errno == EINTR, "socket transfer");
  return 0;
}

// Its sockets last as long as the process: rclose would wait for the other.
class SocketDriver final : public Driver {
 public:
  explicit SocketDriver(const Setup& setup)
      : api_(setup.fabric == Fabric::kTcp ? kKernel : kRsocket),
        flags_(setup.variant == "blocking" ? 0 : MSG_DONTWAIT),
        pages_(setup.memory),
        packed_(kPackSize) {
    if (setup.initiator()) {
      Address address = Address::Parse(setup.address, setup.partner.Receive());
      fd_ = Open(address);
      Require(api_.connect(fd_, address.get(), address.size) == 0, "connect");
      return;
    }
    Address address = Address::Parse(setup.address, "0");
    const int listener = Open(address);
    Require(api_.bind(listener, address.get(), address.size) == 0, "bind");
    Require(api_.listen(listener, 1) == 0, "listen");
    Require(api_.getsockname(listener, address.get(), &address.size) == 0,
            "getsockname");
    setup.partner.Send(address.Port());
    fd_ = api_.accept(listener, nullptr, nullptr);
    Require(fd_ >= 0, "accept");
  }

  std::span<std::byte> memory() override { return pages_.bytes(); }

  void Prepare(const Round& round) override {
    local_.clear();
    remote_.clear();
    for (const Place place : round.work.places()) {
      local_.push_back({place.local, round.work.size()});
      remote_.push_back({place.remote, round.work.size()});
    }
  }

  void Run(const Work& work, size_t iterations) override {
    while (iterations-- > 0) {
      if (work.scattered()) {
        Send(remote_.data(), remote_.size() * sizeof(Extent));
        work.pulls() ? Scatter(local_) : Gather(local_);
      } else if (work.pulls()) {
        Send(&answer_, sizeof(answer_));
        for (const Extent extent : local_) Receive(At(extent), extent.size);
      } else {
        for (const Extent extent : local_) Send(At(extent), extent.size);
      }
      if (work.echoed()) {
        Receive(pages_.data() + work.echo_offset(), work.size());
      } else if (!work.pulls()) {
        Receive(&answer_, sizeof(answer_));
      }
    }
  }

  void Serve(const Work& work, size_t iterations) override {
    while (iterations-- > 0) {
      if (work.scattered()) {
        ReceiveExtents();
        work.pulls() ? Gather(remote_) : Scatter(remote_);
      } else if (work.pulls()) {
        Receive(&answer_, sizeof(answer_));
        for (const Extent extent : remote_) Send(At(extent), extent.size);
      } else {
        for (size_t done = 0; done < work.total(); done += work.lap()) {
          Receive(pages_.data(), std::min(work.lap(), work.total() - done));
        }
      }
      if (work.echoed()) {
        Send(pages_.data(), work.size());
      } else if (!work.pulls()) {
        Send(&answer_, sizeof(answer_));
      }
    }
  }

 private:
  // An accepted socket inherits the listener's options.
  int Open(const Address& address) {
    const int fd = api_.socket(address.storage.ss_family, SOCK_STREAM, 0);
    Require(fd >= 0, "socket");
    const int on = 1;
    Require(api_.setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0,
            "TCP_NODELAY");
    if (&api_ == &kRsocket) {
      // As much buffer as Weft's default window; the default is 128 KiB.
      const int size = 2 << 20;
      for (const int option : {SO_SNDBUF, SO_RCVBUF}) {
        Require(rsetsockopt(fd, SOL_SOCKET, option, &size, sizeof(size)) == 0,
                "rsetsockopt");
      }
    }
    return fd;
  }

  std::byte* At(Extent extent) const { return pages_.data() + extent.offset; }

  void Send(const void* data, size_t size) {
    for (size_t done = 0; done < size;) {
      done += Moved(api_.send(fd_, static_cast<const char*>(data) + done,
                              size - done, flags_));
    }
  }

  void Receive(void* data, size_t size) {
    for (size_t done = 0; done < size;) {
      done += Moved(
          api_.recv(fd_, static_cast<char*>(data) + done, size - done, flags_));
    }
  }

  void ReceiveExtents() {
    Receive(remote_.data(), remote_.size() * sizeof(Extent));
    const size_t limit = pages_.bytes().size();
    for (const Extent extent : remote_) {
      if (extent.offset > limit || extent.size > limit - extent.offset) {
        Fail("an extent is out of range");
      }
    }
  }

  // The extents of a batch all have one size.
  void Gather(std::span<const Extent> extents) {
    const size_t size = extents[0].size;
    if (size >= kPackBelow) return MoveInPlace(extents, sendmsg);
    while (!extents.empty()) {
      const size_t count = std::min(extents.size(), kPackSize / size);
      for (size_t i = 0; i < count; ++i) {
        std::memcpy(&packed_[i * size], At(extents[i]), size);
      }
      Send(packed_.data(), count * size);
      extents = extents.subspan(count);
    }
  }

  void Scatter(std::span<const Extent> extents) {
    const size_t size = extents[0].size;
    if (size >= kPackBelow) return MoveInPlace(extents, recvmsg);
    while (!extents.empty()) {
      const size_t count = std::min(extents.size(), kPackSize / size);
      Receive(packed_.data(), count * size);
      for (size_t i = 0; i < count; ++i) {
        std::memcpy(At(extents[i]), &packed_[i * size], size);
      }
      extents = extents.subspan(count);
    }
  }

  template <class Call>
  void MoveInPlace(std::span<const Extent> extents, Call call) {
    vectors_.clear();
    for (const Extent extent : extents) {
      vectors_.push_back({At(extent), extent.size});
    }
    // The kernel copies in the whole list on each call, even on one that finds
    // nothing to do.
    constexpr size_t kVectorsPerCall = 128;
    for (size_t next = 0; next < vectors_.size();) {
      msghdr message = {};
      message.msg_iov = &vectors_[next];
      message.msg_iovlen = std::min(vectors_.size() - next, kVectorsPerCall);
      for (size_t left = Moved(call(fd_, &message, flags_)); left > 0;) {
        iovec& vector = vectors_[next];
        const size_t taken = std::min(left, vector.iov_len);
        vector = {static_cast<char*>(vector.iov_base) + taken,
                  vector.iov_len - taken};
        left -= taken;
        if (vector.iov_len == 0) ++next;
      }
    }
  }

  const SocketApi& api_;
  const int flags_;
  Pages pages_;
  int fd_ = -1;
  uint64_t answer_ = 0;
  std::vector<Extent> local_;
  std::vector<Extent> remote_;
  std::vector<std::byte> packed_;
  std::vector<iovec> vectors_;
};

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  return weft::bench::RunPeer<weft::bench::SocketDriver>(argc, argv);
}
