#include "weft/testing/harness.h"

#include "weft/testing/process.h"

namespace weft::testing {
namespace {

void RunWith(MemoryKind memory, void (*body)()) {
  const Node::Settings settings = {configuration().options, memory};
  RunIsolated(
      [&] {
        Node node(settings);
        body();
      },
      3 * Patience());
}

}  // namespace

void RunTest(void (*body)()) { RunWith(MemoryKind::kRegistered, body); }

void RunOnEachPath(void (*body)()) {
  RunTest(body);
  if (configuration().allocated_path == configuration().registered_path) return;
  SCOPED_TRACE("on allocated memory");
  RunWith(MemoryKind::kAllocated, body);
}

}  // namespace weft::testing
