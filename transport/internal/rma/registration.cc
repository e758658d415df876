#include "weft/transport/internal/rma/registration.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/host/pages.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/internal/rma/retired_keys.h"
#include "weft/transport/link.h"
#include "weft/transport/slice.h"

namespace weft::internal {
namespace {

constexpr int kTries = 4;
constexpr size_t kMaxHeldKeys = 256;
constexpr size_t kMaxScratch = size_t{64} << 20;

}  // namespace

// A device gives no choice of key, and shows it only once it works. So a bad
// one is let go at once, and then kept out of the way on scratch pages. mlx5
// reuses keys among regions with a like number of pages, large or small, so
// each power of two has its turn.
absl::StatusOr<std::unique_ptr<backend::Region>> RegisterNatively(
    const Context& context, RetiredKeys& retired, std::span<std::byte> memory,
    bool writable, Access access) {
  backend::Fabric& fabric = *context.fabric;
  const auto is_stale = [&](const std::unique_ptr<backend::Region>& native) {
    return native != nullptr && retired.Reach(native->hardware_keys(), memory);
  };
  PrivatePages scratch;
  std::vector<std::unique_ptr<backend::Region>> held;
  for (int tries = 0; tries < kTries && held.size() < kMaxHeldKeys; ++tries) {
    auto native = fabric.Register(memory, writable, access);
    if (!native.ok() || !is_stale(*native)) return native;
    native->reset();
    const size_t most = std::min(2 * (memory.size() + PageSize()), kMaxScratch);
    if (scratch.bytes().empty()) {
      absl::StatusOr<PrivatePages> pages = PrivatePages::Map(most);
      if (!pages.ok()) return pages.status();
      scratch = *std::move(pages);
      madvise(scratch.bytes().data(), most, MADV_NOHUGEPAGE);
    }
    for (size_t size = PageSize(); size <= most; size *= 2) {
      while (held.size() < kMaxHeldKeys) {
        auto next = fabric.Register(scratch.bytes().first(size), true, access);
        if (!next.ok() || !is_stale(*next)) break;
        held.push_back(*std::move(next));
      }
    }
  }
  context.Log(absl::LogSeverity::kWarning,
              "a registration takes the checked path: the device reuses its "
              "keys, and a peer has not progressed since they were in use");
  return nullptr;
}

}  // namespace weft::internal
