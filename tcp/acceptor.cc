#include "weft/tcp/acceptor.h"

#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/tcp/socket.h"
#include "weft/tcp/wire.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/host/interfaces.h"

namespace weft::tcp {
namespace {

using backend::SocketAddress;
using internal::Descriptor;
using internal::Instant;
using internal::SystemError;

// The kernel cuts this to its own limit, of 4096 by default.
constexpr int kBacklog = 65535;
constexpr int kAcceptsPerTurn = 64;
// By edges, so that a caller who cannot be accepted makes nobody spin.
constexpr uint32_t kListenerEvents = EPOLLIN | EPOLLET;
constexpr absl::Duration kRetryTime = absl::Milliseconds(100);

Descriptor OpenSpare() { return Descriptor(eventfd(0, EFD_CLOEXEC)); }

// Closing a socket with unread bytes resets it, and a relay may then drop the
// greeting.
void HangUp(Descriptor socket, std::string_view greeting) {
  SendGreeting(socket.get(), greeting);
  std::array<char, 1024> unread;
  recv(socket.get(), unread.data(), unread.size(), MSG_DONTWAIT);
}

}  // namespace

Call::Call(Descriptor socket, const SocketAddress& address)
    : socket(std::move(socket)), address(address) {}

Call::~Call() {
  if (socket) HangUp(std::move(socket), kRejected);
}

class Acceptors::Acceptor final : public backend::Acceptor,
                                  public internal::ListNode<>,
                                  public Poller::Client {
 public:
  Acceptor(Acceptors& all, Descriptor socket, backend::CallHandler on_call)
      : all_(all),
        socket_(std::move(socket)),
        address_(internal::BoundAddress(socket_.get())),
        on_call_(std::move(on_call)) {}
  ~Acceptor() override {
    all_.poller_.Forget(socket_.get(), *this);
    shutdown(socket_.get(), SHUT_RDWR);  // A child that is spawning has a copy.
  }

  SocketAddress address() const override { return address_; }

  bool OnEvents(uint32_t /*events*/) override {
    for (int i = 0; i < kAcceptsPerTurn; ++i) {
      if (!AcceptOne()) return true;
    }
    LookAgain();
    return true;
  }

  // Hangs up on callers who have been silent for too long.
  void OnAlarm(Instant now) {
    while (!callers_.empty() && callers_.front().deadline <= now) {
      callers_.pop_front();
    }
    if (!callers_.empty()) all_.SetAlarm(callers_.front().deadline);
    if (std::exchange(stuck_, false)) LookAgain();
  }

 private:
  // One who has yet to greet.
  struct Caller final : Poller::Client {
    explicit Caller(Acceptor& acceptor) : acceptor(acceptor) {}
    ~Caller() {
      if (socket) acceptor.all_.poller_.Forget(socket.get(), *this);
    }
    bool OnEvents(uint32_t /*events*/) override {
      acceptor.Hear(*this);
      return true;
    }

    Acceptor& acceptor;
    std::list<Caller>::iterator position;
    Descriptor socket;
    SocketAddress address;
    Instant deadline = 0;
    size_t heard = 0;  // How much of the greeting.
  };

  void LookAgain() {
    all_.poller_.Change(socket_.get(), kListenerEvents, *this);
  }

  // False if there is no more to do for now.
  bool AcceptOne() {
    sockaddr_storage storage = {};
    auto* const from = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof(storage);
    Descriptor socket(
        accept4(socket_.get(), from, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket) {
      if (Allowed(socket.get())) Await(std::move(socket), SocketAddress(from));
      return true;
    }
    if ((errno == EMFILE || errno == ENFILE) && all_.TurnAway(socket_.get())) {
      return true;
    }
    if (errno == ECONNABORTED) return true;
    stuck_ = errno != EAGAIN;
    if (stuck_) all_.SetAlarm(internal::After(kRetryTime));
    return false;
  }

  bool Allowed(int socket) const {
    const auto& interfaces = all_.options_.interfaces;
    return interfaces.empty() || !address_.is_wildcard() ||
           internal::Allows(interfaces, internal::InterfaceWith(
                                            internal::BoundAddress(socket)));
  }

  void Await(Descriptor socket, const SocketAddress& address) {
    const auto position = callers_.emplace(callers_.end(), *this);
    Caller& caller = *position;
    caller.position = position;
    caller.socket = std::move(socket);
    caller.address = address;
    caller.deadline = internal::After(all_.options_.connect_timeout);
    if (!all_.poller_.Watch(caller.socket.get(), EPOLLIN, caller).ok()) {
      callers_.erase(position);
      return;
    }
    all_.SetAlarm(caller.deadline);
    Hear(caller);
  }

  void Hear(Caller& caller) {
    const std::string_view due = kCalling.substr(caller.heard);
    std::array<char, kGreetingSize> bytes;
    const ssize_t size = recv(caller.socket.get(), bytes.data(), due.size(), 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (size > 0 && due.starts_with(std::string_view(bytes.data(), size))) {
      caller.heard += size;
      if (caller.heard < kGreetingSize) return;
      all_.poller_.Forget(caller.socket.get(), caller);
      on_call_(
          std::make_unique<Call>(std::move(caller.socket), caller.address));
    } else if (size > 0 && all_.options_.log) {
      all_.options_.log(absl::LogSeverity::kWarning,
                        "hung up on " + caller.address.ToString() +
                            ", which is not Weft, or is an older Weft");
    }
    callers_.erase(caller.position);
  }

  Acceptors& all_;
  const Descriptor socket_;
  const SocketAddress address_;
  backend::CallHandler on_call_;
  std::list<Caller> callers_;  // The earliest deadline first.
  bool stuck_ = false;         // Whether a caller could not be accepted.
};

absl::Status Acceptors::Start() {
  spare_ = OpenSpare();
  alarm_ =
      Descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  if (!spare_ || !alarm_) return SystemError("cannot open descriptors");
  return poller_.Watch(alarm_.get(), EPOLLIN, *this);
}

absl::StatusOr<std::unique_ptr<backend::Acceptor>> Acceptors::Listen(
    const SocketAddress& address, backend::CallHandler on_call) {
  absl::StatusOr<Descriptor> socket = OpenSocket(address.family());
  if (!socket.ok()) return socket.status();
  const int fd = socket->get();
  const int on = 1;
  const int off = 0;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  if (address.family() == AF_INET6) {
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
  }
  if (bind(fd, address.get(), address.size()) != 0 ||
      listen(fd, kBacklog) != 0) {
    if (errno == EADDRINUSE) {
      return absl::UnavailableError("the address is already in use");
    }
    return errno == EADDRNOTAVAIL
               ? absl::UnavailableError("the address is not this host's")
               : SystemError("cannot bind the address");
  }
  auto acceptor =
      std::make_unique<Acceptor>(*this, *std::move(socket), std::move(on_call));
  absl::Status status = poller_.Watch(fd, kListenerEvents, *acceptor);
  if (!status.ok()) return status;
  acceptors_.PushBack(acceptor.get());
  return acceptor;
}

void Acceptors::SetAlarm(Instant time) {
  if (time >= alarm_time_) return;
  alarm_time_ = time;
  const itimerspec setting = {{}, {time / 1'000'000'000, time % 1'000'000'000}};
  timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Acceptors::OnAlarm() {
  alarm_rang_ = false;
  alarm_time_ = internal::kNever;
  const itimerspec off = {};
  timerfd_settime(alarm_.get(), 0, &off, nullptr);
  const Instant now = internal::Now();
  for (Acceptor* acceptor = acceptors_.front(); acceptor != nullptr;
       acceptor = acceptors_.next(acceptor)) {
    acceptor->OnAlarm(now);
  }
  if (!spare_) spare_ = OpenSpare();
}

bool Acceptors::TurnAway(int listener) {
  spare_ = Descriptor();
  Descriptor caller(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
  const int error = errno;
  const bool found = static_cast<bool>(caller);
  if (found) HangUp(std::move(caller), kOutOfDescriptors);
  spare_ = OpenSpare();
  if (found && options_.log) {
    options_.log(absl::LogSeverity::kWarning,
                 "turned a caller away, as this process is out of "
                 "descriptors; raise `ulimit -n`");
  }
  errno = error;
  return found;
}

}  // namespace weft::tcp
