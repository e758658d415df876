#include "weft/transport/internal/loop/factory.h"

#include <net/if.h>

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {
namespace {

using backend::Backend;
using backend::Fabric;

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
           CheckRange<int>("verbs.max_windows", o.verbs.max_windows, 0, 65536),
       }) {
    if (!status.ok()) return status;
  }
  if (!(o.devices.min_gbps >= 0)) {
    return absl::InvalidArgumentError("devices.min_gbps must not be negative");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Fabric>> Start(
    std::string_view name, const TransportOptions& options,
    const std::vector<Backend>& linked) {
  const auto backend =
      std::find_if(linked.begin(), linked.end(),
                   [&](const Backend& b) { return b.name == name; });
  if (backend == linked.end()) {
    return absl::UnavailableError(absl::StrFormat(
        "not linked into this program; depend on @weft//%s", name));
  }
  auto fabric = backend->create(options);
  if (fabric.ok() && !(*fabric)->has_rdma() &&
      (options.require_rdma || !options.devices.empty())) {
    const auto devices = FindDevices(options.devices, options.interfaces);
    return absl::UnavailableError(absl::StrFormat(
        "%s is set, and %s",
        options.require_rdma ? "require_rdma" : "a device filter",
        devices.ok() ? (*fabric)->Describe() + " has no RDMA transport"
                     : std::string(devices.status().message())));
  }
  return fabric;
}

Choice Chosen(std::string name, std::unique_ptr<Fabric> fabric,
              const std::string& why) {
  std::string reason = absl::StrFormat("%s (%s)", why, fabric->Describe());
  return {std::move(name), std::move(reason), std::move(fabric)};
}

absl::StatusOr<Choice> ChooseAutomatically(const TransportOptions& options,
                                           const std::vector<Backend>& linked) {
  auto ucx = Start("ucx", options, linked);
  // A mistake in the options is no reason to run on something else.
  if (absl::IsInvalidArgument(ucx.status()))
    return Annotate("ucx", ucx.status());
  if (ucx.ok() && ((*ucx)->has_rdma() ||
                   !FindDevices(options.devices, options.interfaces).ok())) {
    return Chosen("ucx", *std::move(ucx), "auto prefers UCX");
  }

  auto verbs = Start("verbs", options, linked);
  if (verbs.ok()) {
    return Chosen("verbs", *std::move(verbs),
                  ucx.ok() ? "auto fell back: UCX has no RDMA transport, "
                             "although there is a usable device"
                           : absl::StrFormat("auto fell back: ucx: %s",
                                             ucx.status().message()));
  }
  if (absl::IsInvalidArgument(verbs.status())) {
    return Annotate("verbs", verbs.status());
  }
  if (ucx.ok()) {
    return Chosen("ucx", *std::move(ucx),
                  absl::StrFormat("UCX has no RDMA transport, but auto cannot "
                                  "fall back: verbs: %s",
                                  verbs.status().message()));
  }
  return absl::UnavailableError(
      absl::StrFormat("no backend works; ucx: %s; verbs: %s",
                      ucx.status().message(), verbs.status().message()));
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

absl::StatusOr<Choice> ChooseBackend(const TransportOptions& options,
                                     const std::vector<Backend>& linked) {
  const auto is_auto = [](const std::string& name) {
    return name.empty() || name == "auto";
  };
  std::string name = Normalize(options.backend);
  std::string source = "the backend option";
  if (const char* variable = std::getenv("WEFT_BACKEND");
      is_auto(name) && variable != nullptr) {
    name = Normalize(variable);
    source = "WEFT_BACKEND";
  }
  if (is_auto(name)) return ChooseAutomatically(options, linked);

  std::string known = "auto, ucx, verbs";
  bool is_known = name == "ucx" || name == "verbs";
  for (const Backend& backend : linked) {
    is_known = is_known || backend.name == name;
    if (backend.name != "ucx" && backend.name != "verbs") {
      absl::StrAppendFormat(&known, ", %s", backend.name);
    }
  }
  if (!is_known) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s names the unknown backend %s; choose from %s",
                        source, Quote(name), known));
  }
  auto fabric = Start(name, options, linked);
  if (!fabric.ok()) return Annotate(name, fabric.status());
  return Chosen(name, *std::move(fabric), source + " names it");
}

}  // namespace weft::internal
