#include "weft/ucx/context.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/host/device_list.h"
#include "weft/transport/internal/host/gpu.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/internal/host/limits.h"
#include "weft/transport/internal/host/rdma_address.h"
#include "weft/ucx/config.h"
#include "weft/ucx/log.h"
#include "weft/ucx/shims.h"

namespace weft::ucx {
namespace {

constexpr unsigned kOldestMinor = 13;
// Earlier versions need the caller to have the GPU's context current. Before
// 1.16, a put or get also takes all memory for the host's, and copies it.
constexpr unsigned kOldestMinorForCuda = 19;
// Room for UCX's own pools of buffers, on many ports and workers.
constexpr uint64_t kPlentyOfLockedMemory = uint64_t{1} << 30;
// For its thread, and while it looks at each device.
constexpr int kDescriptorsToStart = 16;

std::vector<std::string> ActiveInterfaces() {
  std::vector<std::string> names;
  const auto all = internal::ListInterfaceAddresses();
  if (!all.ok()) return names;
  for (const internal::InterfaceAddress& own : *all) {
    if (own.running && own.address.family() == AF_INET)
      names.push_back(own.interface);
  }
  return names;
}

// Only a device that is made in software names a parent interface.
bool IsSoftRoce(const Device& port) {
  const std::string path =
      absl::StrCat("/sys/class/infiniband/", port.name, "/parent");
  return access(path.c_str(), F_OK) == 0;
}

bool IsConnectX(const Device& port) {
  std::string vendor;
  std::ifstream(
      absl::StrCat("/sys/class/infiniband/", port.name, "/device/vendor")) >>
      vendor;
  return vendor == "0x15b3";
}

absl::StatusOr<Host> SurveyHost(
    const TransportOptions& options,
    const absl::StatusOr<std::vector<Device>>& ports) {
  const bool filtered = !options.devices.empty();
  if (!ports.ok() && options.require_rdma) {
    return absl::UnavailableError(
        absl::StrCat("require_rdma is set, and ", ports.status().message()));
  }
  if (!ports.ok() && filtered) return ports.status();

  Host host = {.net_devices = options.interfaces, .has_rdma = ports.ok()};
  host.may_use_gpus = internal::gpu_runtime != nullptr;
  // One list restricts both kinds of device.
  if (filtered && host.net_devices.empty()) {
    host.net_devices = ActiveInterfaces();
  }
  const bool restricted = filtered || !host.net_devices.empty();
  for (const Device& port : ports.value_or(std::vector<Device>())) {
    host.has_soft_roce |= IsSoftRoce(port);
    host.has_connectx |= IsConnectX(port);
    if (restricted)
      host.net_devices.push_back(absl::StrCat(port.name, ":", port.port));
  }
  host.has_rdma_cm =
      ports.ok() && access("/dev/infiniband/rdma_cm", R_OK | W_OK) == 0 &&
      internal::ChooseRdmaAddress(*ports, options.interfaces).ok();
  host.short_of_locked_memory =
      internal::LockedMemoryLimit() < kPlentyOfLockedMemory;

  constexpr std::string_view kPrefix = "UCX_";
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    std::string_view variable = *entry;
    if (!variable.starts_with(kPrefix)) continue;
    variable.remove_prefix(kPrefix.size());
    host.variables.emplace_back(variable.substr(0, variable.find('=')));
  }
  return host;
}

absl::Status Apply(ucp_config_t* config, unsigned minor, const LogSink& log,
                   const std::string& name, const std::string& value) {
  const absl::StatusOr<std::vector<std::string>> names = Spellings(name, minor);
  if (!names.ok()) return names.status();
  const Complaint complaint(log);
  for (const std::string& spelling : *names) {
    const ucs_status_t status =
        lib().ucp_config_modify(config, spelling.c_str(), value.c_str());
    if (status != UCS_OK) {
      return absl::InvalidArgumentError(absl::StrCat(
          "UCX refuses the name or the value: ", complaint.Explain(status)));
    }
  }
  return absl::OkStatus();
}

absl::Status BadSetting(const std::string& name, absl::string_view why) {
  return absl::InvalidArgumentError(
      absl::StrCat("ucx.config \"", absl::CEscape(name), "\": ", why));
}

bool NamesAManager(const std::string& list, std::string_view report) {
  const std::vector<std::string> names = absl::StrSplit(list, ',');
  return std::ranges::any_of(names, [&](const std::string& name) {
    return name == "*" || name == "tcp" ||
           (name == "rdmacm" && HasComponent(report, name));
  });
}

// UCX 1.13 accepts any name. Its list of settings is complete only once a
// context has loaded the transports.
absl::Status CheckNames(const Settings& settings) {
  if (settings.empty()) return absl::OkStatus();
  const std::string manual = Printed([](FILE* stream) {
    // UCX 1.22 takes a filter as well, which older versions never look at.
    using Print =
        void (*)(FILE*, const char*, int, ucs_list_link_t*, const char* filter);
    const auto print = reinterpret_cast<Print>(
        reinterpret_cast<void (*)()>(lib().ucs_config_parser_print_all_opts));
    print(stream, "UCX_",
          UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_DOC |
              UCS_CONFIG_PRINT_HIDDEN,
          lib().ucs_config_global_list, nullptr);
  });
  for (const auto& [name, value] : settings) {
    if (!IsDocumented(manual, name)) {
      return BadSetting(name, "UCX has no such setting; see `ucx_info -f`");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Context>> Context::Create(
    const TransportOptions& options) {
  absl::Status status =
      internal::CheckFreeDescriptors("UCX", kDescriptorsToStart);
  if (status.ok()) status = LoadLibrary(options.ucx.library);
  if (!status.ok()) return status;
  InstallLogHandler();
  auto context = std::make_unique<Context>(options);
  status = context->Start();
  if (!status.ok()) return status;
  return context;
}

absl::StatusOr<std::unique_ptr<Context>> Context::Part(
    uint8_t device, std::vector<Device> ports,
    std::vector<std::string> net_devices, bool has_rails) const {
  absl::Status room =
      internal::CheckFreeDescriptors("UCX", kDescriptorsToStart);
  if (!room.ok()) return room;
  auto part = std::make_unique<Context>(options_);
  part->minor_ = minor_;
  part->device_ = device;
  part->is_part_ = true;
  part->ports_ = std::move(ports);
  part->host_ = host_;
  part->host_.net_devices = std::move(net_devices);
  part->host_.has_rails = has_rails;
  const CallScope scope(log());
  const absl::StatusOr<std::string> report = part->Initialise();
  if (!report.ok()) return report.status();
  part->lanes_ = ParseContextLanes(*report);
  if (!part->lanes_.any_rdma) return CannotStart("has no RDMA transport on it");
  return part;
}

Context::~Context() {
  const CallScope scope(log());
  context_.reset();
}

void Context::WarnLeftOut(const std::string& device,
                          const absl::Status& why) const {
  if (!log()) return;
  log()(absl::LogSeverity::kWarning,
        absl::StrCat(device, " is left out: ", why.message()));
}

void Context::PrepareForTcp() const {
  if (options_.backend == "ucx" && !options_.require_rdma) InstallShims();
}

absl::Status Context::CheckCuda() const {
  const auto cannot = [](std::string_view why) {
    return absl::UnimplementedError(
        absl::StrCat("UCX ", lib().ucp_get_version_string(), " ",
                     std::string(why), Restrictions()));
  };
  if (!lanes_.any_rdma) return cannot("has no RDMA transport here");
  ucp_context_attr_t attributes = {};
  attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
  lib().ucp_context_query(get(), &attributes);
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  lib().ucp_get_version(&major, &minor, &release);
  if ((attributes.memory_types >> UCS_MEMORY_TYPE_CUDA & 1) == 0 ||
      minor < kOldestMinorForCuda) {
    return cannot(
        "cannot put and get a GPU's memory: install UCX 1.19 or later, built "
        "with CUDA, and leave its cuda_copy transport on; or use the verbs "
        "backend");
  }
  if (!new_protocols_) {
    return cannot(
        "would have the CPU copy a GPU's memory: leave PROTO_ENABLE on");
  }
  if (lanes_.cuda_ipc) {
    return cannot(
        "could not take a GPU's memory back from a peer: leave cuda_ipc out of "
        "TLS");
  }
  if (options_.ucx.force_native) {
    return cannot("takes no GPU's memory with ucx.force_native");
  }
  return absl::OkStatus();
}

// Another program's settings are the likeliest cause.
absl::Status Context::CannotStart(const std::string& why) const {
  return absl::UnavailableError(absl::StrCat(
      "UCX ", lib().ucp_get_version_string(), " ", why, Restrictions()));
}

std::string Context::Restrictions() {
  std::string text;
  for (const char* name : {"UCX_TLS", "UCX_NET_DEVICES", "UCX_MODULES"}) {
    if (const char* const value = std::getenv(name)) {
      absl::StrAppend(&text, "; the environment has ", name, "=",
                      internal::Quote(value));
    }
  }
  return text;
}

absl::Status Context::Start() {
  const CallScope scope(log());
  unsigned major = 0;
  unsigned release = 0;
  lib().ucp_get_version(&major, &minor_, &release);
  if (major != 1 || minor_ < kOldestMinor) {
    return CannotStart("is not 1.13 or a later 1.x");
  }
  const absl::StatusOr<std::vector<Device>> ports =
      internal::FindQueuePairDevices(options_);
  const absl::StatusOr<Host> host = SurveyHost(options_, ports);
  if (!host.ok()) return host.status();
  host_ = *host;
  if (host_.has_rdma) {
    if (absl::Status fit = CheckOrdering(options_.rdma); !fit.ok()) return fit;
  }
  if (ports.ok()) ports_ = *ports;
  if (!host_.has_rdma) PrepareForTcp();

  absl::StatusOr<std::string> report = Initialise();
  if (report.ok() && host_.has_rdma_cm && !HasComponent(*report, "rdmacm")) {
    host_.has_rdma_cm = false;
    report = Initialise();
  }
  if (report.ok() && host_.has_rdma && AllowsTcp(options_, host_) &&
      !ParseContextLanes(*report).any_rdma) {
    host_.has_rdma = host_.has_rdma_cm = false;
    PrepareForTcp();
    report = Initialise();
  }
  if (!report.ok()) return report.status();
  lanes_ = ParseContextLanes(*report);
  if (lanes_.transports.empty()) {
    return CannotStart("has no network transport");
  }
  if (options_.require_rdma && !lanes_.any_rdma) {
    return CannotStart(absl::StrCat("has only ", lanes_.transports,
                                    ", and require_rdma is set"));
  }
  if (lanes_.any_rdma && !host_.has_rdma_cm && !AllowsTcp(options_, host_)) {
    return CannotStart(
        "cannot use rdma_cm, which needs its module, /dev/infiniband/rdma_cm "
        "and an IP address on an RDMA port; the verbs backend needs no "
        "address");
  }
  for (const auto& [key, value] : options_.ucx.config) {
    if (key == "SOCKADDR_TLS_PRIORITY" && !NamesAManager(value, *report)) {
      return BadSetting(key, "this UCX has none of those, on this host");
    }
  }
  return CheckNames(options_.ucx.config);
}

absl::StatusOr<std::string> Context::Initialise() {
  context_.reset();
  Complaint complaint(log());
  // UCX 1.13 warns that a transport is not available even if it was named only
  // to be left out, as all in Weft's own list are.
  if (std::ranges::count(host_.variables, "TLS") == 0 &&
      std::ranges::none_of(options_.ucx.config, [](const auto& setting) {
        return setting.first == "TLS";
      })) {
    complaint.Ignore("transport");
  }
  ucp_config_t* config = nullptr;
  ucs_status_t status = lib().ucp_config_read(nullptr, nullptr, &config);
  if (status != UCS_OK) {
    return CannotStart("refuses its environment: " + complaint.Explain(status));
  }
  const Owned<ucp_config_t, &Library::ucp_config_release> owner(config);
  for (const auto& [key, value] : ChooseSettings(options_, host_)) {
    // A version or a build that lacks a setting lacks what it controls.
    Apply(config, minor_, log(), key, value).IgnoreError();
  }
  for (const auto& [key, value] : options_.ucx.config) {
    if (is_part_ && key == "NET_DEVICES") continue;
    const absl::Status applied = Apply(config, minor_, log(), key, value);
    if (!applied.ok()) return BadSetting(key, applied.message());
  }
  // The environment and UCX's own files have a say in this.
  const std::string settings = Printed([&](FILE* stream) {
    lib().ucp_config_print(config, stream, nullptr, UCS_CONFIG_PRINT_CONFIG);
  });
  new_protocols_ = settings.find("UCX_PROTO_ENABLE=y") != std::string::npos;

  ucp_params_t params = {};
  params.field_mask =
      UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
  params.features = UCP_FEATURE_STREAM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP;
  params.mt_workers_shared = 1;
  // UCX 1.13 leaves the datatype unset in its answers to emulated gets and
  // puts, and crashes on it if their endpoint fails. So its requests start as
  // zeros. The size is the library's, and is known before any worker makes one.
  static std::atomic<size_t> private_size = 0;
  if (options_.ucx.force_native) {
    params.field_mask |= UCP_PARAM_FIELD_REQUEST_INIT;
    params.request_init = [](void* request) {
      std::memset(static_cast<char*>(request) - private_size, 0, private_size);
    };
  }
  ucp_context_h context = nullptr;
  status = lib().ucp_init_version(1, minor_, &params, config, &context);
  if (status != UCS_OK) {
    return CannotStart("cannot start: " + complaint.Explain(status));
  }
  context_.reset(context);

  ucp_context_attr_t attributes = {};
  attributes.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE;
  lib().ucp_context_query(context, &attributes);
  private_size = request_size_ = attributes.request_size;

  return Printed(
      [&](FILE* stream) { lib().ucp_context_print_info(context, stream); });
}

}  // namespace weft::ucx
