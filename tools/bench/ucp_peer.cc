// The raw ucp baseline.
//
// On TCP and RDMA it connects as Weft does: by socket address, with peer error
// handling. On shared memory it is at its fastest: by worker address, with no
// error handling, on memory that UCX allocated.

#include <ucp/api/ucp.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/tools/bench/address.h"
#include "weft/tools/bench/pages.h"
#include "weft/tools/bench/peer.h"

namespace weft::bench {
namespace {

void Check(ucs_status_t status, const char* call) {
  if (status != UCS_OK) [[unlikely]] {
    Fail(std::string(call) + ": " + ucs_status_string(status));
  }
}

// The environment is this process's own, and unlike ucp_config_modify it takes
// every setting on every version. The user's own settings win.
void Configure(const Setup& setup) {
  const auto set = [](const char* name, const char* value) {
    setenv(name, value, /*overwrite=*/0);
  };
  // UCX 1.13 probes on a UD lane. On Soft-RoCE, a later flush never ends.
  set("UCX_KEEPALIVE_INTERVAL", "inf");
  if (setup.fabric == Fabric::kTcp) {
    set("UCX_TLS", "tcp");
    set("UCX_NET_DEVICES", setup.interface.c_str());
    set("UCX_SOCKADDR_TLS_PRIORITY", "tcp");
    // As in ucx/config.cc.
    set("UCX_TCP_TX_SEG_SIZE", "256k");
    set("UCX_TCP_RX_SEG_SIZE", "256k");
  } else if (setup.fabric == Fabric::kSharedMemory) {
    // Given cross-memory attach, UCX 1.22 takes it for large puts, at a third
    // of the speed of a copy. Without it, gets and large messages are slower.
    set("UCX_TLS", setup.variant == "no-cma" ? "posix,sysv" : "sm");
    // Speeds up UCX 1.13's stream, which aborts on segments past 64 KiB.
    set("UCX_MM_SEG_SIZE", "60k");
  } else {
    set("UCX_TLS", "rc");
    set("UCX_SOCKADDR_TLS_PRIORITY", "rdmacm");
  }
}

template <class T, void (*kDestroy)(T*)>
using Owner =
    std::unique_ptr<T, std::integral_constant<void (*)(T*), kDestroy>>;

class UcpDriver final : public Driver {
 public:
  explicit UcpDriver(const Setup& setup) : setup_(setup) {
    Configure(setup);
    CreateWorker();
    MapMemory();
    if (setup.fabric == Fabric::kSharedMemory) {
      endpoint_ = ConnectByWorkerAddress();
    } else {
      FindListener();
      endpoint_ = ConnectBySocketAddress();
    }
    // A key is unpacked for the lanes that the wire-up chose.
    Greet(endpoint_);
    SwapKey();
    Report("ucx", ucp_get_version_string());
  }

  ~UcpDriver() override {
    key_.reset();
    listener_.reset();
    worker_.reset();  // Takes the endpoints with it.
    ucp_mem_unmap(context_.get(), handle_);
  }

  std::span<std::byte> memory() override { return {base_, setup_.memory}; }

  void Prepare(const Round& round) override {
    pending_.reserve(round.work.places().size() + 1);
    pause_us_ = round.pause_us;
    idle_polls_ = 0;
    transfer_ = {};
    if (round.work.places().size() > 1) {
      transfer_.op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND;
    }
    if (setup_.fabric == Fabric::kUcxRdma && round.work.one_sided()) {
      transfer_.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
      transfer_.memh = handle_;
    }
  }

  void Finish() override {
    if (pause_us_ != 0) Report("idle_polls", std::to_string(idle_polls_));
  }

  void Run(const Work& work, size_t iterations) override {
    if (!work.one_sided()) {
      while (iterations-- > 0) SendAll(work);
    } else if (work.pulls()) {
      while (iterations-- > 0) GetAll(work);
    } else {
      while (iterations-- > 0) PutAll(work);
    }
  }

  void Serve(const Work& work, size_t iterations) override {
    if (work.one_sided()) return;
    while (iterations-- > 0) ReceiveAll(work);
  }

  void Progress() override { ucp_worker_progress(worker_.get()); }

 private:
  static bool Tagged(const Work& work) {
    return work.kind() == Kind::kMessages || work.kind() == Kind::kMessageEcho;
  }

  // A put's own completion only frees its source. The flush is what says that
  // the bytes have arrived.
  void PutAll(const Work& work) {
    // Past a NIC's queue, UCX takes more work for each than a flush does.
    const size_t most = setup_.fabric == Fabric::kUcxRdma ? 256 : SIZE_MAX;
    for (std::span<const Place> rest = work.places(); !rest.empty();) {
      const size_t count = std::min(rest.size(), most);
      PutAndFlush(rest.first(count), work.size());
      rest = rest.subspan(count);
    }
  }

  void PutAndFlush(std::span<const Place> places, size_t size) {
    for (const Place place : places) {
      void* request =
          ucp_put_nbx(endpoint_, base_ + place.local, size,
                      remote_ + place.remote, key_.get(), &transfer_);
      if (Pending(request)) ucp_request_free(request);
    }
    Wait(ucp_ep_flush_nbx(endpoint_, &plain_));
  }

  void GetAll(const Work& work) {
    for (const Place place : work.places()) {
      Keep(ucp_get_nbx(endpoint_, base_ + place.local, work.size(),
                       remote_ + place.remote, key_.get(), &transfer_));
    }
    WaitForKept();
  }

  void SendAll(const Work& work) {
    const bool tagged = Tagged(work);
    for (const Place place : work.places()) {
      Keep(Send(tagged, base_ + place.local, work.size(), transfer_));
    }
    Wait(work.echoed()
             ? Receive(tagged, base_ + work.echo_offset(), work.size())
             : Receive(tagged, &answer_, sizeof(answer_)));
    WaitForKept();
  }

  void ReceiveAll(const Work& work) {
    const bool tagged = Tagged(work);
    // Receives that are posted ahead spare UCX a copy.
    const size_t step = tagged ? work.size() : work.lap();
    for (size_t done = 0; done < work.total(); done += step) {
      Keep(Receive(tagged, base_ + done % work.lap(),
                   std::min(step, work.total() - done)));
    }
    WaitForKept();
    Wait(work.echoed() ? Send(tagged, base_, work.size(), plain_)
                       : Send(tagged, &answer_, sizeof(answer_), plain_));
  }

  void* Send(bool tagged, const void* data, size_t size,
             const ucp_request_param_t& param) {
    return tagged ? ucp_tag_send_nbx(endpoint_, data, size, 0, &param)
                  : ucp_stream_send_nbx(endpoint_, data, size, &param);
  }

  void* Receive(bool tagged, void* data, size_t size) {
    return tagged ? ucp_tag_recv_nbx(worker_.get(), data, size, 0,
                                     ~ucp_tag_t{0}, &plain_)
                  : ReceiveStream(endpoint_, data, size);
  }

  static void* ReceiveStream(ucp_ep_h endpoint, void* data, size_t size) {
    static const ucp_request_param_t kWaitAll = [] {
      ucp_request_param_t param = {};
      param.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
      param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
      return param;
    }();
    size_t received;
    return ucp_stream_recv_nbx(endpoint, data, size, &received, &kWaitAll);
  }

  static bool Pending(void* request) {
    if (request == nullptr) return false;
    if (UCS_PTR_IS_ERR(request)) Check(UCS_PTR_STATUS(request), "ucp call");
    return true;
  }

  void Wait(void* request) {
    if (!Pending(request)) return;
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
      if (pause_us_ != 0) WeftBenchPause(pause_us_);
      if (ucp_worker_progress(worker_.get()) == 0) ++idle_polls_;
    }
    Check(status, "ucp request");
    ucp_request_free(request);
  }

  void Keep(void* request) {
    if (Pending(request)) pending_.push_back(request);
  }

  void WaitForKept() {
    for (void* request : pending_) Wait(request);
    pending_.clear();
  }

  void CreateWorker() {
    ucp_params_t params = {};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_RMA | UCP_FEATURE_STREAM | UCP_FEATURE_TAG;
    ucp_context_h context;
    Check(ucp_init(&params, nullptr, &context), "ucp_init");
    context_.reset(context);

    ucp_worker_params_t worker_params = {};
    worker_params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    worker_params.thread_mode = UCS_THREAD_MODE_SINGLE;
    ucp_worker_h worker;
    Check(ucp_worker_create(context, &worker_params, &worker),
          "ucp_worker_create");
    worker_.reset(worker);
  }

  void MapMemory() {
    ucp_mem_map_params_t params = {};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                        UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                        UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    params.length = setup_.memory;
    if (setup_.fabric == Fabric::kSharedMemory) {
      params.flags = UCP_MEM_MAP_ALLOCATE;
    } else {
      params.address = pages_.emplace(setup_.memory).data();
    }
    Check(ucp_mem_map(context_.get(), &params, &handle_), "ucp_mem_map");
    ucp_mem_attr_t attributes = {};
    attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    Check(ucp_mem_query(handle_, &attributes), "ucp_mem_query");
    base_ = static_cast<std::byte*>(attributes.address);
  }

  ucp_ep_h CreateEndpoint(const ucp_ep_params_t& params) {
    ucp_ep_h endpoint;
    Check(ucp_ep_create(worker_.get(), &params, &endpoint), "ucp_ep_create");
    return endpoint;
  }

  ucp_ep_h ConnectByWorkerAddress() {
    ucp_address_t* own;
    size_t size;
    Check(ucp_worker_get_address(worker_.get(), &own, &size),
          "ucp_worker_get_address");
    setup_.partner.Send({reinterpret_cast<char*>(own), size});
    ucp_worker_release_address(worker_.get(), own);

    const std::string theirs = setup_.partner.Receive();
    ucp_ep_params_t params = {};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t*>(theirs.data());
    return CreateEndpoint(params);
  }

  // The target listens, and the initiator learns where.
  void FindListener() {
    if (setup_.initiator()) {
      address_ = Address::Parse(setup_.address, setup_.partner.Receive());
      return;
    }
    address_ = Address::Parse(setup_.address, "0");
    ucp_listener_params_t params = {};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                        UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr = {address_.get(), address_.size};
    params.conn_handler.arg = this;
    params.conn_handler.cb = [](ucp_conn_request_h request, void* self) {
      static_cast<UcpDriver*>(self)->callers_.push_back(request);
    };
    ucp_listener_h listener;
    Check(ucp_listener_create(worker_.get(), &params, &listener),
          "ucp_listener_create");
    listener_.reset(listener);

    ucp_listener_attr_t attributes = {};
    attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
    Check(ucp_listener_query(listener, &attributes), "ucp_listener_query");
    address_.storage = attributes.sockaddr;
    setup_.partner.Send(address_.Port());
  }

  ucp_ep_h ConnectBySocketAddress() {
    ucp_ep_params_t params = {};
    params.field_mask =
        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.cb = [](void*, ucp_ep_h, ucs_status_t status) {
      Check(status, "ucp endpoint");
    };
    if (setup_.initiator()) {
      params.field_mask |=
          UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
      params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
      params.sockaddr = {address_.get(), address_.size};
    } else {
      while (callers_.empty()) Progress();
      params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
      params.conn_request = callers_.back();
      callers_.pop_back();
    }
    return CreateEndpoint(params);
  }

  // Bytes in both directions complete the wire-up.
  void Greet(ucp_ep_h endpoint) {
    uint64_t theirs;
    Keep(ucp_stream_send_nbx(endpoint, &answer_, sizeof(answer_), &plain_));
    Wait(ReceiveStream(endpoint, &theirs, sizeof(theirs)));
    WaitForKept();
  }

  void SwapKey() {
    if (setup_.initiator()) {
      while (!setup_.partner.Readable(0)) Progress();
      remote_ = std::stoull(setup_.partner.Receive());
      ucp_rkey_h key;
      Check(
          ucp_ep_rkey_unpack(endpoint_, setup_.partner.Receive().data(), &key),
          "ucp_ep_rkey_unpack");
      key_.reset(key);
      return;
    }
    void* packed;
    size_t size;
    Check(ucp_rkey_pack(context_.get(), handle_, &packed, &size),
          "ucp_rkey_pack");
    setup_.partner.Send(std::to_string(reinterpret_cast<uintptr_t>(base_)));
    setup_.partner.Send({static_cast<char*>(packed), size});
    ucp_rkey_buffer_release(packed);
  }

  const Setup& setup_;
  std::optional<Pages> pages_;
  Owner<ucp_context, ucp_cleanup> context_;
  Owner<ucp_worker, ucp_worker_destroy> worker_;
  Owner<ucp_listener, ucp_listener_destroy> listener_;
  Owner<ucp_rkey, ucp_rkey_destroy> key_;
  ucp_mem_h handle_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  Address address_;
  std::vector<ucp_conn_request_h> callers_;

  std::byte* base_ = nullptr;
  uint64_t remote_ = 0;
  uint64_t answer_ = 0;
  const ucp_request_param_t plain_ = {};
  ucp_request_param_t transfer_ = {};
  std::vector<void*> pending_;
  unsigned pause_us_ = 0;
  size_t idle_polls_ = 0;
};

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  return weft::bench::RunPeer<weft::bench::UcpDriver>(argc, argv);
}
