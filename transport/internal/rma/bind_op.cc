#include "weft/transport/internal/rma/bind_op.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "weft/transport/link.h"
#include "weft/transport/slice.h"

namespace weft::internal {

bool BindOp::WindowsFit() const {
  return grant_.key.access != Access::kLocal && !grant_.segments.empty() &&
         grant_.segments.size() <= session_.link().free_windows() &&
         std::all_of(grant_.segments.begin(), grant_.segments.end(),
                     [](const GrantState::Segment& segment) {
                       return segment.region->native != nullptr;
                     });
}

bool BindOp::Bind(NativePath& path) {
  while (grant_.windows.size() < grant_.segments.size()) {
    if (!path.has_room()) return false;
    const GrantState::Segment& segment = grant_.segments[grant_.windows.size()];
    std::unique_ptr<backend::Window> window;
    if (session_.link().free_windows() > 0) {
      window = path.Bind(*this, *segment.region->native, segment.memory,
                         grant_.key.access);
    }
    if (window == nullptr) return true;  // The key stays a checked one.
    grant_.windows.push_back(std::move(window));
  }
  for (size_t i = 0; i < grant_.segments.size(); ++i) {
    grant_.key.segments.push_back(
        {grant_.segments[i].memory.size(), grant_.windows[i]->PackKey()});
  }
  return true;
}

}  // namespace weft::internal
