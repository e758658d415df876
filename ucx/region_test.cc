// What UCX packs for a region on a real device.

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <vector>

#include "gtest/gtest.h"
#include "weft/transport/backend.h"
#include "weft/transport/options.h"

namespace weft::ucx {
namespace {

TEST(Region, EachHasHardwareKeysOfItsOwn) {
  const char* const interface = std::getenv("WEFT_RDMA_INTERFACE");
  ASSERT_NE(interface, nullptr) << "run this with `./dev guest`";
  const TransportOptions options = {.require_rdma = true,
                                    .interfaces = {interface}};
  const std::vector<backend::Backend> all = backend::RegisteredBackends();
  const auto fabric = std::ranges::find(all, "ucx", &backend::Backend::name)
                          ->create(options)
                          .value();
  std::vector<std::byte> memory(4096);
  const auto first = fabric->Register(memory, true, Access::kWrite).value();
  const auto second = fabric->Register(memory, true, Access::kWrite).value();
  EXPECT_FALSE(first->hardware_keys().empty());
  EXPECT_NE(first->hardware_keys(), second->hardware_keys());
}

}  // namespace
}  // namespace weft::ucx
