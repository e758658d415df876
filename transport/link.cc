#include "weft/transport/link.h"

#include <array>
#include <cstddef>
#include <span>

namespace weft::backend {

void Link::WriteSignalled(const Transfer& one) {
  Write({&one, 1}, /*signal=*/true);
}

void Link::WriteUnsignalled(const Transfer& one) {
  Write({&one, 1}, /*signal=*/false);
}

void Link::MovePages(const PageChain& pages, bool write) {
  std::array<Transfer, kMaxChain> chain;
  for (size_t i = 0; i < pages.size(); ++i) chain[i] = pages[i];
  const std::span<const Transfer> filled(chain.data(), pages.size());
  write ? Write(filled, /*signal=*/true) : Read(filled);
}

}  // namespace weft::backend
