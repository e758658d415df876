// Drives one UCX worker, and the rings beside it.
//
// A ring costs one cached load to poll, and the worker a system call. So the
// worker is polled only now and then while rings alone are busy, and a ring
// that has gone quiet is put to sleep, for its peer to wake through the worker.

#ifndef WEFT_UCX_POLLER_H_
#define WEFT_UCX_POLLER_H_

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "weft/transport/internal/base/list.h"
#include "weft/ucx/probes.h"

namespace weft::ucx {

// Shared, as a caller that has not been answered keeps its worker alive.
using SharedWorker = std::shared_ptr<ucp_worker>;

class Poller {
 private:
  struct Due;
  struct Awake;
  struct Known;

 public:
  // A link, as the poller sees it. Its destructor takes it off every list.
  class Client : public internal::ListNode<Due>,
                 public internal::ListNode<Awake>,
                 public internal::ListNode<Known> {
   public:
    // Does what could not be done inside a callback of UCX's.
    virtual void Attend() = 0;
    // Returns a measure of the work done, in units of an empty poll.
    virtual size_t PollRing() = 0;
    // False if the ring has work, and stays awake.
    virtual bool SleepRing() = 0;
    virtual void Tick() = 0;

   protected:
    ~Client() = default;
    bool awake() const { return internal::ListNode<Awake>::linked(); }

   private:
    friend class Poller;
    uint32_t active_in_ = 0;  // The last period in which its ring was used.
  };

  Poller(SharedWorker worker, const TcpProbes& probes)
      : worker_(std::move(worker)), probes_(probes) {}

  const SharedWorker& worker() const { return worker_; }
  const TcpProbes& probes() const { return probes_; }

  // As in backend::Engine.
  int Progress(bool clock_moved);
  bool Arm();
  void Tick();

  // Progresses the worker, and leaves what that schedules for later.
  int RunUcx();

  void Add(Client& client) { known_.PushBack(&client); }
  // After this, the client is not called.
  static void Remove(Client& client);
  // Has Attend called soon, once. Safe inside a callback of UCX's.
  void Schedule(Client& client);

  // Has the client's ring polled until it has been quiet for a while.
  void NoteRingUse(Client& client) {
    client.active_in_ = rings_active_in_ = period_;
    if (!client.awake()) awake_.PushBack(&client);
  }
  // Has the worker polled at every turn for a while.
  void NoteWorkerUse() { worker_active_in_ = period_; }

 private:
  bool Recent(uint32_t period) const { return period_ - period <= 1; }
  bool WorkerIsDue(bool clock_moved);
  void StartPeriod();
  int PollWorker();

  const SharedWorker worker_;
  const TcpProbes probes_;
  internal::List<Client, Due> due_;
  internal::List<Client, Awake> awake_;
  internal::List<Client, Known> known_;

  // A period is a tick of the kernel's coarse clock, of 1 to 10 ms.
  uint32_t period_ = 0;
  uint32_t rings_active_in_ = 0;
  uint32_t worker_active_in_ = 0;
  size_t work_since_worker_ = 0;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_POLLER_H_
