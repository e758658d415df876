// Tells an engine's user that ports may have gone down or come up.
//
// It is for a backend whose library takes the devices' own events. A port's IP
// interface has a carrier that follows it, and the kernel announces that.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_PORT_NEWS_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_PORT_NEWS_H_

#include <bitset>
#include <span>

#include "absl/functional/any_invocable.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/host/rdma_port.h"

namespace weft::internal {

class PortNews {
 public:
  PortNews(std::span<const RdmaPort> ports,
           absl::AnyInvocable<void()> on_change);

  // Readable when Poll has news. Negative if only Survey can find any.
  int fd() const { return socket_.get(); }
  // Returns whether there was news.
  bool Poll();
  // Finds what nothing announces, such as a device's removal.
  void Survey();

 private:
  using PortStates = std::bitset<backend::Port::kMax>;

  PortStates States() const;

  const std::span<const RdmaPort> ports_;
  absl::AnyInvocable<void()> on_change_;
  Descriptor socket_;
  PortStates surveyed_;
  bool announced_ = false;  // Since the last survey.
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_PORT_NEWS_H_
