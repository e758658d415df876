// The `weft` command: its command line and its exit statuses.

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "weft/tools/byte_size.h"
#include "weft/tools/cli/host.h"
#include "weft/tools/cli/info.h"
#include "weft/tools/cli/json.h"
#include "weft/tools/cli/perf.h"
#include "weft/tools/cli/protocol.h"
#include "weft/tools/cli/route.h"
#include "weft/tools/cli/serve.h"
#include "weft/tools/command_line.h"
#include "weft/tools/memory_flag.h"
#include "weft/weft.h"

ABSL_FLAG(bool, version, false, "Print the version.");
ABSL_FLAG(bool, json, false, "Print JSON.");
ABSL_FLAG(std::string, backend, "auto",
          "ucx, verbs, libfabric, tcp or auto, which tries an address's scheme "
          "first.");
ABSL_FLAG(std::string, provider, "",
          "libfabric's provider, such as efa. Default: the best.");
ABSL_FLAG(std::vector<std::string>, interfaces, {},
          "The network interfaces to use. Default: all.");
ABSL_FLAG(bool, require_rdma, false, "Refuse to run on TCP.");
ABSL_FLAG(int, max_rails, 8,
          "serve, perf: how many pairs of RDMA ports a connection may use.");
ABSL_FLAG(absl::Duration, timeout, absl::Seconds(30),
          "serve, perf: how long to wait for the other side.");
ABSL_FLAG(weft::tools::ByteSize, max_memory, weft::tools::ByteSize{256 << 20},
          "serve: what all clients together may have it allocate.");
ABSL_FLAG(bool, once, false, "serve: exit after the first client.");
ABSL_FLAG(std::vector<std::string>, tests,
          std::vector<std::string>(weft::cli::kTestNames.begin(),
                                   weft::cli::kTestNames.end()),
          "perf: what to measure.");
ABSL_FLAG(std::vector<std::string>, sizes,
          std::vector<std::string>({"8", "256", "4K", "64K", "1M"}),
          "perf: the sizes, from 1 to 1G.");
ABSL_FLAG(absl::Duration, time, absl::Milliseconds(100),
          "perf: how long to measure each figure, up to 10s.");
ABSL_FLAG(weft::tools::Memory, memory, weft::tools::Memory::kHost,
          "perf: where the memory of both sides is: host or cuda.");

namespace weft::cli {
namespace {

constexpr char kUsage[] =
    R"(Checks a host for Weft, and measures the way to another.

  weft info              Backends, devices, GPUs, what auto chooses, and what is wrong.
  weft serve [ADDRESS]   Answer `weft perf` at HOST:PORT. Default: 127.0.0.1:0.
  weft perf ADDRESS      Measure latency and bandwidth to a `weft serve`.

The exit status is 0 on success, 1 on failure, and 2 for a bad command line.)";

absl::Status Mistake(const std::string& what) {
  return absl::InvalidArgumentError(what);
}

std::string Quoted(const std::string& text) {
  return absl::StrFormat("\"%s\"", absl::CHexEscape(text));
}

// A flag that would have no effect is a mistake.
absl::Status RefuseFlags(const std::string& command,
                         const std::vector<const char*>& names) {
  for (const char* name : names) {
    const absl::CommandLineFlag& flag = *absl::FindCommandLineFlag(name);
    if (flag.CurrentValue() != flag.DefaultValue()) {
      return Mistake(absl::StrFormat("%s does not take --%s", command,
                                     absl::StrReplaceAll(name, {{"_", "-"}})));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadSweep(PerfOptions& options) {
  for (const std::string& name : absl::GetFlag(FLAGS_tests)) {
    const std::string plain =
        absl::AsciiStrToLower(absl::StripAsciiWhitespace(name));
    const auto found = std::find(kTestNames.begin(), kTestNames.end(), plain);
    if (found == kTestNames.end()) {
      return Mistake("--tests: " + Quoted(name) +
                     " is not put, get, batch, stream or message");
    }
    options.tests.push_back(static_cast<Test>(found - kTestNames.begin()));
  }
  for (const std::string& text : absl::GetFlag(FLAGS_sizes)) {
    tools::ByteSize size;
    std::string error = "not from 1 to 1G";
    if (!AbslParseFlag(text, &size, &error) || size.bytes == 0 ||
        size.bytes > size_t{1} << 30) {
      return Mistake("--sizes: " + Quoted(text) + " is " + error);
    }
    options.sizes.push_back(size.bytes);
  }
  if (options.tests.empty() || options.sizes.empty()) {
    return Mistake("--tests and --sizes must not be empty");
  }
  options.memory = absl::GetFlag(FLAGS_memory);
  options.time = absl::GetFlag(FLAGS_time);
  if (options.time <= absl::ZeroDuration() ||
      options.time > absl::Seconds(10)) {
    return Mistake("--time must be above 0, and at most 10s");
  }
  return absl::OkStatus();
}

// Only a failure before the work starts can be the command line's fault.
enum ExitStatus { kSuccess = 0, kFailure = 1, kMistake = 2 };

ExitStatus Report(const absl::Status& status, bool started = false) {
  if (status.ok()) return kSuccess;
  if (absl::GetFlag(FLAGS_json)) {
    absl::PrintF(
        "%s\n",
        Json::Object({{"error", std::string(status.message())},
                      {"code", absl::StatusCodeToString(status.code())}})
            .text());
  }
  std::fflush(stdout);
  if (!started && absl::IsInvalidArgument(status)) {
    absl::FPrintF(stderr, "error: %s\nSee --help.\n", status.message());
    return kMistake;
  }
  absl::FPrintF(stderr, "error: %s\n", status.ToString());
  return kFailure;
}

TransportOptions ReadTransportOptions() {
  return {.backend = absl::GetFlag(FLAGS_backend),
          .require_rdma = absl::GetFlag(FLAGS_require_rdma),
          .interfaces = absl::GetFlag(FLAGS_interfaces),
          .rdma = {.max_rails = absl::GetFlag(FLAGS_max_rails)},
          .libfabric = {.provider = absl::GetFlag(FLAGS_provider)}};
}

// Runs `command` on a transport with these options.
ExitStatus RunOn(const TransportOptions& options,
                 absl::FunctionRef<absl::Status(Transport&)> command) {
  const auto transport = CreateTransport(options);
  if (!transport.ok()) return Report(transport.status());
  return Report(command(**transport), /*started=*/true);
}

// Completes a command's options and its transport's.
template <class Options>
absl::Status ReadOptions(const std::string& address, Options& options,
                         TransportOptions& transport) {
  options.address = address;
  options.json = absl::GetFlag(FLAGS_json);
  options.timeout = absl::GetFlag(FLAGS_timeout);
  if (options.timeout <= absl::ZeroDuration()) {
    return Mistake("--timeout must be above 0");
  }
  if (const int rails = absl::GetFlag(FLAGS_max_rails);
      rails < 1 || rails > 8) {
    return Mistake("--max-rails must be from 1 to 8");
  }
  transport = ReadTransportOptions();
  return FitToAddress(address, transport);
}

ExitStatus RunInfo(const std::vector<std::string>& words) {
  if (words.size() > 1) return Report(Mistake("info takes no address"));
  const absl::Status status =
      RefuseFlags("info", {"max_rails", "timeout", "max_memory", "once",
                           "tests", "sizes", "time", "memory"});
  if (!status.ok()) return Report(status);
  const Host host = SurveyHost(ReadTransportOptions());
  if (host.choice.bad_option) return Report(Mistake(host.choice.detail));
  PrintInfo(host, absl::GetFlag(FLAGS_json));
  return host.choice.ok() ? kSuccess : kFailure;
}

ExitStatus RunServe(const std::vector<std::string>& words) {
  if (words.size() > 2) return Report(Mistake("serve takes one address"));
  absl::Status status =
      RefuseFlags("serve", {"tests", "sizes", "time", "memory"});
  if (!status.ok()) return Report(status);
  ServeOptions options;
  options.max_memory = absl::GetFlag(FLAGS_max_memory).bytes;
  options.once = absl::GetFlag(FLAGS_once);
  TransportOptions transport;
  status = ReadOptions(words.size() == 2 ? words[1] : "127.0.0.1:0", options,
                       transport);
  if (!status.ok()) return Report(status);
  return RunOn(transport, [&](Transport& own) { return Serve(own, options); });
}

ExitStatus RunPerf(const std::vector<std::string>& words) {
  if (words.size() != 2) {
    return Report(Mistake("perf takes the address that `weft serve` printed"));
  }
  PerfOptions options;
  absl::Status status = RefuseFlags("perf", {"max_memory", "once"});
  if (status.ok()) status = ReadSweep(options);
  TransportOptions fitted;
  if (status.ok()) status = ReadOptions(words[1], options, fitted);
  if (!status.ok()) return Report(status);

  // The backend that the scheme names may be missing on either side.
  bool connected = false;
  const auto perf = [&](Transport& own) {
    return Perf(own, options, connected);
  };
  const TransportOptions plain = ReadTransportOptions();
  if (fitted.backend == plain.backend) return RunOn(fitted, perf);
  if (const auto named = CreateTransport(fitted); named.ok()) {
    status = perf(**named);
    if (connected || !absl::IsUnavailable(status)) {
      return Report(status, /*started=*/true);
    }
  }
  return RunOn(plain, perf);
}

ExitStatus Run(const std::vector<std::string>& words) {
  if (absl::GetFlag(FLAGS_version)) {
    absl::PrintF("%s\n", absl::GetFlag(FLAGS_json)
                             ? Json::Object({{"version", kVersion}}).text()
                             : absl::StrFormat("weft %s", kVersion));
    return kSuccess;
  }
  if (words.empty()) return Report(Mistake("say info, serve or perf"));
  if (words[0] == "info") return RunInfo(words);
  if (words[0] == "serve") return RunServe(words);
  if (words[0] == "perf") return RunPerf(words);
  return Report(Mistake(Quoted(words[0]) + " is not info, serve or perf"));
}

}  // namespace
}  // namespace weft::cli

int main(int argc, char** argv) {
  const int status = weft::cli::Run(
      weft::tools::ParseCommandLine(argc, argv, weft::cli::kUsage));
  if (status == 0 && (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)) {
    std::fputs("error: could not write the output\n", stderr);
    return weft::cli::kFailure;
  }
  return status;
}
