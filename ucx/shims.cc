#include "weft/ucx/shims.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <ucs/type/status.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <unordered_set>

#include "weft/ucx/imports.h"
#include "weft/ucx/log.h"
#include "weft/ucx/pending_callers.h"

namespace weft::ucx {
namespace {

int Socket(int domain, int type, int protocol) {
  return socket(domain, type | SOCK_CLOEXEC, protocol);
}
int EpollCreate(int /*size*/) { return epoll_create1(EPOLL_CLOEXEC); }
int Pipe(int* fds) { return pipe2(fds, O_CLOEXEC); }
int TimerfdCreate(int clock, int flags) {
  return timerfd_create(clock, flags | TFD_CLOEXEC);
}

ucs_status_t (*real_send)(int, const void*, size_t*);
ucs_status_t (*real_sendv)(int, iovec*, size_t, size_t*);
ucs_status_t (*real_modify_handler)(int, uint8_t);
ucs_status_t (*real_remove_handler)(int, int);
ucs_status_t (*real_queue_event)(void*, uint64_t);
ucs_status_t (*real_take_event)(void*, uint64_t*);

using Handler = void (*)(int fd, uint8_t events, void* argument);
constexpr uint8_t kWritable = 1 << 1;  // UCS_EVENT_SET_EVWRITE
Handler real_socket_handler;
ucs_status_t (*real_set_handler)(int, int, uint8_t, Handler, void*, void*);

constinit thread_local bool rejecting = false;
constinit thread_local bool short_write = false;

// The socket seems full, until UCX has read it to the end and finds the reset.
ucs_status_t HideReset(ucs_status_t status, size_t* sent) {
  if (status != UCS_ERR_CONNECTION_RESET || CallScope::sink() == nullptr ||
      rejecting) {
    return status;
  }
  *sent = 0;
  return UCS_ERR_NO_PROGRESS;
}
ucs_status_t Send(int fd, const void* data, size_t* size) {
  const size_t offered = *size;
  const ucs_status_t status = HideReset(real_send(fd, data, size), size);
  short_write = status != UCS_OK || *size < offered;
  return status;
}
ucs_status_t Sendv(int fd, iovec* pieces, size_t count, size_t* sent) {
  size_t offered = 0;
  for (const iovec& piece : std::span(pieces, count)) offered += piece.iov_len;
  const ucs_status_t status =
      HideReset(real_sendv(fd, pieces, count, sent), sent);
  short_write = status != UCS_OK || *sent < offered;
  return status;
}

// The accepted sockets whose handler has not yet asked to hear of room to
// write.
class Readers {
 public:
  static Readers& Get() {
    static auto* const readers = new Readers;  // UCX's thread outlives statics.
    return *readers;
  }
  void Set(int fd, bool reader) {
    const std::lock_guard lock(mutex_);
    if (reader) {
      fds_.insert(fd);
    } else {
      fds_.erase(fd);
    }
  }
  bool Has(int fd) {
    const std::lock_guard lock(mutex_);
    return fds_.contains(fd);
  }

 private:
  std::mutex mutex_;
  std::unordered_set<int> fds_;
};

void OnAcceptedSocket(int fd, uint8_t events, void* endpoint) {
  if (Readers::Get().Has(fd)) events &= ~kWritable;
  if (events != 0) real_socket_handler(fd, events, endpoint);
}

ucs_status_t SetHandler(int mode, int fd, uint8_t events, Handler handler,
                        void* argument, void* context) {
  if (handler == real_socket_handler && (events & kWritable) == 0) {
    Readers::Get().Set(fd, true);
    handler = &OnAcceptedSocket;
  }
  return real_set_handler(mode, fd, events, handler, argument, context);
}

ucs_status_t ModifyHandler(int fd, uint8_t events) {
  if ((events & kWritable) != 0) Readers::Get().Set(fd, false);
  return real_modify_handler(fd, events);
}

// How often each descriptor has lost its handler. Higher numbers are UCX's
// timers. Without a lock, as UCX can queue an event from a signal handler.
std::array<uint32_t, 1'000'000> generations;

// A queued event has its descriptor in the high half, and its kinds in the
// lowest byte. The descriptor's generation goes between them.
constexpr uint64_t kStampBits = 0xffffff00;
uint64_t StampFor(uint64_t event) {
  const size_t fd = event >> 32;
  return fd < generations.size() ? std::atomic_ref(generations[fd]) << 8 : 0;
}

ucs_status_t RemoveHandler(int id, int wait) {
  const ucs_status_t status = real_remove_handler(id, wait);
  if (static_cast<size_t>(id) < generations.size()) {
    ++std::atomic_ref(generations[id]);
  }
  return status;
}

ucs_status_t QueueEvent(void* queue, uint64_t event) {
  return real_queue_event(queue, event | StampFor(event));
}

ucs_status_t TakeEvent(void* queue, uint64_t* event) {
  ucs_status_t status;
  while ((status = real_take_event(queue, event)) == UCS_OK) {
    const uint64_t stamp = *event & kStampBits;
    *event &= ~kStampBits;
    if (stamp == StampFor(*event)) break;
  }
  return status;
}

void* Address(auto* function) { return reinterpret_cast<void*>(function); }

template <class Function>
bool Wrap(void* library, const char* name, Function*& real, Function* wrapper) {
  real = reinterpret_cast<Function*>(dlsym(library, name));
  const Import import = {name, Address(wrapper)};
  return real != nullptr && Redirect(library, {&import, 1});
}

void Install() {
  constexpr int kIfLoaded = RTLD_NOW | RTLD_NOLOAD;
  const Import descriptors[] = {{"socket", Address(&Socket)},
                                {"accept", Address(&PendingCallers::Accept)},
                                {"epoll_create", Address(&EpollCreate)},
                                {"pipe", Address(&Pipe)},
                                {"timerfd_create", Address(&TimerfdCreate)}};
  for (const char* name : {"libucs.so.0", "libucp.so.0"}) {
    if (void* const library = dlopen(name, kIfLoaded)) {
      Redirect(library, descriptors);
    }
  }
  if (void* const uct = dlopen("libuct.so.0", kIfLoaded)) {
    Wrap(uct, "ucs_socket_send_nb", real_send, &Send);
    Wrap(uct, "ucs_socket_sendv_nb", real_sendv, &Sendv);
    Wrap(uct, "ucs_async_modify_handler", real_modify_handler, &ModifyHandler);
    real_socket_handler =
        reinterpret_cast<Handler>(dlsym(uct, "uct_tcp_sa_data_handler"));
    Wrap(uct, "ucs_async_set_event_handler", real_set_handler, &SetHandler);
    // From 1.18 on, UCX drops a removed handler's events itself, with this.
    void* const ucs = dlopen("libucs.so.0", kIfLoaded);
    if (dlsym(ucs, "ucs_mpmc_queue_remove_if") == nullptr &&
        Wrap(ucs, "ucs_mpmc_queue_pull", real_take_event, &TakeEvent) &&
        Wrap(ucs, "ucs_mpmc_queue_push", real_queue_event, &QueueEvent)) {
      Wrap(uct, "ucs_async_remove_handler", real_remove_handler,
           &RemoveHandler);
    }
  }
}

}  // namespace

void InstallShims() {
  static constinit std::once_flag installed;
  std::call_once(installed, &Install);
}

bool LastWriteWasShort() { return short_write; }

Rejecting::Rejecting() { rejecting = true; }
Rejecting::~Rejecting() { rejecting = false; }

}  // namespace weft::ucx
