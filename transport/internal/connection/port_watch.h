// Which of the fabric's ports are up, as one worker last saw them.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_PORT_WATCH_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_PORT_WATCH_H_

#include <cstddef>
#include <span>

#include "weft/transport/backend.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/internal/loop/engines.h"
#include "weft/transport/internal/wire/rail_format.h"

namespace weft::internal {

class PortWatch {
 public:
  class Client : public ListNode<PortWatch> {
   public:
    // Under the rules of a backend's events.
    virtual void OnPortsChanged() = 0;

   protected:
    ~Client() = default;
  };

  // `fabric` may be null.
  PortWatch(const backend::Fabric* fabric, Engines& engines);

  std::span<const backend::Port> ports() const { return ports_; }
  // Not from a backend's event.
  PortSet Up();
  // Has the next Up ask again, though the backend has announced no change.
  void Forget() { stale_ = true; }
  // A client leaves by being destroyed.
  void Add(Client& client) { clients_.PushBack(&client); }

 private:
  Engines& engines_;
  std::span<const backend::Port> ports_;
  bool watching_ = false;
  bool stale_ = true;
  PortSet up_ = 0;
  List<Client, PortWatch> clients_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_PORT_WATCH_H_
