#include "weft/transport/internal/rma/registration.h"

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

constexpr size_t kMaxHeldKeys = 256;

}  // namespace

// A device gives no choice of key, and shows it only once it works. So a bad
// one is let go at once, and then kept out of the way on a scratch page.
absl::StatusOr<std::unique_ptr<backend::Region>> RegisterNatively(
    const Context& context, RetiredKeys& retired, std::span<std::byte> memory,
    bool writable, Access access) {
  backend::Fabric& fabric = *context.fabric;
  const auto is_stale = [&](const std::unique_ptr<backend::Region>& native) {
    return native != nullptr && retired.Reach(native->hardware_keys(), memory);
  };
  PrivatePages scratch;
  std::vector<std::unique_ptr<backend::Region>> held;
  for (size_t tries = 0; tries < kMaxHeldKeys; ++tries) {
    auto native = fabric.Register(memory, writable, access);
    if (!native.ok() || !is_stale(*native)) return native;
    native->reset();
    if (scratch.bytes().empty()) {
      absl::StatusOr<PrivatePages> page = PrivatePages::Map(1);
      if (!page.ok()) return page.status();
      scratch = *std::move(page);
    }
    for (; tries < kMaxHeldKeys; ++tries) {
      auto next = fabric.Register(scratch.bytes(), true, access);
      if (!next.ok()) return next.status();
      if (!is_stale(*next)) break;
      held.push_back(*std::move(next));
    }
  }
  context.Log(absl::LogSeverity::kWarning,
              "a registration takes the checked path: the device reuses its "
              "keys, and a peer has not progressed since they were in use");
  return nullptr;
}

}  // namespace weft::internal
