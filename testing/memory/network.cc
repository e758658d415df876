#include "weft/testing/memory/network.h"

#include <sys/eventfd.h>

#include <cstddef>
#include <utility>

namespace weft::testing::memory {

void Source::Wake() {
  if (!linked()) mailbox_.awake.PushBack(this);
  if (std::exchange(mailbox_.armed, false)) {
    eventfd_write(mailbox_.event.get(), 1);
  }
}

Network& Network::Get() {
  static auto* const network = new Network;  // Never destroyed.
  return *network;
}

void Network::SetPort(size_t port, bool up) {
  ports_down = (ports_down & ~(1U << port)) | (up ? 0 : 1U << port);
  for (Source* watcher : port_watchers) watcher->Wake();
}

}  // namespace weft::testing::memory
