// An engine's event loop: completions, connection events and device events
// behind one descriptor. It also holds what the engine's links share.

#ifndef WEFT_VERBS_REACTOR_H_
#define WEFT_VERBS_REACTOR_H_

#include <rdma/rdma_cma.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/list.h"
#include "weft/verbs/atomic_lease.h"
#include "weft/verbs/buffers.h"
#include "weft/verbs/chain.h"
#include "weft/verbs/completions.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/port_watch.h"
#include "weft/verbs/queue_pair.h"

namespace weft::verbs {

// A copy of an event that has been acknowledged, so its id can be destroyed.
struct CmEvent {
  rdma_cm_event_type type;
  int status;
  rdma_cm_id* id;
  std::string private_data;
};

// What the `context` of an id points to.
class CmHandler {
 public:
  virtual void OnCmEvent(const CmEvent& event) = 0;

 protected:
  ~CmHandler() = default;
};

class Reactor {
  struct Ticked;
  struct Due;

 public:
  class Client : public internal::ListNode<Ticked>,
                 public internal::ListNode<Due> {
   public:
    virtual void Tick() = 0;
    // Some device may have failed.
    virtual void CheckDevice() = 0;
    // Follows Schedule, outside any completion's handler.
    virtual void Serve() = 0;

   protected:
    ~Client() = default;
  };

  // All three are the fabric's.
  Reactor(const Nics& nics, AtomicLease& lease, PortWatch& watch)
      : nics_(nics), lease_(lease), watch_(watch) {}
  absl::Status Start();

  // As backend::Engine's.
  int Progress(bool clock_moved);
  int fd() const { return epoll_.get(); }
  bool Arm();
  void Tick();
  void WatchPorts(absl::AnyInvocable<void()> on_change);

  // A client leaves by being destroyed.
  void Add(Client& client) { clients_.PushBack(&client); }
  void Schedule(Client& client) {
    internal::ListNode<Due>& node = client;
    if (!node.linked()) due_.PushBack(&node);
  }

  // Stops it for good, and destroys it now, at a later tick or with this.
  void Retire(std::unique_ptr<QueuePair> queue_pair);

  absl::StatusOr<CmId> CreateId(CmHandler& handler);
  // Takes over an id from another channel, with its unread events.
  absl::Status Adopt(rdma_cm_id* id, CmHandler& handler);

  const Nics& nics() const { return nics_; }
  AtomicLease& lease() { return lease_; }
  Chain& chain() { return chain_; }
  Completions& completions() { return completions_; }
  BufferPools& pools(const Nic& nic) { return pools_[nic.index()]; }

 private:
  enum class Source : uint8_t {
    kCm,
    kCompletions,
    kDevice,
    kPorts,
    kRemovals,
    kBell
  };

  absl::Status Watch(int fd, Source source, uint8_t nic);
  // Each returns the number of events that can matter to a client.
  int ReadDescriptors();
  int ReadCmEvents();
  int ReadChanges();
  int ServeDue();

  const Nics& nics_;
  AtomicLease& lease_;
  PortWatch& watch_;
  internal::Descriptor epoll_;
  CmChannel cm_channel_;
  Chain chain_;
  Completions completions_;
  std::multimap<internal::Instant, std::unique_ptr<QueuePair>> retired_;
  PoolBudget send_budget_;
  PoolBudget receive_budget_;
  std::vector<BufferPools> pools_;  // By Nic::index.
  internal::List<Client, Ticked> clients_;
  internal::List<Client, Due> due_;
  bool expecting_ = false;  // Whether a descriptor is likely to be readable.
  absl::AnyInvocable<void()> on_change_;
  uint64_t changes_ = 0;  // The sum of the devices', as last seen.
  bool deaf_ = false;     // Whether the watcher has to look at each tick.
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_REACTOR_H_
