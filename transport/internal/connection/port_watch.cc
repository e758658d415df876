#include "weft/transport/internal/connection/port_watch.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace weft::internal {

PortWatch::PortWatch(const backend::Fabric* fabric, Engines& engines)
    : engines_(engines) {
  if (fabric != nullptr) ports_ = fabric->ports();
  ports_ = ports_.first(std::min(ports_.size(), backend::Port::kMax));
}

PortSet PortWatch::Up() {
  if (ports_.empty() || !std::exchange(stale_, false)) return up_;
  backend::Engine& engine = *engines_.fabric();
  if (!std::exchange(watching_, true)) {
    engine.WatchPorts([this] {
      stale_ = true;
      for (Client* client = clients_.front(); client != nullptr;
           client = clients_.next(client)) {
        client->OnPortsChanged();
      }
    });
  }
  up_ = 0;
  for (size_t port = 0; port < ports_.size(); ++port) {
    if (engine.IsUp(port)) up_ |= PortSet{1} << port;
  }
  return up_;
}

}  // namespace weft::internal
