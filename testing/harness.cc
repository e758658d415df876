#include "weft/testing/harness.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "absl/base/log_severity.h"
#include "weft/testing/process.h"

namespace weft::testing {
namespace {

void Print(absl::LogSeverity, std::string_view line) {
  std::fprintf(stderr, "[%d] %.*s\n", getpid(), static_cast<int>(line.size()),
               line.data());
}

void RunWith(MemoryKind memory, void (*body)(), absl::Duration length) {
  Node::Settings settings = {configuration().options, memory};
  if (std::getenv("WEFT_TEST_LOG") != nullptr) settings.options.log = Print;
  RunIsolated(
      [&] {
        Node node(settings);
        body();
      },
      length + 3 * Patience());
}

}  // namespace

void RunTest(void (*body)()) { RunWith(MemoryKind::kRegistered, body, {}); }

void RunOnEachPath(void (*body)(), absl::Duration length) {
  RunWith(MemoryKind::kRegistered, body, length);
  if (configuration().allocated_path == configuration().registered_path) return;
  SCOPED_TRACE("on allocated memory");
  RunWith(MemoryKind::kAllocated, body, length);
}

}  // namespace weft::testing
