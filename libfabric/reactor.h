// Drives a worker's links, each of which has its own queue of completions.
//
// A few are always polled. Beyond those, one that has gone quiet is left to its
// descriptor, so that progress costs in proportion to the busy ones. A link
// with no descriptor is always polled, and a timer ends each sleep for it.

#ifndef WEFT_LIBFABRIC_REACTOR_H_
#define WEFT_LIBFABRIC_REACTOR_H_

#include <cstddef>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/list.h"

namespace weft::libfabric {

class Reactor {
 public:
  struct Polled;
  using InAll = internal::ListNode<>;
  using InPolled = internal::ListNode<Polled>;

  class Client : public InAll, public InPolled {
   public:
    enum class Rest {
      kNotYet,   // It has work.
      kOnEvent,  // Its descriptor will tell.
      kOnTimer,  // It may come to have work that nothing announces.
    };

    virtual int Poll() = 0;  // Returns the number of events.
    virtual Rest TryRest() = 0;
    virtual void Tick() = 0;

   protected:
    ~Client() = default;

   private:
    friend Reactor;
    bool active_ = false;  // Since the clock moved.
  };

  absl::Status Start();
  // `fd` may be negative.
  absl::Status Add(Client& client, int fd);
  void Remove(Client& client, int fd);
  // It is polled from the next progress on.
  void Rouse(Client& client) {
    if (client.InPolled::linked()) [[likely]]
      return;
    polled_.PushBack(&client);
    --resting_;
  }
  // Ends a sleep when `fd` is readable.
  absl::Status Watch(int fd, Client* client = nullptr);

  // As backend::Engine's.
  int Progress(bool clock_moved);
  int fd() const { return epoll_.get(); }
  bool Arm();
  void Tick();

 private:
  void RestQuietOnes();
  void RouseReadyOnes();
  void SetTimer(absl::Duration nap);

  internal::Descriptor epoll_;
  internal::Descriptor timer_;
  internal::List<Client> all_;
  internal::List<Client, Polled> polled_;
  size_t count_ = 0;
  size_t resting_ = 0;
  int until_look_ = 0;  // At those that rest.
  absl::Duration nap_;  // The last. Zero after an event.
  bool timing_ = false;
};

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_REACTOR_H_
