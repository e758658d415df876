#include "weft/ucx/config.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "weft/transport/internal/host/ports.h"
#include "weft/transport/internal/host/retries.h"

namespace weft::ucx {
namespace {

// From this version on, ucp_config_modify knows each transport's own prefix.
constexpr unsigned kFirstMinorWithPrefixes = 16;

constexpr int kDefaultTransfers = 256;
// A ConnectX send queue holds 8192 of UCX's work requests.
constexpr int kMaxTransfers = 2048;
// The segments that UCX may send before the peer gives it credit. This is its
// own default.
constexpr int kSendWindow = 512;
// For credits, probes, and the flush that cancels the rest.
constexpr int kSpareRequests = 64;

std::string Microseconds(absl::Duration duration) {
  return absl::StrCat(absl::ToInt64Microseconds(duration), "us");
}

class Chooser {
 public:
  explicit Chooser(const Host& host) : host_(host) {}

  void Demand(std::string name, const absl::AlphaNum& value) {
    settings_.emplace_back(std::move(name), absl::StrCat(value));
  }

  void DemandIfSet(std::string name, const std::optional<int>& value) {
    if (value.has_value()) Demand(std::move(name), *value);
  }

  // The user can write RC_TIMEOUT as TIMEOUT or as RC_VERBS_TIMEOUT too.
  void Prefer(const std::string& family, const std::string& stem,
              const absl::AlphaNum& value) {
    for (const std::string& variable : host_.variables) {
      if (variable == stem ||
          (!family.empty() && variable.starts_with(family) &&
           variable.ends_with("_" + stem))) {
        return;
      }
    }
    Demand(family + stem, value);
  }

  Settings Finish() { return std::move(settings_); }

 private:
  const Host& host_;
  Settings settings_;
};

void ChooseRetries(const TransportOptions& options, const Host& host,
                   Chooser& chooser) {
  using enum internal::NicKind;
  // On Soft-RoCE, the eighth try that is not made lengthens none of the others.
  const internal::Retries retries =
      host.has_soft_roce
          ? internal::ChooseRetries(kSoftware, options.rdma,
                                    options.peer_timeout / 8 * 7)
          : internal::ChooseRetries(host.has_connectx ? kConnectX : kOther,
                                    options.rdma, options.peer_timeout);
  const std::string timeout = Microseconds(retries.timeout());
  chooser.Prefer("RC_", "TIMEOUT", timeout);
  chooser.Prefer("RC_", "RETRY_COUNT", retries.count);
  if (options.rdma.ack_timeout) chooser.Demand("RC_TIMEOUT", timeout);
  chooser.DemandIfSet("RC_RETRY_COUNT", options.rdma.retry_count);
}

// By default each worker pins 45 MiB of buffers, to keep up with a NIC.
void ChooseSmallPools(Chooser& chooser) {
  // Devices round one more than this up to a power of two.
  chooser.Prefer("RC_", "RX_QUEUE_LEN", 255);
  chooser.Prefer("RC_", "RX_BUFS_GROW", 288);
  chooser.Prefer("RC_", "TX_BUFS_GROW", 64);
  chooser.Prefer("", "ALLOC", "md,mmap,heap");  // Huge pages round each up.
}

// A forced close leaves the queue pair live for as long as its send queue, or
// the worker's completion queue, is full. So one link must never fill either.
void ChooseSendQueue(const RdmaOptions& rdma, Chooser& chooser) {
  // A flush can follow each transfer.
  const int length = 2 * TransfersInFlight(rdma) + kSendWindow + kSpareRequests;
  chooser.Demand("RC_FC_WND_SIZE", kSendWindow);
  chooser.Demand("RC_TX_QUEUE_LEN", length);
  chooser.Demand("RC_TX_CQ_LEN", std::max(4096, 2 * length));
}

void ChooseQueuePairs(const RdmaOptions& rdma, Chooser& chooser) {
  ChooseSendQueue(rdma, chooser);
  chooser.DemandIfSet("RC_RX_QUEUE_LEN", rdma.receive_depth);
  if (rdma.receive_depth.has_value()) {
    // UCX refills the queue only in whole batches.
    chooser.Demand("RC_RX_MAX_BATCH",
                   std::clamp(*rdma.receive_depth / 4, 1, 16));
  }
  chooser.DemandIfSet("RC_TX_MIN_INLINE", rdma.inline_size);
  chooser.DemandIfSet("IB_TRAFFIC_CLASS", rdma.traffic_class);
  chooser.DemandIfSet("IB_GID_INDEX", rdma.gid_index);
  if (rdma.partition_key.has_value()) {
    chooser.Demand("IB_PKEY",
                   absl::StrCat("0x", absl::Hex(*rdma.partition_key &
                                                internal::kPartitionBits)));
  }
}

}  // namespace

bool AllowsTcp(const TransportOptions& options, const Host& host) {
  return !options.require_rdma && (options.backend == "ucx" || !host.has_rdma);
}

// The move may be to a bridge that leads nowhere. But without rdma_cm, it is
// the only way on to RDMA.
bool UsesAllDevices(const TransportOptions& options, const Host& host) {
  bool all = host.has_rdma && !host.has_rdma_cm;
  for (const auto& [name, value] : options.ucx.config) {
    if (name != "CM_USE_ALL_DEVICES") continue;
    all = absl::EqualsIgnoreCase(value, "on") ||
          (absl::SimpleAtob(value, &all) && all);
  }
  return all;
}

Settings ChooseSettings(const TransportOptions& options, const Host& host) {
  Chooser chooser(host);
  const bool tcp = AllowsTcp(options, host);
  // In peer-failure mode UCX sends nothing through shared memory, but every
  // worker would still fill megabytes of /dev/shm for it.
  // On UD the peer's software must acknowledge what is sent, which holds up
  // every later flush, and times out only after 30 s.
  // UCX 1.22 would still open UD to help RC connect, which rdma_cm makes
  // needless, and abort when a Soft-RoCE port goes down.
  // DC would cost a link its native path: see Lanes::severable.
  // A peer's mapping through cuda_ipc would outlive the key.
  // gdr_copy's key is an address, which would pass for a NIC's that is reused.
  chooser.Prefer(
      "", "TLS",
      absl::StrCat("^sm,self,cuda_ipc,gdr_copy", host.has_rdma ? ",ud,dc" : "",
                   host.has_rdma_cm ? ",ud:aux" : "", tcp ? "" : ",tcp"));
  // A second rail could be TCP, and would cost a link its native path.
  chooser.Prefer("", "MAX_RNDV_RAILS", 1);
  chooser.Prefer("", "CM_REUSEADDR", "y");
  chooser.Prefer("TCP_", "CONN_NB", "y");
  // A disconnect discards what has not been read. With these, each poll reads
  // from every socket before it looks at disconnects.
  chooser.Prefer("", "ADAPTIVE_PROGRESS", "n");
  chooser.Prefer("TCP_", "MAX_POLL", 1024);
  // Weft's socket watches the peer, and Link::Tick probes RDMA.
  chooser.Prefer("", "KEEPALIVE_INTERVAL", "inf");
  chooser.Prefer("TCP_", "KEEPIDLE", "inf");
  if (host.has_rdma) ChooseRetries(options, host, chooser);
  // Otherwise a get of up to 64 bytes cannot go straight into a GPU, and UCX
  // has the peer's CPU serve it, with no check of the key.
  if (host.has_rdma && host.may_use_gpus) {
    chooser.Demand("RC_TX_INLINE_RESP", 0);
  }
  if (host.has_soft_roce || host.short_of_locked_memory) {
    ChooseSmallPools(chooser);
  }

  // With none of these present, UCX 1.13 aborts as it listens.
  chooser.Demand("SOCKADDR_TLS_PRIORITY", !host.has_rdma_cm ? "tcp"
                                          : tcp             ? "rdmacm,tcp"
                                                            : "rdmacm");
  chooser.Demand("CM_USE_ALL_DEVICES",
                 UsesAllDevices(options, host) ? "y" : "n");
  // Peers must agree on these: UCX 1.13 does not negotiate them, and overruns
  // its buffer when a segment is larger than it expects.
  chooser.Demand("TCP_TX_SEG_SIZE", kTcpSegmentSize);
  chooser.Demand("TCP_RX_SEG_SIZE", kTcpSegmentSize);
  // A cache keeps a key alive after its memory has been given back.
  chooser.Demand("RCACHE_ENABLE", "n");
  chooser.Demand("IB_REG_METHODS", "direct");  // The second cache of UCX 1.13.
  // See CheckOrdering. UCX 1.13 wants "off" and 1.22 "no", but both take this.
  chooser.Demand("IB_PCI_RELAXED_ORDERING", "n");
  // All senders share one queue, which one that is killed can wedge.
  chooser.Demand("MM_ERROR_HANDLING", "n");
  // Soft-RoCE reports a queue pair's last work request twice, on which UCX 1.13
  // aborts and 1.22 queues a clean-up twice. Without the reports, a closed
  // queue pair stays until its worker is destroyed.
  if (host.has_soft_roce) chooser.Demand("IB_ASYNC_EVENTS", "n");

  // A rail's get vouches only for the puts on its own queue pair. An endpoint
  // has as many of those as the side that wants fewer.
  if (host.has_rails) chooser.Demand("IB_NUM_PATHS", 1);

  if (!host.net_devices.empty()) {
    chooser.Demand("NET_DEVICES", absl::StrJoin(host.net_devices, ","));
  }
  if (host.has_rdma) ChooseQueuePairs(options.rdma, chooser);
  return chooser.Finish();
}

// From 1.13 to 1.22, the setting covers all host memory of a context. An
// endpoint's flush only waits for the NIC's acknowledgement. A weak fence gives
// the strict key to the next work request alone, which may be an earlier put
// that was queued, or only the first part of one. A strong fence blocks.
absl::Status CheckOrdering(const RdmaOptions& rdma) {
  if (!rdma.relaxed_ordering.value_or(false)) return absl::OkStatus();
  return absl::UnavailableError(
      "rdma.relaxed_ordering cannot be true on UCX, which has no way to keep "
      "every put behind a fence from passing an earlier one; use \"verbs\"");
}

int TransfersInFlight(const RdmaOptions& rdma) {
  return std::min(rdma.send_depth.value_or(kDefaultTransfers), kMaxTransfers);
}

// UCX 1.13 matches a name against each transport's table without the table's
// own prefix, and accepts in silence a name that matches nothing.
absl::StatusOr<std::vector<std::string>> Spellings(const std::string& name,
                                                   unsigned minor) {
  std::vector<std::string> names = {name};
  if (minor >= kFirstMinorWithPrefixes || name.ends_with("_DEVICES")) {
    return names;
  }
  for (const std::string_view prefix : {"TCP_CM_", "TCP_", "IB_"}) {
    if (!name.starts_with(prefix)) continue;
    // The bare SEG_SIZE is another setting, and IB_SEG_SIZE works as it is.
    if (name != "IB_SEG_SIZE") names.push_back(name.substr(prefix.size()));
    return names;
  }
  for (const std::string_view prefix :
       {"RC_VERBS_", "RC_MLX5_", "DC_MLX5_", "UD_VERBS_", "UD_MLX5_",
        "RDMA_CM_", "POSIX_", "SYSV_", "CMA_", "SELF_"}) {
    if (!name.starts_with(prefix)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "UCX 1.", minor, " takes it only from the environment, as UCX_", name,
        "; or use the name for its whole family, such as RC_TIMEOUT"));
  }
  return names;
}

bool IsDocumented(std::string_view manual, const std::string& name) {
  // As a setting, or in the list of those that a setting inherits from.
  for (const char* end : {"=", ",", "\n"}) {
    if (manual.find(absl::StrCat("UCX_", name, end)) != manual.npos) {
      return true;
    }
  }
  return false;
}

}  // namespace weft::ucx
