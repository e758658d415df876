#include "app/job.h"
#include "gtest/gtest.h"
#include "transport/transport.h"
#include "weft/weft.h"

TEST(Job, RunsOnAnRdmaDevice) {
  const Transport place;
  auto transport = weft::CreateTransport(
      {.require_rdma = true, .interfaces = {place.interface}});
  ASSERT_TRUE(transport.ok()) << transport.status();
  EXPECT_EQ((*transport)->backend(), "verbs");
  EXPECT_EQ(RunJob(**transport, place.host).ToString(), "OK");
}
