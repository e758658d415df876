// Options of a transport and of its workers. A bad value is refused by name,
// with InvalidArgument. The two ends of a connection need not agree on any,
// unless one names its backend.

#ifndef WEFT_TRANSPORT_OPTIONS_H_
#define WEFT_TRANSPORT_OPTIONS_H_

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/time/time.h"
#include "weft/transport/device.h"
#include "weft/transport/stats.h"

namespace weft {

// Settings of every queue pair, on UCX and verbs. Unset means the backend's
// default. A connection over TCP has no queue pair. libfabric takes the two
// depths, max_transfer_size and max_rails, and logs that it ignores the rest.
struct RdmaOptions {
  // Transfers in flight: 8 to 16384, of which UCX uses at most 2048.
  std::optional<int> send_depth = {};
  std::optional<int> receive_depth = {};  // Receive buffers: 4 to 16384.
  std::optional<int> inline_size = {};    // Bytes: 0 to 1024.
  std::optional<int> retry_count = {};    // 0 to 7.
  // The wait before each retry, rounded up to 4.096 us times a power of two.
  std::optional<absl::Duration> ack_timeout = {};
  std::optional<int> traffic_class = {};  // 0 to 255; DSCP times four.
  // Longer transfers are split: 4 KiB to 1 MiB.
  std::optional<size_t> max_transfer_size = {};

  // How many pairs of ports an endpoint stripes over: 1 to 8, which is the
  // default. The smaller of the two sides' holds. 1 turns striping and
  // fail-over off.
  std::optional<int> max_rails = {};
  // The entry of each port's GID table to use: 0 to 255. Unset: the best.
  std::optional<int> gid_index = {};
  // The InfiniBand partition, as its key: 1 to 0xffff. Unset: the port's first.
  std::optional<int> partition_key = {};
  // Whether bulk data may use PCI relaxed ordering. Unset: where it is safe.
  std::optional<bool> relaxed_ordering = {};
};

// But for the first, these are used when the backend is UCX. Setting one of
// those makes "auto" take UCX even on a host with no RDMA device.
struct UcxOptions {
  // Between processes on one host, on any backend, use shared memory: a ring
  // in place of TCP, and the mapped path for memory from Allocate.
  bool shared_memory = true;
  // Use ucp_put_nbx and ucp_get_nbx on any lane. Without RDMA, UCX emulates
  // them and checks nothing, so a stale key can corrupt its owner's memory.
  bool force_native = false;
  // UCX's own settings, without the "UCX_" prefix: {"TLS", "rc,tcp"}.
  std::vector<std::pair<std::string, std::string>> config = {};
  // The path of libucp. Empty: WEFT_UCX_LIBRARY, else the one built against.
  std::string library = {};
};

// Used when the backend is verbs.
struct VerbsOptions {
  // Memory windows per endpoint, one for each granted slice. A grant that needs
  // more than are left takes the checked path. Unused ones cost nothing.
  int max_windows = 16384;
  // Serve atomics on this transport's memory with the CPU, not the NIC. They
  // then need the owner to progress, and work through checked grants too.
  bool cpu_atomics = false;
};

// Used when the backend is libfabric. Setting either makes "auto" try libfabric
// first, even on a host with no RDMA device.
struct LibfabricOptions {
  // Such as "efa", "cxi", "verbs" or "tcp". Empty: the first of those that has
  // a usable device.
  std::string provider = {};
  // The path of libfabric. Empty: WEFT_LIBFABRIC_LIBRARY, else the system's.
  std::string library = {};
};

// Called from any thread, with a line of text. It must not call Weft.
using LogSink = std::function<void(absl::LogSeverity, std::string_view)>;

struct TransportOptions {
  // "ucx", "verbs", "libfabric", "tcp" or "auto". WEFT_BACKEND decides where
  // this says "auto".
  std::string backend = "auto";
  // Refuse to start without RDMA, and refuse a peer that would need TCP.
  bool require_rdma = false;
  // The network interfaces that may be used. Empty: all.
  std::vector<std::string> interfaces = {};
  // The RDMA devices that may be used. A filter that nothing matches is an
  // error, not a reason to use TCP.
  DeviceFilter devices = {};

  // Unread bytes that an endpoint accepts on its stream, and as many again in
  // messages, each of which counts 16 bytes more than its size: 4 KiB to 1 GiB.
  // Credits return in steps, so it may accept up to a quarter more.
  size_t window = size_t{2} << 20;
  // The largest message that an endpoint sends or accepts.
  size_t max_message_size = size_t{1} << 30;

  absl::Duration connect_timeout = absl::Seconds(10);
  // Also how long a dropped endpoint, and so a dying worker, waits for the
  // peer to take the sends that were done.
  absl::Duration close_timeout = absl::Seconds(10);
  // How long a dead peer or a cut link may go unnoticed: at least a second.
  // InfiniteDuration() turns the probes off.
  absl::Duration peer_timeout = absl::Seconds(10);

  // Receives Weft's log and UCX's. Without one, nothing is logged, but by UCX's
  // own thread, whose warnings always go to standard error.
  LogSink log = {};

  RdmaOptions rdma = {};
  UcxOptions ucx = {};
  VerbsOptions verbs = {};
  LibfabricOptions libfabric = {};

  // Hears of each send, receive, get, put and atomic that ends, on its worker's
  // thread. It must not call Weft.
  std::function<void(const OperationRecord&)> on_operation = {};
};

struct WorkerOptions {
  // How long a waiting worker polls before it sleeps, or five times as long
  // while its sleeps are short. InfiniteDuration() gives the lowest latency,
  // and burns a core.
  absl::Duration spin = absl::Microseconds(200);
};

}  // namespace weft

#endif  // WEFT_TRANSPORT_OPTIONS_H_
