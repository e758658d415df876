// Listening, and the callers that have not been answered.

#ifndef WEFT_UCX_ACCEPTOR_H_
#define WEFT_UCX_ACCEPTOR_H_

#include <ucp/api/ucp.h>

#include <atomic>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "weft/transport/backend.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"
#include "weft/ucx/library.h"
#include "weft/ucx/pending_callers.h"
#include "weft/ucx/poller.h"

namespace weft::ucx {

// A UCX listener. Its connection requests point into it and into its worker, so
// every Call shares it, and it stays bound until the last one has gone.
//
// The listener may be destroyed only where its worker is not being polled. The
// engine therefore holds a share too, which it drops once the port is finished.
//
// UCX (1.13 to 1.22) takes a listener for an endpoint, and crashes, if rdma_cm
// reports that its device has been removed. So none should be kept for long.
class Port : public std::enable_shared_from_this<Port> {
 public:
  Port(SharedWorker worker, const LogSink& log, backend::CallHandler on_call);
  ~Port();

  // These are for the engine's thread.
  absl::Status Listen(const backend::SocketAddress& address);
  const backend::SocketAddress& address() const { return address_; }
  // Rejects all later callers, and unbinds if none is waiting.
  void Close();
  // Unbinds a closed port whose last call has gone. True if it is unbound.
  bool Finish();

  // Answers or rejects one of the port's requests by running `settle`, on any
  // thread.
  void Settle(absl::FunctionRef<void(ucp_listener_h)> settle);

 private:
  void OnRequest(ucp_conn_request_h request);

  const SharedWorker worker_;
  const LogSink& log_;
  backend::CallHandler on_call_;
  backend::SocketAddress address_;

  std::optional<PendingCallers> pending_;
  Owned<ucp_listener, &Library::ucp_listener_destroy> listener_;
  // Not under a mutex: UCX holds its worker's lock when it brings a request,
  // and takes that lock when it is given one back.
  std::atomic<int> calls_ = 0;
  std::atomic<bool> closed_ = false;
};

class Acceptor final : public backend::Acceptor {
 public:
  Acceptor(Port& port, Poller& poller) : port_(port), poller_(poller) {}
  ~Acceptor() override;

  backend::SocketAddress address() const override { return port_.address(); }

 private:
  Port& port_;
  Poller& poller_;
};

class Call final : public backend::Call {
 public:
  Call(std::shared_ptr<Port> port, ucp_conn_request_h request);
  ~Call() override;

  backend::SocketAddress caller() const override { return caller_; }
  const backend::SocketAddress& callee() const { return port_->address(); }

  // Hands the request to `answer`, which uses it up.
  absl::Status Answer(
      absl::FunctionRef<absl::Status(ucp_conn_request_h)> answer);

 private:
  const std::shared_ptr<Port> port_;
  ucp_conn_request_h request_;
  backend::SocketAddress caller_;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_ACCEPTOR_H_
