// The raw libfabric baseline: one reliable-datagram endpoint, with no locks and
// nothing to sleep on.
//
// It uses what the provider declares. Where writes keep their order, only the
// last waits for its delivery, and as many pieces as fit share an operation.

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
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "weft/libfabric/library.h"
#include "weft/libfabric/providers.h"
#include "weft/tools/bench/pages.h"
#include "weft/tools/bench/peer.h"

namespace weft::bench {
namespace {

using libfabric::Info;
using libfabric::Library;
using libfabric::Owned;

constexpr size_t kMaxPieces = 4;

void Check(ssize_t error, const char* call) {
  if (error != 0) [[unlikely]] {
    Fail(std::string(call) + ": error " + std::to_string(-error));
  }
}

template <class T>
T Check(absl::StatusOr<T> result) {
  if (!result.ok()) Fail(result.status().ToString());
  return *std::move(result);
}

class LibfabricDriver final : public Driver {
 public:
  explicit LibfabricDriver(const Setup& setup)
      : setup_(setup), pages_(setup.memory) {
    Open();
    Connect();
  }

  std::span<std::byte> memory() override {
    return {pages_.data(), setup_.memory};
  }

  void Prepare(const Round& round) override {
    pause_us_ = round.pause_us;
    idle_polls_ = 0;
  }

  void Finish() override {
    if (pause_us_ != 0) Report("idle_polls", std::to_string(idle_polls_));
  }

  void Run(const Work& work, size_t iterations) override {
    if (!work.one_sided()) Fail("this side has only gets and puts");
    while (iterations-- > 0) {
      for (std::span<const Place> rest = work.places(); !rest.empty();) {
        const size_t count =
            std::min(rest.size(), work.scattered() ? pieces_ : 1);
        Post(rest.first(count), work.size(), !work.pulls(),
             count == rest.size());
        rest = rest.subspan(count);
      }
      while (pending_ > 0) Await();
    }
  }

  void Progress() override {
    std::array<fi_cq_entry, 64> entries;
    const ssize_t count =
        fi_cq_read(completions_.get(), entries.data(), entries.size());
    if (count == -FI_EAGAIN) {
      ++idle_polls_;
    } else {
      Check(std::min<ssize_t>(count, 0), "fi_cq_read");
      pending_ -= count;
    }
  }

 private:
  void Await() {
    if (pause_us_ != 0) WeftBenchPause(pause_us_);
    Progress();
  }

  void Post(std::span<const Place> places, size_t size, bool write, bool last) {
    std::array<iovec, kMaxPieces> local;
    std::array<fi_rma_iov, kMaxPieces> remote;
    for (size_t i = 0; i < places.size(); ++i) {
      local[i] = {pages_.data() + places[i].local, size};
      remote[i] = {remote_ + places[i].remote, size, key_};
    }
    const fi_msg_rma message = {
        local.data(),  descriptors_.data(), places.size(), peer_,
        remote.data(), places.size(),       this,          0};
    const uint64_t flags =
        FI_COMPLETION | (last ? 0 : FI_MORE) |
        (last || !ordered_ ? FI_DELIVERY_COMPLETE : FI_INJECT_COMPLETE);
    ssize_t result;
    while ((result = write ? fi_writemsg(endpoint_.get(), &message, flags)
                           : fi_readmsg(endpoint_.get(), &message, flags)) ==
           -FI_EAGAIN) {
      Await();
    }
    Check(result, "a transfer");
    ++pending_;
  }

  // The same library and provider as Weft's side.
  Info Choose() const {
    const auto provider = libfabric::ProviderNamed(setup_.provider(), library_);
    const Info hints = Hints(library_, provider, /*device_memory=*/false);
    hints->mode = 0;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    const Info list = Check(library_.Find(*hints, setup_.address.c_str()));
    for (const fi_info* info = list.get(); info != nullptr; info = info->next) {
      if (IsFrom(*info, provider)) return library_.Copy(info);
    }
    Fail("there is no such provider at this address");
  }

  void Open() {
    const Info info = Choose();
    const fi_tx_attr& limits = *info->tx_attr;
    pieces_ = std::min({kMaxPieces, limits.iov_limit, limits.rma_iov_limit});
    ordered_ = (limits.msg_order & FI_ORDER_WAW) != 0;
    if ((info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0) {
      base_ = reinterpret_cast<uintptr_t>(pages_.data());
    }
    fabric_ = Check(library_.OpenFabric(*info));
    fid_domain* domain;
    Check(fi_domain(fabric_.get(), info.get(), &domain, nullptr), "fi_domain");
    domain_.reset(domain);

    fi_av_attr table = {};
    fid_av* addresses;
    Check(fi_av_open(domain, &table, &addresses, nullptr), "fi_av_open");
    addresses_.reset(addresses);
    fi_cq_attr queue = {};
    queue.format = FI_CQ_FORMAT_CONTEXT;
    fid_cq* completions;
    Check(fi_cq_open(domain, &queue, &completions, nullptr), "fi_cq_open");
    completions_.reset(completions);
    fid_mr* region;
    Check(fi_mr_reg(domain, pages_.data(), setup_.memory,
                    FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                    /*requested_key=*/1, 0, &region, nullptr),
          "fi_mr_reg");
    region_.reset(region);
    descriptors_.fill(fi_mr_desc(region));

    fid_ep* endpoint;
    Check(fi_endpoint(domain, info.get(), &endpoint, nullptr), "fi_endpoint");
    endpoint_.reset(endpoint);
    Check(fi_ep_bind(endpoint, &addresses->fid, 0), "fi_ep_bind");
    Check(fi_ep_bind(endpoint, &completions->fid, FI_TRANSMIT | FI_RECV),
          "fi_ep_bind");
    Check(fi_enable(endpoint), "fi_enable");
  }

  // A first transfer makes the provider's connection.
  void Connect() {
    std::string name(FI_NAME_MAX, '\0');
    size_t size = name.size();
    Check(fi_getname(&endpoint_->fid, name.data(), &size), "fi_getname");
    setup_.partner.Send(name);
    setup_.partner.Send(std::to_string(base_));
    setup_.partner.Send(std::to_string(fi_mr_key(region_.get())));
    name = setup_.partner.Receive();
    remote_ = std::stoull(setup_.partner.Receive());
    key_ = std::stoull(setup_.partner.Receive());
    if (fi_av_insert(addresses_.get(), name.data(), 1, &peer_, 0, nullptr) !=
        1) {
      Fail("fi_av_insert refused the partner's address");
    }
    if (setup_.initiator()) {
      Run(Work(Kind::kGet, 8, 1, 0), 1);
      return setup_.partner.Send("connected");
    }
    while (!setup_.partner.Readable(0)) Progress();
    setup_.partner.Receive();
  }

  const Setup& setup_;
  const Library library_ = Check(Library::Load(""));
  Pages pages_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_av> addresses_;
  Owned<fid_cq> completions_;
  Owned<fid_mr> region_;
  Owned<fid_ep> endpoint_;
  std::array<void*, kMaxPieces> descriptors_;
  size_t pieces_ = 1;
  bool ordered_ = false;
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  uint64_t base_ = 0;
  uint64_t remote_ = 0;
  uint64_t key_ = 0;
  ssize_t pending_ = 0;
  unsigned pause_us_ = 0;
  size_t idle_polls_ = 0;
};

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  return weft::bench::RunPeer<weft::bench::LibfabricDriver>(argc, argv);
}
