#include "weft/ucx/link.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/ucx/config.h"
#include "weft/ucx/library.h"
#include "weft/ucx/log.h"
#include "weft/ucx/segment.h"

namespace weft::ucx {
namespace {

static_assert(Ring::kBulkUnit >= backend::Link::kMinReserve);

constexpr size_t kDefaultMaxTransfer = size_t{1} << 20;

// A loan ends its send. Below this size, a copy that lets more bytes share the
// system call is cheaper.
constexpr size_t kMinLoan = size_t{64} << 10;

// Copying this much out of a ring takes about as long as an empty poll.
constexpr size_t kBytesPerPoll = 128;

absl::Status ToStatus(ucs_status_t status, bool connected) {
  if (status == UCS_ERR_REJECTED) {
    return absl::PermissionDeniedError("the listener rejected the connection");
  }
  const char* what = "the connection was lost";
  if (!connected) {
    what = status == UCS_ERR_NOT_CONNECTED
               ? "the connection was refused; is the peer listening?"
               : "the connection could not be made; is the peer a UCX listener "
                 "on an interface that both sides allow?";
  }
  return absl::UnavailableError(
      absl::StrCat(what, " (UCX: ", lib().ucs_status_string(status), ")"));
}

}  // namespace

Link::Link(const Context& context, Poller& poller, RequestPool& pool,
           const backend::SocketAddress& peer, backend::LinkEvents& events)
    : context_(context),
      poller_(poller),
      events_(events),
      peer_(peer),
      connection_(poller, pool, *this) {
  poller_.Add(*this);
}

Link::~Link() {
  state_ = State::kEnded;
  Poller::Remove(*this);
  connection_.Close();
}

absl::Status Link::Dial() {
  dialler_ = true;
  ucp_ep_params_t params = {};
  params.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
  params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
  params.sockaddr = {.addr = peer_.get(), .addrlen = peer_.size()};
  absl::Status status = connection_.Open(params);
  if (status.ok())
    Say(Greeting{.domain = context_.domain(), .beacon = context_.beacon()}
            .Encode());
  return status;
}

absl::Status Link::Answer(ucp_conn_request_h request) {
  ucp_ep_params_t params = {};
  params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
  params.conn_request = request;
  return connection_.Open(params);
}

// The link's own bytes. The stream is never full during the handshake, and if
// it is full of wake-ups, one more would add nothing.
void Link::Say(std::string_view bytes) {
  if (!failure_.ok()) return;
  const std::span<std::byte> buffer = connection_.Reserve();
  if (buffer.empty()) return;
  std::memcpy(buffer.data(), bytes.data(), bytes.size());
  connection_.Send(bytes.size(), {});
}

void Link::Attend() {
  if (state_ < State::kOpen) {
    if (absl::Status status = Shake(); !status.ok()) Fail(std::move(status));
  }
  if (state_ == State::kOpen && failure_.ok() &&
      transfers_done_ != connection_.transfers_done()) {
    transfers_done_ = connection_.transfers_done();
    poller_.NoteWorkerUse();
    events_.OnProgress();
  }
  if (failure_.ok() || state_ == State::kEnded) return;
  if (state_ == State::kOpen && ring_) PollRing();
  state_ = State::kEnded;
  Poller::Remove(*this);
  events_.OnFailure(failure_);
}

absl::Status Link::Shake() {
  if (state_ == State::kAwaitingGreeting) {
    // A failed endpoint has no lanes to look at.
    if (early_bytes_.size() < Greeting::kFixedSize ||
        early_bytes_.size() < Greeting::Size(early_bytes_) || !failure_.ok()) {
      return absl::OkStatus();
    }
    const std::string greeting =
        early_bytes_.substr(0, Greeting::Size(early_bytes_));
    early_bytes_.erase(0, greeting.size());
    return OnGreeting(greeting);
  }
  if (early_bytes_.empty()) return absl::OkStatus();
  if (early_bytes_[0] != kRingTaken) ring_.reset();
  early_bytes_.erase(0, 1);
  Open();
  return absl::OkStatus();
}

absl::Status Link::OnGreeting(std::string_view bytes) {
  // Bytes from the peer show that UCX has settled the lanes.
  lanes_ = ParseEndpointLanes(Printed([&](FILE* stream) {
    lib().ucp_ep_print_info(connection_.get(), stream);
  }));
  if (context_.options().require_rdma && !lanes_.all_rdma) {
    return absl::UnavailableError(absl::StrCat("UCX reaches the peer with ",
                                               lanes_.transports,
                                               ", and require_rdma is set"));
  }
  if (on_tcp()) connection_.NoteTcp();
  if (lanes_.any_rdma) connection_.NoteNic();

  const absl::StatusOr<Greeting> theirs = Greeting::Decode(bytes);
  shares_memory_ =
      theirs.ok() && theirs->domain != 0 && theirs->domain == context_.domain();
  const uint16_t mtu = context_.RoceMtu(lanes_);
  if (!dialler_) {
    // Even a peer of another version is answered, so that it can say so.
    if (shares_memory_ && !lanes_.any_rdma) ring_ = Ring::Create();
    Say(Greeting{.domain = context_.domain(),
                 .ring = ring_ ? ring_->name() : SegmentName{},
                 .mtu = mtu,
                 .beacon = context_.beacon()}
            .Encode());
  }
  if (!theirs.ok()) return theirs.status();
  // Under rdma_cm, UCX gives both ends the dialler's MTU, so the first large
  // packet would be lost.
  if (dialler_ && !lanes_.met_by_tcp && theirs->mtu != 0 && mtu > theirs->mtu) {
    return absl::UnavailableError(
        absl::StrCat("UCX cannot dial from a RoCE port with MTU ", mtu,
                     " to one with ", theirs->mtu,
                     "; give both hosts one MTU, dial the other way, or use "
                     "the verbs backend"));
  }
  if (lanes_.all_rdma) {
    const absl::StatusOr<Key> beacon = Key::Decode(theirs->beacon);
    if (beacon.ok()) beacon_ = Unpack(*beacon, 0);
    if (beacon_ == nullptr) {
      return absl::UnavailableError("UCX cannot use the peer's memory keys");
    }
  }

  if (ring_) {
    state_ = State::kAwaitingVerdict;
    return absl::OkStatus();
  }
  if (dialler_ && theirs->ring.size != 0) {
    if (shares_memory_) ring_ = Ring::Attach(theirs->ring);
    Say({ring_ ? &kRingTaken : &kRingDeclined, 1});
  }
  Open();
  return absl::OkStatus();
}

void Link::Open() {
  state_ = State::kOpen;
  events_.OnConnected();
  const std::string rest = std::exchange(early_bytes_, {});
  if (ring_) {
    UseRing();
  } else if (!rest.empty()) {
    events_.OnBytes(std::as_bytes(std::span(rest)));
  }
}

void Link::OnReceived(std::span<const std::byte> bytes) {
  if (state_ == State::kOpen) [[likely]] {
    if (ring_) return UseRing();
    poller_.NoteWorkerUse();
    events_.OnBytes(bytes);
  } else if (state_ != State::kEnded) {
    early_bytes_.append(reinterpret_cast<const char*>(bytes.data()),
                        bytes.size());
    poller_.Schedule(*this);
  }
}

void Link::OnRetired() {
  if (state_ != State::kOpen) return;
  // Transfers count only once the poll is over. As UCX 1.13 fails an endpoint,
  // it can end the flush of an emulated put OK before it reports the failure.
  if (transfers_done_ != connection_.transfers_done()) poller_.Schedule(*this);
  const uint64_t before =
      std::exchange(loans_returned_, connection_.loans_returned());
  if (std::exchange(refused_buffer_, false) || loans_returned_ != before) {
    poller_.NoteWorkerUse();
    events_.OnProgress();
  }
}

void Link::OnError(ucs_status_t status) {
  if (state_ == State::kEnded || !failure_.ok()) return;
  Fail(ToStatus(status, state_ == State::kOpen || !dialler_));
}

void Link::Fail(absl::Status status) {
  failure_.Update(std::move(status));
  poller_.Schedule(*this);
}

void Link::UseRing() {
  if (!awake()) ring_->Wake();
  poller_.NoteRingUse(*this);
}

size_t Link::PollRing() {
  size_t work = 0;
  if (ring_->readable()) {
    const Ring::Receipt receipt = ring_->Receive(
        [this](std::span<const std::byte> bytes) { events_.OnBytes(bytes); });
    if (receipt.corrupt) {
      Fail(absl::UnavailableError("the peer has damaged the shared ring"));
    }
    if (receipt.wake_peer) Say("!");
    work = 1 + receipt.bytes / kBytesPerPoll;
  }
  if (ring_->Unblocked()) {
    events_.OnProgress();
    ++work;
  }
  return work;
}

bool Link::SleepRing() { return ring_->Sleep(); }

// The peer's NIC answers the probe by itself. UCX's own keepalive is off: given
// the choice, it watches a TCP lane beside the RDMA one, perhaps on another
// network, and every flush then waits for that lane too.
void Link::Tick() {
  if (ring_) ring_->Trim();
  if (beacon_ == nullptr || !usable()) return;
  poller_.NoteWorkerUse();
  connection_.Probe(*beacon_);
}

backend::LinkTraits Link::traits() const {
  if (!native()) return {};
  const RdmaOptions& rdma = context_.options().rdma;
  return {.max_transfers = static_cast<size_t>(TransfersInFlight(rdma)),
          .max_transfer = rdma.max_transfer_size.value_or(kDefaultMaxTransfer),
          .max_inline = Request::kMaxInline,
          .ordered = false};
}

Description Link::Describe() const {
  return {.backend = {},
          .peer = peer_.ToString(),
          .device = lanes_.devices,
          .lanes = absl::StrCat(ring_ ? "shm+" : "", lanes_.transports),
          .rdma = lanes_.all_rdma};
}

std::span<std::byte> Link::Reserve() {
  if (!usable()) return {};
  if (ring_) {
    UseRing();
    return ring_->Reserve();
  }
  const std::span<std::byte> buffer = connection_.Reserve();
  refused_buffer_ |= buffer.empty();
  return buffer;
}

// An RDMA lane would register the loan at every send, and fail on memory that
// is mapped read-only.
size_t Link::Borrowable(size_t staged, const backend::Loan& loan) {
  if (ring_ || !on_tcp()) return 0;
  const size_t size =
      std::min(loan.bytes.size(), RequestPool::kStagingSize - staged);
  return size >= kMinLoan ? size : 0;
}

void Link::Send(size_t staged, const backend::Loan& loan) {
  if (!usable()) return;
  if (ring_) {
    if (ring_->Send(staged)) Say("!");
    return;
  }
  poller_.NoteWorkerUse();
  connection_.Send(staged, loan.bytes);
}

absl::StatusOr<std::unique_ptr<backend::RemoteRegion>> Link::Import(
    std::string_view packed, uint64_t skip) {
  const absl::StatusOr<Key> key = Key::Decode(packed);
  if (!key.ok()) return key.status();
  if (shares_memory_ && skip <= key->segment.size) {
    if (auto segment = Segment::Attach(key->segment, key->writable)) {
      return std::make_unique<MappedRegion>(*std::move(segment), skip);
    }
  }
  return usable() && native() ? Unpack(*key, skip) : nullptr;
}

std::unique_ptr<NativeRegion> Link::Unpack(const Key& key, uint64_t skip) {
  ucp_rkey_h rkey = nullptr;
  if (key.rkey.empty() ||
      lib().ucp_ep_rkey_unpack(connection_.get(), key.rkey.data(), &rkey) !=
          UCS_OK) {
    return nullptr;
  }
  return std::make_unique<NativeRegion>(rkey, key.address + skip);
}

void Link::Write(std::span<const backend::Transfer> chain, bool signal) {
  poller_.NoteWorkerUse();
  if (usable()) connection_.Write(chain, signal);
}

void Link::Read(std::span<const backend::Transfer> chain) {
  poller_.NoteWorkerUse();
  if (usable()) connection_.Read(chain);
}

void Link::Signal() {
  poller_.NoteWorkerUse();
  if (usable()) connection_.Signal();
}

}  // namespace weft::ucx
