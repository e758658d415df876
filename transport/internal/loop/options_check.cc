#include "weft/transport/internal/loop/options_check.h"

#include <net/if.h>

#include <climits>
#include <cstddef>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {
namespace {

template <class T>
absl::Status CheckRange(const char* name, std::optional<T> value, T least,
                        T most) {
  if (!value.has_value() || (least <= *value && *value <= most)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is %d, and must be from %d to %d", name, *value, least, most));
}

absl::Status CheckAtLeast(const char* name, std::optional<absl::Duration> value,
                          absl::Duration least) {
  if (!value.has_value() || *value >= least) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is %s, and must be at least %s", name, absl::FormatDuration(*value),
      absl::FormatDuration(least)));
}

absl::Status CheckNumbers(const TransportOptions& o) {
  const RdmaOptions& rdma = o.rdma;
  const absl::Duration millisecond = absl::Milliseconds(1);
  for (const absl::Status& status : {
           CheckRange<size_t>("window", o.window, kMinWindow, kMaxWindow),
           CheckRange<size_t>("max_message_size", o.max_message_size, 0,
                              size_t{1} << 48),
           CheckAtLeast("connect_timeout", o.connect_timeout, millisecond),
           CheckAtLeast("close_timeout", o.close_timeout, millisecond),
           CheckAtLeast("peer_timeout", o.peer_timeout, absl::Seconds(1)),
           CheckRange("devices.port", o.devices.port, 1, 255),
           CheckRange("devices.numa_node", o.devices.numa_node, 0, INT_MAX),
           CheckRange("rdma.send_depth", rdma.send_depth, 8, 16384),
           CheckRange("rdma.receive_depth", rdma.receive_depth, 4, 16384),
           CheckRange("rdma.inline_size", rdma.inline_size, 0, 1024),
           CheckRange("rdma.retry_count", rdma.retry_count, 0, 7),
           CheckAtLeast("rdma.ack_timeout", rdma.ack_timeout,
                        absl::Microseconds(1)),
           CheckRange("rdma.traffic_class", rdma.traffic_class, 0, 255),
           CheckRange<size_t>("rdma.max_transfer_size", rdma.max_transfer_size,
                              4 << 10, 1 << 20),
           CheckRange("rdma.max_rails", rdma.max_rails, 1, 8),
           CheckRange("rdma.gid_index", rdma.gid_index, 0, 255),
           CheckRange("rdma.partition_key", rdma.partition_key, 1, 0xffff),
           CheckRange<int>("verbs.max_windows", o.verbs.max_windows, 0, 65536),
       }) {
    if (!status.ok()) return status;
  }
  if (!(o.devices.min_gbps >= 0)) {
    return absl::InvalidArgumentError("devices.min_gbps must not be negative");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TransportOptions> CheckOptions(TransportOptions options) {
  if (absl::Status status = CheckNumbers(options); !status.ok()) return status;
  for (std::string& name : options.interfaces) {
    name = std::string(Trim(name));
    if (if_nametoindex(name.c_str()) == 0 &&
        if_nametoindex(Normalize(name).c_str()) != 0) {
      name = Normalize(name);
    }
    if (name.find('\0') != std::string::npos ||
        if_nametoindex(name.c_str()) == 0) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "interfaces: this host has no network interface %s", Quote(name)));
    }
  }
  return options;
}

}  // namespace weft::internal
