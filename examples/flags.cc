#include "weft/examples/flags.h"

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/tools/byte_size.h"
#include "weft/tools/command_line.h"
#include "weft/weft.h"

ABSL_FLAG(std::string, listen, "", "Be the server, at this HOST:PORT.");
ABSL_FLAG(std::string, connect, "", "Be the client of this address.");
ABSL_FLAG(std::string, backend, "auto", "ucx, verbs, tcp or auto.");
ABSL_FLAG(std::vector<std::string>, interfaces, {},
          "The network interfaces that may be used. Default: all.");
ABSL_FLAG(weft::tools::ByteSize, size, weft::tools::ByteSize{16 << 20},
          "How much memory to move, as in 4096, 64K or 16MiB.");

namespace weft::examples {

Flags ParseFlags(int argc, char** argv, const char* purpose, bool pair) {
  const std::vector<std::string> words =
      tools::ParseCommandLine(argc, argv, purpose);
  Flags flags = {absl::GetFlag(FLAGS_listen),
                 absl::GetFlag(FLAGS_connect),
                 absl::GetFlag(FLAGS_size).bytes,
                 {.backend = absl::GetFlag(FLAGS_backend),
                  .interfaces = absl::GetFlag(FLAGS_interfaces)}};
  if (!words.empty()) tools::ExitWithUsage("this program takes only flags");
  if (pair && flags.listen.empty() == flags.connect.empty()) {
    tools::ExitWithUsage("give either --listen=HOST:PORT or --connect=ADDRESS");
  }
  return flags;
}

Listener Announce(Worker& worker, const std::string& host_port) {
  Listener listener = OrExit(worker.Listen(host_port));
  absl::PrintF("listening on %s\n", listener.address());
  std::fflush(stdout);
  return listener;
}

std::string Speed(size_t bytes, absl::Duration time) {
  return absl::StrFormat("%.0f MB/s", static_cast<double>(bytes) /
                                          absl::ToDoubleMicroseconds(time));
}

void OrExit(const absl::Status& status) {
  if (status.ok()) return;
  absl::FPrintF(stderr, "error: %s\n", status.ToString());
  std::fflush(stdout);
  std::_Exit(1);  // Other threads may be running.
}

}  // namespace weft::examples
