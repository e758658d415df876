#include "weft/ucx/acceptor.h"

#include <sys/socket.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdio>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "weft/ucx/log.h"
#include "weft/ucx/shims.h"

namespace weft::ucx {
namespace {

backend::SocketAddress ToAddress(const sockaddr_storage& storage) {
  return backend::SocketAddress(reinterpret_cast<const sockaddr*>(&storage));
}

// Runs `action` while UCX's own thread is kept out of `worker`. No call offers
// that lock, but this one holds it while it writes to its stream.
void WithWorkerLocked(ucp_worker_h worker, absl::FunctionRef<void()> action) {
  using Pending = std::optional<absl::FunctionRef<void()>>;
  Pending pending = action;
  cookie_io_functions_t functions = {};
  functions.write = [](void* cookie, const char*, size_t size) {
    Pending& own = *static_cast<Pending*>(cookie);
    if (own) (*own)();
    own.reset();
    return static_cast<ssize_t>(size);
  };
  if (FILE* const stream = fopencookie(&pending, "w", functions)) {
    std::setvbuf(stream, nullptr, _IONBF, 0);
    lib().ucp_worker_print_info(worker, stream);
    std::fclose(stream);
  }
  if (pending) action();
}

}  // namespace

Port::Port(SharedWorker worker, const LogSink& log,
           backend::CallHandler on_call)
    : worker_(std::move(worker)), log_(log), on_call_(std::move(on_call)) {}

Port::~Port() { Close(); }

absl::Status Port::Listen(const backend::SocketAddress& address) {
  ucp_listener_params_t params = {};
  params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                      UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
  params.sockaddr = {.addr = address.get(), .addrlen = address.size()};
  params.conn_handler.arg = this;
  params.conn_handler.cb = [](ucp_conn_request_h request, void* port) {
    static_cast<Port*>(port)->OnRequest(request);
  };
  const Complaint complaint(log_);
  ucp_listener_h listener = nullptr;
  ucs_status_t status =
      lib().ucp_listener_create(worker_.get(), &params, &listener);
  if (status == UCS_ERR_BUSY) {
    return absl::UnavailableError("the address is already in use");
  }
  if (status != UCS_OK)
    return absl::UnavailableError(complaint.Explain(status));
  listener_.reset(listener);

  ucp_listener_attr_t attributes = {};
  attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
  status = lib().ucp_listener_query(listener, &attributes);
  if (status != UCS_OK)
    return absl::UnavailableError(complaint.Explain(status));
  address_ = ToAddress(attributes.sockaddr);
  pending_.emplace(address_);
  return absl::OkStatus();
}

void Port::OnRequest(ucp_conn_request_h request) {
  ++calls_;
  auto call = std::make_unique<Call>(shared_from_this(), request);
  if (pending_) pending_->Pass(call->caller());
  if (!closed_) on_call_(std::move(call));
}

void Port::Close() {
  on_call_ = nullptr;
  closed_ = true;
  Finish();
}

bool Port::Finish() {
  if (closed_ && calls_ == 0 && listener_ != nullptr) {
    // UCX rejects the callers that it has not yet reported, and then unbinds.
    // If its thread takes another from rdma_cm in between, that waits for ever
    // (1.13 to 1.22).
    const CallScope scope(log_);
    const Rejecting rejecting;
    if (pending_) pending_->Shut();
    WithWorkerLocked(worker_.get(), [this] { listener_.reset(); });
    pending_.reset();
  }
  return listener_ == nullptr;
}

void Port::Settle(absl::FunctionRef<void(ucp_listener_h)> settle) {
  const CallScope scope(log_);
  settle(listener_.get());
  if (--calls_ == 0 && closed_) lib().ucp_worker_signal(worker_.get());
}

Acceptor::~Acceptor() {
  port_.Close();
  // Takes the events missed on closed sockets, where no shim drops them.
  poller_.RunUcx();
}

Call::Call(std::shared_ptr<Port> port, ucp_conn_request_h request)
    : port_(std::move(port)), request_(request) {
  ucp_conn_request_attr_t attributes = {};
  attributes.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR;
  if (lib().ucp_conn_request_query(request, &attributes) == UCS_OK) {
    caller_ = ToAddress(attributes.client_address);
  }
}

Call::~Call() {
  if (request_ == nullptr) return;
  port_->Settle([&](ucp_listener_h listener) {
    const Rejecting rejecting;
    lib().ucp_listener_reject(listener, request_);
  });
}

absl::Status Call::Answer(
    absl::FunctionRef<absl::Status(ucp_conn_request_h)> answer) {
  absl::Status status;
  port_->Settle([&](ucp_listener_h) {
    status = answer(std::exchange(request_, nullptr));
  });
  return status;
}

}  // namespace weft::ucx
