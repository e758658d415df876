// Brings the news of a fabric's ports to every engine that wants it.
//
// An event goes to one reader, and anything in the process may read those of
// rdma_cm's contexts. So this opens each device once more: the kernel tells
// every context of a port's change. The engine that reads one rings for the
// others.
//
// Thread-safe.

#ifndef WEFT_VERBS_PORT_WATCH_H_
#define WEFT_VERBS_PORT_WATCH_H_

#include <infiniband/verbs.h>

#include <memory>
#include <mutex>
#include <vector>

#include "weft/transport/internal/base/descriptor.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

class PortWatch {
 public:
  explicit PortWatch(const Nics& nics) : nics_(nics) {}

  // Comes before the rest. Only the first call does anything. False if some
  // news may not come.
  bool Start();

  // Each is -1 if there is none. When one is readable, call what follows it.
  int events_fd(const Nic& nic) const;
  void ReadEvents(Nic& nic) const;
  int removals_fd() const { return removals_.get(); }
  void ReadRemovals() const;
  // Nobody reads it, so watch it for edges, and then look at Nic::changes.
  int bell_fd() const { return bell_.get(); }

 private:
  struct Close {
    void operator()(ibv_context* context) const;
  };

  bool Open();

  const Nics& nics_;
  std::once_flag once_;
  bool complete_ = false;
  std::vector<std::unique_ptr<ibv_context, Close>> contexts_;  // By Nic::index.
  internal::Descriptor removals_;
  internal::Descriptor bell_;
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_PORT_WATCH_H_
