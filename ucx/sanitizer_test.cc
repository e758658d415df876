// UCX's memory hooks under a sanitizer. This is alone in its process, so that
// it is the first to load UCX.

#include <cstdlib>
#include <string>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "weft/transport/options.h"
#include "weft/ucx/fabric.h"

namespace weft::ucx {
namespace {

TEST(SanitizerTest, TheHooksRunOrTheErrorNamesTheirVariable) {
  const TransportOptions options = {.backend = "ucx", .interfaces = {"lo"}};
  unsetenv("UCX_MEM_EVENTS");
#ifdef __SANITIZE_THREAD__
  const absl::Status refusal = CreateFabric(options).status();
  EXPECT_TRUE(absl::IsUnavailable(refusal)) << refusal;
  EXPECT_NE(refusal.ToString().find("UCX_MEM_EVENTS=no"), std::string::npos);
  setenv("UCX_MEM_EVENTS", "no", /*overwrite=*/1);
#endif
  const auto fabric = CreateFabric(options);
  ASSERT_EQ(fabric.status(), absl::OkStatus());
  EXPECT_EQ((*fabric)->CreateEngine().status(), absl::OkStatus());
}

}  // namespace
}  // namespace weft::ucx
