// Watches one engine's sockets.
//
// Asking epoll and then reading takes two system calls, and each packet for a
// socket that epoll watches costs the kernel more. So while one link alone has
// traffic, it leaves epoll, and polls read from it directly.

#ifndef WEFT_TCP_POLLER_H_
#define WEFT_TCP_POLLER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "weft/transport/internal/base/descriptor.h"

namespace weft::tcp {

class Poller {
 public:
  class Client {
   public:
    // Takes epoll's events, and returns whether there was something to do. It
    // may destroy this client, but no other.
    virtual bool OnEvents(uint32_t events) = 0;

   protected:
    ~Client() = default;
  };

  absl::Status Start();
  int fd() const { return epoll_.get(); }

  // As in backend::Engine.
  int Progress(bool clock_moved);
  bool Arm() {
    streak_ = 0;
    return EndDirect();
  }

  absl::Status Watch(int fd, uint32_t events, Client& client);
  void Change(int fd, uint32_t events, Client& client);
  // Closing `fd` is not enough, while a child that is spawning has a copy.
  void Forget(int fd, Client& client);

  // Says that `client`, which waits for input alone, has read some.
  void NoteInput(int fd, Client& client);

 private:
  int AskEpoll();
  // False if epoll has no memory to take the link back.
  bool EndDirect();

  internal::Descriptor epoll_;
  Client* last_reader_ = nullptr;
  int streak_ = 0;  // Its reads since another's, or since a sleep.

  Client* direct_ = nullptr;
  int direct_fd_ = -1;
  uint32_t direct_events_ = 0;
  int reads_left_ = 0;      // Until epoll is asked about the others.
  bool had_input_ = false;  // Since the clock last moved.
};

}  // namespace weft::tcp

#endif  // WEFT_TCP_POLLER_H_
