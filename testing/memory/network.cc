#include "weft/testing/memory/network.h"

#include <sys/eventfd.h>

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

}  // namespace weft::testing::memory
