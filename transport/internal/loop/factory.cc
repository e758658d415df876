#include "weft/transport/internal/loop/factory.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/host/device_list.h"
#include "weft/transport/internal/host/limits.h"
#include "weft/transport/internal/host/sysfs.h"

namespace weft::internal {
namespace {

using backend::Backend;
using backend::Fabric;

constexpr std::array<std::string_view, 4> kBuiltIn = {"ucx", "verbs",
                                                      "libfabric", "tcp"};

// With less, verbs starts, but has room for hardly a buffer of the user's.
constexpr uint64_t kUsefulLockedMemory = uint64_t{1} << 20;

bool IsBuiltIn(std::string_view name) {
  return std::ranges::count(kBuiltIn, name) > 0;
}

class Chooser {
 public:
  explicit Chooser(Context& context)
      : context_(context), options_(context.options) {}

  // Each starts a backend, and returns why that one.
  absl::StatusOr<std::string> ByName(const std::string& source) {
    const std::string& name = options_.backend;
    if (!IsBuiltIn(name) && Find(name) == nullptr) {
      std::string known = "auto, " + absl::StrJoin(kBuiltIn, ", ", Append);
      for (const Backend& backend : linked_) {
        if (!IsBuiltIn(backend.name)) known.append(", ").append(backend.name);
      }
      return absl::InvalidArgumentError(
          absl::StrFormat("%s names the unknown backend %s; choose from %s",
                          source, Quote(name), known));
    }
    context_.named = true;
    auto fabric = Start(name);
    if (!fabric.ok()) return Annotate(name, fabric.status());
    return Take(name, *std::move(fabric), source + " names it");
  }

  absl::StatusOr<std::string> Automatically() {
    const absl::Status queue_pairs = FindQueuePairDevices(options_).status();
    const bool has_device =
        queue_pairs.ok() || HasSlingshot("/sys") ||
        FindDevices(options_.devices, options_.interfaces).ok();
    const UcxOptions& ucx = options_.ucx;
    const bool wants_ucx =
        ucx.force_native || !ucx.config.empty() || !ucx.library.empty();
    std::array<Candidate, 3> candidates = {{
        // Its options never put UCX's TCP before a NIC that libfabric drives.
        {"ucx", queue_pairs.ok(), wants_ucx && !has_device},
        {"verbs", queue_pairs.ok(), false},
        {"libfabric", has_device, context_.wants_libfabric()},
    }};
    if (candidates[2].wanted) std::ranges::rotate(candidates, &candidates[2]);
    std::vector<std::string> causes;
    bool exhausted = false;
    if (!queue_pairs.ok()) causes.emplace_back(queue_pairs.message());

    for (const auto& [name, usable, wanted] : candidates) {
      if (!usable && !wanted) continue;
      auto fabric = Start(name);
      // A mistake in the options is no reason to run on something else.
      if (absl::IsInvalidArgument(fabric.status())) {
        return Annotate(name, fabric.status());
      }
      const absl::Status status = !fabric.ok() ? fabric.status()
                                  : wanted     ? absl::OkStatus()
                                               : CheckUseful(name, **fabric);
      if (status.ok()) {
        return Take(name, *std::move(fabric),
                    wanted ? absl::StrFormat("auto takes %s for the %s options",
                                             name == "ucx" ? "UCX" : name, name)
                    : name == "ucx"
                        ? "auto prefers UCX"
                        : "auto fell back: " + absl::StrJoin(causes, "; "));
      }
      exhausted |= absl::IsResourceExhausted(status);
      causes.emplace_back(Annotate(name, status).message());
    }

    const std::string why = absl::StrJoin(causes, "; ");
    auto tcp = Start("tcp");
    if (!tcp.ok()) {
      return absl::Status(exhausted ? absl::StatusCode::kResourceExhausted
                                    : absl::StatusCode::kUnavailable,
                          absl::StrFormat("no backend works; %s; tcp: %s", why,
                                          tcp.status().message()));
    }
    if (has_device) Warn("RDMA is not used: " + why);
    return Take("tcp", *std::move(tcp), "auto fell back: " + why);
  }

 private:
  struct Candidate {
    std::string name;
    bool usable;  // Whether the host has a device for it.
    bool wanted;  // Whether its own options choose it, RDMA or not.
  };

  static void Append(std::string* out, std::string_view name) {
    out->append(name);
  }

  void Warn(const std::string& line) const {
    context_.Log(absl::LogSeverity::kWarning, line);
  }

  const Backend* Find(std::string_view name) const {
    const auto found = std::ranges::find(linked_, name, &Backend::name);
    return found == linked_.end() ? nullptr : &*found;
  }

  absl::StatusOr<std::unique_ptr<Fabric>> Start(std::string_view name) const {
    const Backend* const backend = Find(name);
    if (backend == nullptr) {
      return absl::UnavailableError(absl::StrFormat(
          "not linked into this program; depend on @weft//%s, or with CMake "
          "or pip, install its headers and build Weft again",
          name));
    }
    auto fabric = backend->create(options_);
    if (fabric.ok() && !(*fabric)->has_rdma() && needs_rdma()) {
      const auto devices = FindDevices(options_.devices, options_.interfaces);
      return absl::UnavailableError(absl::StrFormat(
          "%s is set, and %s",
          options_.require_rdma ? "require_rdma" : "a device filter",
          devices.ok() ? (*fabric)->Describe() + " has no RDMA transport"
                       : std::string(devices.status().message())));
    }
    return fabric;
  }

  bool needs_rdma() const {
    return options_.require_rdma || !options_.devices.empty();
  }

  // On a host with a usable device.
  absl::Status CheckUseful(std::string_view name, const Fabric& fabric) const {
    if (!fabric.has_rdma()) {
      return absl::UnavailableError(
          fabric.Describe() +
          " has no RDMA transport, although there is a usable device");
    }
    return needs_rdma() ? absl::OkStatus()
                        : CheckLockedMemoryLimit(name, kUsefulLockedMemory);
  }

  absl::StatusOr<std::string> Take(const std::string& name,
                                   std::unique_ptr<Fabric> fabric,
                                   const std::string& why) {
    std::string reason = absl::StrFormat("%s (%s)", why, fabric->Describe());
    if (!fabric->has_rdma() && IsBuiltIn(name)) reason += RuledOut();
    context_.backend = name;
    (name == "tcp" ? context_.tcp : context_.fabric) = std::move(fabric);
    if (Find(name)->behind_socket) {
      const Backend* const tcp = Find("tcp");
      if (tcp == nullptr) {
        return absl::UnavailableError(name + " needs @weft//tcp linked too");
      }
      auto sockets = tcp->create(options_);
      if (!sockets.ok()) return sockets.status();
      context_.tcp = *std::move(sockets);
    }
    if (context_.tcp != nullptr &&
        !(name == "ucx" && options_.ucx.force_native)) {
      context_.sharing = context_.tcp->sharing();
    }
    return reason;
  }

  // People name their management port in `interfaces`, and lose RDMA by it.
  std::string RuledOut() const {
    if (options_.interfaces.empty() || options_.backend == "tcp" ||
        FindDevices(options_.devices, options_.interfaces).ok()) {
      return "";
    }
    const auto devices = FindDevices(options_.devices);
    if (!devices.ok()) return "";
    const Device& port = devices->front();
    const std::string line = absl::StrFormat(
        "the interfaces option rules out the usable RDMA port %s:%d%s",
        port.name, port.port,
        port.interfaces.empty() ? ""
                                : "; add " + port.interfaces[0] + " to it");
    Warn(line);
    return "; " + line;
  }

  Context& context_;
  const TransportOptions& options_;
  const std::vector<Backend> linked_ = backend::RegisteredBackends();
};

}  // namespace

absl::StatusOr<Choice> ChooseBackend(TransportOptions options) {
  const auto tidy = [](std::string_view text) {
    const std::string name = Normalize(text);
    return name.empty() ? "auto" : name;
  };
  options.backend = tidy(options.backend);
  std::string source = "the backend option";
  if (const char* variable = std::getenv("WEFT_BACKEND");
      options.backend == "auto" && variable != nullptr) {
    options.backend = tidy(variable);
    source = "WEFT_BACKEND";
  }
  auto context = std::make_shared<Context>(std::move(options));
  Chooser chooser(*context);
  absl::StatusOr<std::string> reason = context->options.backend == "auto"
                                           ? chooser.Automatically()
                                           : chooser.ByName(source);
  if (!reason.ok()) return reason.status();
  return Choice{std::move(context), *std::move(reason)};
}

absl::Status CheckScheme(const Context& context, std::string_view scheme) {
  // Any listener on a socket may serve a caller on it.
  const bool flexible =
      context.tcp != nullptr && (!context.named || context.fabric == nullptr);
  if (scheme.empty() || scheme == context.backend ||
      (flexible && IsBuiltIn(scheme))) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrFormat("is for backend %s, and this transport uses %s%s",
                      Quote(scheme), Quote(context.backend),
                      context.tcp != nullptr && IsBuiltIn(scheme)
                          ? " by name; with \"auto\" the two could talk"
                          : ""));
}

}  // namespace weft::internal
