#include "weft/ucx/pending_callers.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/socket_address.h"
#include "weft/ucx/spare_descriptor.h"

namespace weft::ucx {
namespace {

// The mutex guards each listener's members too.
struct Registry {
  std::mutex mutex;
  std::vector<PendingCallers*> listeners;
};

Registry& GetRegistry() {
  static auto* const registry = new Registry;  // UCX's thread outlives main.
  return *registry;
}

// `query` is getsockname or getpeername. Empty if that fails.
std::string AddressOf(int socket, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage = {};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  if (query(socket, address, &size) != 0) return "";
  return backend::SocketAddress(address).ToString();
}

std::string PortOf(const std::string& address) {
  return address.substr(address.rfind(':') + 1);
}

}  // namespace

PendingCallers::PendingCallers(const backend::SocketAddress& listener)
    : address_(listener.ToString()) {
  const std::lock_guard lock(GetRegistry().mutex);
  // The newest goes first, in case one that has just unbound is still here.
  GetRegistry().listeners.insert(GetRegistry().listeners.begin(), this);
}

PendingCallers::~PendingCallers() {
  const std::lock_guard lock(GetRegistry().mutex);
  std::erase(GetRegistry().listeners, this);
}

int PendingCallers::Accept(int listener, sockaddr* address, socklen_t* size) {
  const int socket = AcceptOrTurnAway(listener, address, size);
  if (socket < 0) return socket;
  const std::string bound = AddressOf(listener, getsockname);
  const std::lock_guard lock(GetRegistry().mutex);
  for (PendingCallers* const pending : GetRegistry().listeners) {
    if (pending->address_ != bound) continue;
    const std::string caller = AddressOf(socket, getpeername);
    if (pending->shut_ || caller.empty()) {
      close(socket);
      errno = EAGAIN;
      return -1;
    }
    pending->callers_[socket] = caller;
    break;
  }
  return socket;
}

void PendingCallers::Pass(const backend::SocketAddress& caller) {
  const std::string name = caller.ToString();
  const std::lock_guard lock(GetRegistry().mutex);
  std::erase_if(callers_, [&](const auto& one) { return one.second == name; });
}

void PendingCallers::Shut() {
  const std::lock_guard lock(GetRegistry().mutex);
  shut_ = true;
  for (auto& [number, caller] : callers_) HangUp(number, caller);
  callers_.clear();
}

// After this, a read finds only the end.
void PendingCallers::HangUp(int number, const std::string& caller) const {
  // UCX may close the socket at any moment, and its number may be reused. A
  // copy stays what it is, and both of its ends show whether it is the one.
  BorrowSpareDescriptor([&] {
    const internal::Descriptor copy(fcntl(number, F_DUPFD_CLOEXEC, 0));
    const int socket = copy ? copy.get() : number;
    if (AddressOf(socket, getpeername) == caller &&
        PortOf(AddressOf(socket, getsockname)) == PortOf(address_)) {
      shutdown(socket, SHUT_RDWR);
      char unread[4096];
      while (recv(socket, unread, sizeof(unread), MSG_DONTWAIT) > 0) continue;
    }
  });
}

}  // namespace weft::ucx
