#include "weft/libfabric/endpoint.h"

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "weft/libfabric/providers.h"

namespace weft::libfabric {
namespace {

constexpr size_t kMaxName = 256;
// These came with 1.18: FI_OPT_CUDA_API_PERMITTED, and FI_OPT_EFA_EMULATED_READ
// and _WRITE.
constexpr int kMayCallCuda = 10;
constexpr int kEfaEmulatesReads = -(0xefa << 16) + 1;
constexpr int kEfaEmulatesWrites = -(0xefa << 16) + 2;

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(const Domain& domain,
                                                         size_t operations) {
  auto endpoint = std::make_unique<Endpoint>(domain);
  if (absl::Status status = endpoint->Start(operations); !status.ok()) {
    return status;
  }
  return endpoint;
}

// No field of fi_info says whether a provider has a descriptor.
int Endpoint::OpenCompletions(size_t operations) {
  fi_cq_attr attributes = {};
  attributes.size = operations;
  attributes.format = FI_CQ_FORMAT_MSG;
  attributes.wait_obj =
      domain_.provider().can_sleep ? FI_WAIT_FD : FI_WAIT_NONE;
  fid_cq* queue = nullptr;
  int error = fi_cq_open(domain_.get(), &attributes, &queue, nullptr);
  if (error == -FI_ENOSYS || error == -FI_EINVAL || error == -FI_EOPNOTSUPP) {
    attributes.wait_obj = FI_WAIT_NONE;
    error = fi_cq_open(domain_.get(), &attributes, &queue, nullptr);
  }
  if (error != 0) return error;
  completions_.reset(queue);
  return attributes.wait_obj == FI_WAIT_FD
             ? fi_control(&queue->fid, FI_GETWAIT, &fd_)
             : 0;
}

int Endpoint::PrepareEfa() {
  // Its own call of CUDA fails for virtual memory; the core has made it anyway.
  // Versions and builds that make none refuse the option.
  const bool permitted = false;
  fi_setopt(&endpoint_->fid, FI_OPT_ENDPOINT, kMayCallCuda, &permitted,
            sizeof(permitted));

  // Without a queue for them, some errors abort the process.
  fi_eq_attr attributes = {};
  fid_eq* events = nullptr;
  const int error = fi_eq_open(domain_.fabric(), &attributes, &events, nullptr);
  if (error != 0) return error;
  events_.reset(events);
  return fi_ep_bind(endpoint_.get(), &events->fid, 0);
}

absl::Status Endpoint::Start(size_t operations) {
  const Library& library = domain_.library();
  int error = OpenCompletions(operations);
  if (error != 0) return library.Cannot("open a completion queue", error);

  fi_av_attr table = {};
  table.type = FI_AV_TABLE;
  table.count = 4;  // It grows, if the provider notes strangers there.
  fid_av* addresses = nullptr;
  error = fi_av_open(domain_.get(), &table, &addresses, nullptr);
  if (error != 0) return library.Cannot("open an address vector", error);
  addresses_.reset(addresses);

  fid_ep* endpoint = nullptr;
  error = fi_endpoint(domain_.get(), &domain_.info(), &endpoint, nullptr);
  if (error != 0) return library.Cannot("open an endpoint", error);
  endpoint_.reset(endpoint);

  error = fi_ep_bind(endpoint, &addresses->fid, 0);

  if (error == 0 && domain_.provider().name == "efa") error = PrepareEfa();
  if (error == 0) {
    error = fi_ep_bind(endpoint, &completions_->fid, FI_TRANSMIT | FI_RECV);
  }
  if (error == 0) error = fi_enable(endpoint);
  if (error == -FI_EINVAL && domain_.provider().name == "verbs") {
    return library.Cannot(
        "enable an endpoint (on a device with small completion queues, such as "
        "Soft-RoCE, set FI_UNIVERSE_SIZE=16)",
        error);
  }
  if (error != 0) return library.Cannot("enable an endpoint", error);

  size_t size = kMaxName;
  name_.resize(size);
  error = fi_getname(&endpoint->fid, name_.data(), &size);
  if (error != 0) return library.Cannot("name an endpoint", error);
  name_.resize(size);
  return absl::OkStatus();
}

bool Endpoint::EfaEmulates() const {
  return std::ranges::any_of(
      std::array{kEfaEmulatesReads, kEfaEmulatesWrites}, [this](int option) {
        bool emulates = true;
        size_t size = sizeof(emulates);
        return fi_getopt(&endpoint_->fid, FI_OPT_ENDPOINT, option, &emulates,
                         &size) != 0 ||
               emulates;
      });
}

// Memory that is bound to the endpoint keeps it from closing.
void Endpoint::Close() {
  if (domain_.needs(FI_MR_ENDPOINT)) {
    for (Block& block : blocks_) block.registration = {};
  }
  endpoint_.reset();
}

absl::StatusOr<Endpoint::Memory> Endpoint::Allocate(size_t size,
                                                    uint64_t access) {
  auto pages = internal::PrivatePages::Map(size);
  if (!pages.ok()) return pages.status();
  // Unless it is pinned, a link that sends little then takes little.
  if (!domain_.provider().rdma)
    madvise(pages->bytes().data(), size, MADV_NOHUGEPAGE);
  auto registration = domain_.Register(pages->bytes(), access, endpoint_.get());
  if (!registration.ok()) return registration.status();
  const Memory memory = {pages->bytes().data(), registration->descriptor,
                         registration->start};
  blocks_.push_back({*std::move(pages), *std::move(registration)});
  return memory;
}

// A provider takes the name's length from its format.
absl::Status Endpoint::SetPeer(std::string_view name) {
  if (name.size() >= kMaxName || (domain_.info().addr_format != FI_ADDR_STR &&
                                  name.size() != name_.size())) {
    return absl::UnavailableError(
        "the two sides' addresses are of different kinds");
  }
  peer_name_ = name;
  const int count =
      fi_av_insert(addresses_.get(), peer_name_.c_str(), 1, &peer_, 0, nullptr);
  if (count == 1) return absl::OkStatus();
  return domain_.library().Cannot("take the peer's address",
                                  count < 0 ? count : FI_EADDRNOTAVAIL);
}

std::string Endpoint::PeerName() const {
  std::array<char, kMaxName> text = {};
  size_t size = text.size() - 1;
  fi_av_straddr(addresses_.get(), peer_name_.c_str(), text.data(), &size);
  return text.data();
}

bool Endpoint::Receive(std::span<std::byte> buffer, void* descriptor,
                       Work& work) {
  work.done = false;
  return Took(fi_recv(endpoint_.get(), buffer.data(), buffer.size(), descriptor,
                      FI_ADDR_UNSPEC, &work));
}

bool Endpoint::Send(std::span<std::byte> message, void* descriptor,
                    Work& work) {
  const iovec bytes = {message.data(), message.size()};
  const fi_msg whole = {&bytes, &descriptor, 1, peer_, &work, 0};
  work.done = false;
  return Took(fi_sendmsg(endpoint_.get(), &whole,
                         FI_COMPLETION | domain_.provider().sent));
}

void Endpoint::FailToPost(ssize_t error) {
  Fail(absl::UnavailableError(
      domain_.library().Cannot("post work", error).message()));
}

int Endpoint::TakeError(ssize_t result) {
  const Library& library = domain_.library();
  Extensible<fi_cq_err_entry> padded;
  const fi_cq_err_entry& entry = padded.known;
  if (result != -FI_EAVAIL ||
      fi_cq_readerr(completions_.get(), &padded.known, 0) != 1) {
    Fail(library.Cannot("read completions", result));
    return 0;
  }
  const Provider& provider = domain_.provider();
  if (provider.guards_memory && entry.prov_errno == provider.refusal) {
    Fail(absl::PermissionDeniedError(
        "the peer's NIC refused an access; was its key revoked?"));
    return 1;
  }
  std::array<char, 256> buffer = {};
  const char* const detail =
      entry.prov_errno == 0
          ? nullptr
          : fi_cq_strerror(completions_.get(), entry.prov_errno, entry.err_data,
                           buffer.data(), buffer.size() - 1);
  std::string cause(library.Cannot("reach the peer", entry.err).message());
  if (detail != nullptr) absl::StrAppend(&cause, " (", detail, ")");
  Fail(absl::UnavailableError(cause));
  return 1;
}

void Endpoint::CheckEvents() {
  Extensible<fi_eq_err_entry> padded;
  if (events_ != nullptr &&
      fi_eq_readerr(events_.get(), &padded.known, 0) > 0) {
    Fail(absl::UnavailableError(
        domain_.library().Cannot("go on", padded.known.err).message()));
  }
}

bool Endpoint::TryWait() {
  fid* queue = &completions_->fid;
  return fi_trywait(domain_.fabric(), &queue, 1) == 0;
}

void Endpoint::Fail(absl::Status cause) {
  if (failure_.ok() || absl::IsPermissionDenied(cause)) {
    failure_ = std::move(cause);
  }
}

}  // namespace weft::libfabric
