#include "weft/tcp/link.h"

#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <span>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "weft/tcp/socket.h"
#include "weft/tcp/wire.h"
#include "weft/transport/internal/base/text.h"

namespace weft::tcp {
namespace {

// A loan ends its send. Below this size, a copy that lets more bytes share the
// system call is cheaper.
constexpr size_t kMinLoan = size_t{32} << 10;
// Four of the kernel's largest packets, on Ethernet or loopback. A short fifth
// would cost it as much as a full one.
constexpr size_t kMaxStaged = size_t{4} * 65'160;
static_assert(kMaxStaged <= Buffers::kPacked);
// What the kernel charges a socket for a send, beyond its bytes.
constexpr size_t kSendOverhead = size_t{2} << 10;

// How much is read blindly, where the head of a large payload may come next.
// The headers of a gathered send fit.
constexpr size_t kGlance = size_t{4} << 10;
constexpr int kReadsPerTurn = 8;

iovec VectorOf(std::span<const std::byte> bytes) {
  return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

msghdr MessageOf(std::span<iovec> vectors) {
  msghdr message = {};
  message.msg_iov = vectors.data();
  message.msg_iovlen = vectors.size();
  return message;
}

absl::Status SilenceError() {
  return absl::UnavailableError(
      "the peer's host stopped answering: it is gone, or the link is cut");
}

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Link::Link(const TransportOptions& options, Poller& poller, Buffers& buffers,
           Socket socket, backend::LinkEvents& events)
    : options_(options),
      poller_(poller),
      buffers_(buffers),
      socket_(std::move(socket)),
      events_(events) {}

Link::~Link() {
  poller_.Forget(fd(), *this);
  // The kernel drops what a closed socket holds once its backoff is at the
  // limit.
  LimitBackoff(fd(), absl::InfiniteDuration());
  shutdown(fd(), SHUT_RDWR);  // A child that is spawning has a copy.
  if (buffer_ != nullptr) buffers_.Give(std::move(buffer_));
}

absl::Status Link::Start() {
  const int on = 1;
  setsockopt(fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  // The host's setting would make the socket take less than it has room for.
  const int any = INT_MAX;
  setsockopt(fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &any, sizeof(any));
  KeepAlive(fd(), options_.peer_timeout);
  return poller_.Watch(fd(), EPOLLOUT, *this);
}

Description Link::Describe() const {
  return {.backend = {},
          .peer = socket_.ends.peer.ToString(),
          .device = socket_.interface,
          .lanes = "tcp"};
}

void Link::Tick() {
  // The core does not send a buffer that it has left empty.
  if (!std::exchange(reserved_lately_, false) && buffer_ != nullptr &&
      backlog_.empty()) {
    buffers_.Give(std::move(buffer_));
  }
  if (state_ != State::kEnded && silence_.Lasts(fd(), options_.peer_timeout)) {
    Fail(SilenceError());
  }
}

bool Link::SeemsDead() {
  if (state_ == State::kEnded) return true;
  if (silence_.Lasts(fd(), options_.peer_timeout)) {
    send_failure_.Update(SilenceError());
    shutdown(fd(), SHUT_RD);  // The peer may yet go on without this socket.
  }
  pollfd end = {fd(), POLLRDHUP, 0};
  return poll(&end, 1, /*timeout=*/0) > 0;
}

// Until the peer's kernel has them, a reset could discard the bytes.
bool Link::Delivered(uint64_t /*spare*/) {
  int unacknowledged = 0;
  ioctl(fd(), SIOCOUTQ, &unacknowledged);
  return unacknowledged == 0 && backlog_.empty();
}

void Link::Fail(const absl::Status& cause) {
  state_ = State::kEnded;
  poller_.Forget(fd(), *this);
  events_.OnFailure(cause);
}

// ---- Input ----

bool Link::OnEvents(uint32_t events) {
  if (state_ == State::kConnecting) [[unlikely]] {
    OnConnected();
    return true;
  }
  const bool writable = (events & EPOLLOUT) != 0;
  if (writable) OnWritable();
  if (events == EPOLLOUT) return true;
  return (state_ == State::kOpen ? ReadSocket() : ReadAnswer()) || writable;
}

void Link::OnConnected() {
  int error = 0;
  socklen_t size = sizeof(error);
  getsockopt(fd(), SOL_SOCKET, SO_ERROR, &error, &size);
  // A call to a free port of this host can be given that port, and meet itself.
  if (socket_.ends.local.ToString() == socket_.ends.peer.ToString()) {
    error = ECONNREFUSED;
  }
  if (error != 0) {
    return Fail(absl::UnavailableError(
        error == ECONNREFUSED
            ? "the connection was refused; is the peer listening?"
            : "the connection could not be made: " +
                  std::generic_category().message(error)));
  }
  LimitBackoff(fd(), options_.peer_timeout);
  // This grows the receive buffer as SO_RCVBUF would, but past rmem_max, and
  // the kernel goes on tuning it. It costs nothing until it is used.
  for (const int mark : {static_cast<int>(2 * kHolds), 1}) {
    setsockopt(fd(), SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof(mark));
  }
  state_ = socket_.dialler ? State::kAwaitingAnswer : State::kOpen;
  poller_.Change(fd(), EPOLLIN, *this);
  events_.OnConnected();
}

bool Link::ReadAnswer() {
  std::array<char, kGreetingSize> bytes;
  const ssize_t size =
      recv(fd(), bytes.data(), kGreetingSize - answer_.size(), 0);
  if (size < 0 && WouldBlock()) return false;
  if (size <= 0) {
    Fail(absl::UnavailableError(
        "the listener hung up unanswered: it has gone, does not allow the "
        "interface that the call came in on, or is an older Weft"));
    return true;
  }
  if (answer_.append(bytes.data(), size).size() < kGreetingSize) return true;
  if (const absl::Status status = tcp::ReadAnswer(answer_); !status.ok()) {
    Fail(status);
  } else {
    state_ = State::kOpen;
    ReadSocket();
  }
  return true;
}

bool Link::ReadSocket() {
  std::array<std::span<std::byte>, kMaxGathered> places;
  bool placed = false;
  for (int reads = 0; reads < kReadsPerTurn; ++reads) {
    const size_t count = events_.Places(places);
    // A receive may have ended. The user gets the chance to start the next.
    if (count == 0 && placed) break;
    placed = count > 0;
    const Input input =
        ReadInto(std::span(places).first(count),
                 placed || reads == 0 ? kGlance : Buffers::kPacked);
    if (input == Input::kNone && reads == 0) return state_ == State::kEnded;
    if (input != Input::kMore) break;
  }
  if (state_ != State::kEnded && !awaits_room_) poller_.NoteInput(fd(), *this);
  return true;
}

// Fills `places`, and then takes up to `more` bytes.
Link::Input Link::ReadInto(std::span<const std::span<std::byte>> places,
                           size_t more) {
  const std::span<std::byte> buffer = buffers_.input().first(more);
  size_t room = 0;
  ssize_t result;
  if (places.empty()) [[likely]] {
    result = recv(fd(), buffer.data(), buffer.size(), 0);
  } else {
    std::array<iovec, kMaxGathered + 1> vectors;
    for (size_t i = 0; i < places.size(); ++i) {
      vectors[i] = VectorOf(places[i]);
      room += places[i].size();
    }
    vectors[places.size()] = VectorOf(buffer);
    msghdr message = MessageOf(std::span(vectors).first(places.size() + 1));
    result = recvmsg(fd(), &message, 0);
    const int error = errno;
    events_.OnPlaced(std::min<size_t>(std::max<ssize_t>(result, 0), room));
    errno = error;
  }
  if (result <= 0) {
    OnReadEnded(result);
    return Input::kNone;
  }
  const auto size = static_cast<size_t>(result);
  if (size > room) events_.OnBytes(buffer.first(size - room));
  return size == room + more ? Input::kMore : Input::kAll;
}

void Link::OnReadEnded(ssize_t result) {
  if (result < 0 && WouldBlock()) return;
  const absl::Status cause =
      result == 0
          ? absl::UnavailableError("the peer closed the connection, or died")
          : internal::SystemError("the connection was lost");
  if (result == 0 && send_failure_.ok()) ending_ = Ending::kHungUp;
  Fail(send_failure_.ok() ? cause : send_failure_);
}

// ---- Output ----

std::span<std::byte> Link::Reserve() {
  if (state_ == State::kEnded || awaits_room_ || !send_failure_.ok()) return {};
  if (room_ <= low_room_) MeasureRoom();
  if (room_ < kMinReserve) {
    AwaitRoom();
    return {};
  }
  reserved_lately_ = true;
  if (buffer_ == nullptr) buffer_ = buffers_.Take();
  return buffer_->bytes().first(std::min(kMaxStaged, room_));
}

size_t Link::Borrowable(size_t staged, const backend::Loan& loan) {
  if (loan.bytes.size() < kMinLoan) return 0;
  if (staged + loan.bytes.size() > room_) MeasureRoom();
  const size_t size = std::min(
      {loan.bytes.size(), Buffers::kGathered, room_ - std::min(room_, staged)});
  return size < kMinLoan ? 0 : size;
}

size_t Link::Gatherable() {
  if (room_ < Buffers::kGathered) MeasureRoom();
  return std::min(room_, Buffers::kGathered);
}

// The kernel takes a send while its charges are under the limit. A quarter is
// kept for those on packets. It reports room again once a third is free.
void Link::MeasureRoom() {
  std::array<uint32_t, SK_MEMINFO_VARS> memory = {};
  socklen_t size = sizeof(memory);
  if (getsockopt(fd(), SOL_SOCKET, SO_MEMINFO, memory.data(), &size) != 0) {
    memory[SK_MEMINFO_SNDBUF] = Buffers::kGathered;  // As under gVisor.
  }
  const size_t limit = memory[SK_MEMINFO_SNDBUF];
  const size_t free =
      limit - std::min<size_t>(limit, memory[SK_MEMINFO_WMEM_QUEUED]);
  room_ = free < limit / 8 ? 0 : free - free / 4;
  low_room_ = std::max(room_ / 2, kMinReserve);
}

void Link::AwaitRoom() {
  awaits_room_ = true;
  poller_.Change(fd(), EPOLLIN | EPOLLOUT, *this);
}

void Link::Send(size_t staged, const backend::Loan& loan) {
  std::array vectors = {VectorOf(buffer_->bytes().first(staged)),
                        VectorOf(loan.bytes)};
  WriteOrKeep(std::span(vectors).first(loan.bytes.empty() ? 1 : 2));
  if (!loan.bytes.empty()) ++loans_returned_;
}

size_t Link::SendGathered(size_t staged, size_t at,
                          std::span<const std::span<const std::byte>> pieces) {
  std::array<iovec, kMaxGathered + 2> vectors;
  size_t count = 0;
  size_t size = 0;
  vectors[count++] = VectorOf(buffer_->bytes().first(at));
  for (const std::span<const std::byte> piece : pieces) {
    vectors[count++] = VectorOf(piece);
    size += piece.size();
  }
  vectors[count++] = VectorOf(buffer_->bytes().subspan(at, staged - at));
  return std::clamp(WriteOrKeep(std::span(vectors).first(count)), at,
                    at + size) -
         at;
}

size_t Link::WriteSocket(std::span<iovec> vectors) {
  if (state_ == State::kEnded || !send_failure_.ok()) return 0;
  // Not as the socket connects: a call that loses to another says nothing.
  if (!greeted_) [[unlikely]] {
    greeted_ = true;
    SendGreeting(fd(), socket_.dialler ? kCalling : kAnswered, /*more=*/true);
  }
  silence_.NoteSend();
  const msghdr message = MessageOf(vectors);
  const ssize_t size =
      vectors.size() == 1
          ? send(fd(), vectors[0].iov_base, vectors[0].iov_len, MSG_NOSIGNAL)
          : sendmsg(fd(), &message, MSG_NOSIGNAL);
  if (size >= 0) {
    room_ -= std::min(room_, size + kSendOverhead);
    return size;
  }
  if (!WouldBlock()) {
    send_failure_ = internal::SystemError("the connection was lost");
    shutdown(fd(), SHUT_RDWR);  // So that the reads come to an end.
  }
  return 0;
}

size_t Link::WriteOrKeep(std::span<iovec> vectors) {
  const size_t taken = WriteSocket(vectors);
  size_t total = 0;
  for (const iovec& vector : vectors) total += vector.iov_len;
  Buffer rest;
  if (taken < total && state_ != State::kEnded && send_failure_.ok()) {
    rest = buffers_.Take();
    std::byte* end = rest->bytes().data();
    size_t skip = taken;
    for (const iovec& vector : vectors) {
      const size_t gone = std::min(skip, vector.iov_len);
      skip -= gone;
      end = std::copy_n(static_cast<const std::byte*>(vector.iov_base) + gone,
                        vector.iov_len - gone, end);
    }
    backlog_ = {rest->bytes().data(), end};
    bytes_held_ = backlog_.size();
    may_hold_ = true;  // The kernel takes less than it has room for.
    AwaitRoom();
  }
  buffers_.Give(std::exchange(buffer_, std::move(rest)));
  return taken;
}

void Link::OnWritable() {
  if (!backlog_.empty()) {
    iovec vector = VectorOf(backlog_);
    backlog_ = backlog_.subspan(WriteSocket({&vector, 1}));
    bytes_held_ = backlog_.size();
    if (!backlog_.empty() && send_failure_.ok()) return;
    backlog_ = {};
    buffers_.Give(std::move(buffer_));
  }
  awaits_room_ = false;
  poller_.Change(fd(), EPOLLIN, *this);
  events_.OnProgress();
}

}  // namespace weft::tcp
