#include "weft/ucx/context.h"

#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/internal/host/sysfs.h"
#include "weft/ucx/config.h"
#include "weft/ucx/segment.h"
#include "weft/ucx/shims.h"

namespace weft::ucx {
namespace {

constexpr unsigned kOldestMinor = 13;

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

std::string NameOf(const Device& port) {
  return absl::StrCat(port.name, ":", port.port);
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
  // One list restricts both kinds of device.
  if (filtered && host.net_devices.empty()) {
    host.net_devices = ActiveInterfaces();
  }
  const bool restricted = filtered || !host.net_devices.empty();
  for (const Device& port : ports.value_or(std::vector<Device>())) {
    host.has_soft_roce |= IsSoftRoce(port);
    if (restricted) host.net_devices.push_back(NameOf(port));
  }

  constexpr std::string_view kPrefix = "UCX_";
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    std::string_view variable = *entry;
    if (!variable.starts_with(kPrefix)) continue;
    variable.remove_prefix(kPrefix.size());
    host.variables.emplace_back(variable.substr(0, variable.find('=')));
  }
  return host;
}

absl::Status Apply(ucp_config_t* config, unsigned minor,
                   const std::string& name, const std::string& value) {
  const absl::StatusOr<std::vector<std::string>> names = Spellings(name, minor);
  if (!names.ok()) return names.status();
  const Complaint complaint;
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
  absl::Status status = LoadLibrary(options.ucx.library);
  if (!status.ok()) return status;
  InstallShims();
  auto context = std::make_unique<Context>(options);
  status = context->Start();
  if (!status.ok()) return status;
  return context;
}

Context::Context(const TransportOptions& options)
    : options_(options),
      domain_(options.ucx.shared_memory && !options.ucx.force_native
                  ? SharedMemoryDomain()
                  : 0),
      log_(options.log) {}

uint16_t Context::RoceMtu(const Lanes& lanes) const {
  const std::string device = lanes.devices.substr(0, lanes.devices.find(','));
  for (const Device& port : ports_) {
    if (NameOf(port) == device) {
      return static_cast<uint16_t>(internal::RoceMtu("/sys", port));
    }
  }
  return 0;
}

absl::Status Context::Start() {
  const std::string name = absl::StrCat("UCX ", lib().ucp_get_version_string());
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  lib().ucp_get_version(&major, &minor, &release);
  if (major != 1 || minor < kOldestMinor) {
    return absl::UnavailableError(name + " is not 1.13 or a later 1.x");
  }
  const absl::StatusOr<std::vector<Device>> ports =
      FindDevices(options_.devices, options_.interfaces);
  const absl::StatusOr<Host> host = SurveyHost(options_, ports);
  if (!host.ok()) return host.status();
  if (ports.ok()) ports_ = *ports;

  const Complaint complaint;
  ucp_config_t* config = nullptr;
  ucs_status_t status = lib().ucp_config_read(nullptr, nullptr, &config);
  if (status != UCS_OK) {
    return absl::UnavailableError(absl::StrCat(
        name, " refuses its environment: ", complaint.Explain(status)));
  }
  const Owned<ucp_config_t, &Library::ucp_config_release> owner(config);
  for (const auto& [key, value] : ChooseSettings(options_, *host)) {
    // A version or a build that lacks a setting lacks what it controls.
    Apply(config, minor, key, value).IgnoreError();
  }
  for (const auto& [key, value] : options_.ucx.config) {
    const absl::Status applied = Apply(config, minor, key, value);
    if (!applied.ok()) return BadSetting(key, applied.message());
  }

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
  status = lib().ucp_init_version(major, minor, &params, config, &context);
  if (status != UCS_OK) {
    return absl::UnavailableError(
        absl::StrCat(name, " cannot start: ", complaint.Explain(status)));
  }
  context_.reset(context);

  ucp_context_attr_t attributes = {};
  attributes.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE;
  lib().ucp_context_query(context, &attributes);
  private_size = request_size_ = attributes.request_size;

  lanes_ = ParseContextLanes(Printed(
      [&](FILE* stream) { lib().ucp_context_print_info(context, stream); }));
  if (lanes_.transports.empty()) {
    return absl::UnavailableError(absl::StrCat(
        name,
        " has no network transport: ", complaint.Explain(UCS_ERR_NO_DEVICE)));
  }
  if (options_.require_rdma && !lanes_.any_rdma) {
    return absl::UnavailableError(absl::StrCat(
        name, " has only ", lanes_.transports, ", and require_rdma is set"));
  }
  return CheckNames(options_.ucx.config);
}

}  // namespace weft::ucx
