// Watches one engine's sockets.
//
// Asking epoll and then reading takes two system calls. So while one link alone
// has traffic, most polls just read from it.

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
  void Arm() { reads_left_ = 0; }

  absl::Status Watch(int fd, uint32_t events, Client& client);
  void Change(int fd, uint32_t events, Client& client);
  // Closing `fd` is not enough, while a forked child has a copy.
  void Forget(int fd, Client& client);

  // Says that `client` has read some bytes.
  void NoteInput(Client& client) {
    streak_ = &client == last_reader_ ? streak_ + 1 : 0;
    last_reader_ = &client;
    had_input_ = true;
  }

 private:
  int AskEpoll();

  internal::Descriptor epoll_;
  Client* last_reader_ = nullptr;
  uint64_t streak_ = 0;     // Its reads since another client had an event.
  int reads_left_ = 0;      // Until epoll is asked again.
  bool had_input_ = false;  // Since the clock last moved.
};

}  // namespace weft::tcp

#endif  // WEFT_TCP_POLLER_H_
