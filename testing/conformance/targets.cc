#include "weft/testing/conformance/targets.h"

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "weft/testing/harness.h"

namespace weft::testing {
namespace {

void FillAndShare(Memory& memory, Party& test) {
  FillPattern(memory.bytes(), kTargetSeed);
  test.Share(memory);
}

}  // namespace

Peer::Function Target(size_t size) {
  return [=](Party& test) {
    Memory memory(size);
    FillAndShare(memory, test);
    test.Sync();
  };
}

Peer::Function FilledTarget(size_t size, uint64_t seed) {
  return [=](Party& test) {
    Memory memory(size);
    FillAndShare(memory, test);
    test.Sync();
    EXPECT_TRUE(HasPattern(memory.bytes(), seed));
  };
}

Peer::Function UntouchedTarget(size_t size, Access access) {
  return [=](Party& test) {
    Memory memory(size, access);
    FillAndShare(memory, test);
    ExpectUsable(test.endpoint());
    EXPECT_TRUE(HasPattern(memory.bytes(), kTargetSeed));
  };
}

void ExpectDenied(const absl::Status& status, Path path, Location at) {
  // Even on a fabric that gives no reason, a CPU that serves an atomic does.
  if (absl::IsPermissionDenied(status)) return;
  ExpectStatus(status,
               path == Path::kNative ? configuration().native_denial
                                     : absl::StatusCode::kPermissionDenied,
               "", "The late access", at);
}

bool WorkerKeepsClosedQueuePairs() {
  return configuration().backend == "ucx" && configuration().emulated;
}

}  // namespace weft::testing
