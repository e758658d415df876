// One engine's UCX worker on one context, with its listeners and links.

#ifndef WEFT_UCX_NIC_WORKER_H_
#define WEFT_UCX_NIC_WORKER_H_

#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/link.h"
#include "weft/transport/socket_address.h"
#include "weft/ucx/acceptor.h"
#include "weft/ucx/beacons.h"
#include "weft/ucx/context.h"
#include "weft/ucx/link.h"
#include "weft/ucx/poller.h"
#include "weft/ucx/request.h"

namespace weft::ucx {

class NicWorker {
 public:
  static absl::StatusOr<std::unique_ptr<NicWorker>> Create(
      const Context& context);
  // For Create.
  NicWorker(const Context& context, SharedWorker worker, int fd);

  Poller& poller() { return poller_; }
  bool listens() const { return !ports_.empty(); }
  bool in_use() const { return poller_.clients() > 0 || listens(); }

  // As in backend::Engine.
  int fd() const { return fd_; }
  int Progress();
  bool Arm();
  void Tick();
  absl::StatusOr<std::unique_ptr<backend::Acceptor>> Listen(
      const backend::SocketAddress& address, backend::CallHandler on_call);

  // Whether there is room for one more link, on RDMA or on UCX's own TCP.
  absl::Status CheckRoomOnRdma();
  absl::Status CheckRoomOnTcp() const;
  std::unique_ptr<Link> NewLink(Link::Place place,
                                const backend::SocketAddress& peer,
                                backend::LinkEvents& events);

 private:
  void DropFinishedPorts();

  const Context& context_;
  Beacons beacons_;
  RequestPool pool_;
  Poller poller_;
  std::vector<std::shared_ptr<Port>> ports_;
  const int fd_;
  bool can_send_ = false;  // Whether there was room for its buffers on RDMA.
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_NIC_WORKER_H_
