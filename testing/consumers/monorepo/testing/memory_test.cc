#include "weft/testing/memory/memory.h"

#include "absl/status/status.h"
#include "app/job.h"
#include "gtest/gtest.h"
#include "weft/weft.h"

TEST(Job, RunsInMemory) {
  auto transport = weft::CreateTransport({.backend = "memory"});
  ASSERT_TRUE(transport.ok()) << transport.status();
  EXPECT_EQ(RunJob(**transport, "127.0.0.1"), absl::OkStatus());
}

TEST(Job, ReportsABrokenNetwork) {
  const weft::testing::ScopedMemoryOptions scope({.faults = {.failure = 1}});
  auto transport = weft::CreateTransport({.backend = "memory"});
  ASSERT_TRUE(transport.ok()) << transport.status();
  EXPECT_TRUE(absl::IsUnavailable(RunJob(**transport, "127.0.0.1")));
}
