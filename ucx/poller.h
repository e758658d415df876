// Drives one UCX worker, and has its links do what UCX's callbacks cannot.

#ifndef WEFT_UCX_POLLER_H_
#define WEFT_UCX_POLLER_H_

#include <ucp/api/ucp.h>

#include <cstddef>
#include <memory>
#include <utility>

#include "weft/transport/internal/base/list.h"
#include "weft/transport/options.h"

namespace weft::ucx {

// Shared, as a caller that has not been answered keeps its worker alive.
using SharedWorker = std::shared_ptr<ucp_worker>;

class Poller {
 private:
  struct Due;
  struct Known;

 public:
  // A link, as the poller sees it.
  class Client : public internal::ListNode<Due>,
                 public internal::ListNode<Known> {
   public:
    // Does what could not be done inside a callback of UCX's.
    virtual void Attend() = 0;
    virtual void Tick() = 0;
    // Whether it is open on an RDMA port, and not known to have failed.
    virtual bool WorksOnPort() const = 0;

   protected:
    ~Client() = default;
  };

  Poller(SharedWorker worker, const LogSink& log)
      : worker_(std::move(worker)), log_(log) {}

  const SharedWorker& worker() const { return worker_; }
  const LogSink& log() const { return log_; }
  size_t clients() const { return clients_; }
  bool AnyWorksOnPort() const;

  // As in backend::Engine.
  int Progress();
  bool Arm();
  void Tick();
  // Whether UCX gave an error for the last Arm, as it does on a removed device.
  bool deaf() const { return deaf_; }

  // Progresses the worker, and leaves what that schedules for later.
  int RunUcx();

  void Add(Client& client);
  // After this, the client is not called.
  void Remove(Client& client);
  // Has Attend called soon, once. Safe inside a callback of UCX's.
  void Schedule(Client& client);
  // Has the next progress take all that has arrived before it attends to any.
  void Drain() { draining_ = true; }

 private:
  const SharedWorker worker_;
  const LogSink& log_;
  internal::List<Client, Due> due_;
  internal::List<Client, Known> known_;
  size_t clients_ = 0;
  bool draining_ = false;
  bool deaf_ = false;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_POLLER_H_
