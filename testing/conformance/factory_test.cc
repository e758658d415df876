// How CreateTransport chooses among Weft's own backends, without an RDMA
// device.

#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/base/log_severity.h"
#include "weft/testing/harness.h"

namespace weft::testing {
namespace {

constexpr char kNowhere[] = "/nonexistent/libucp.so.0";

WEFT_TEST(Factory, AutoTakesUcx) {
  options().backend = "auto";
  EXPECT_EQ(transport().backend(), "ucx");
  EXPECT_TRUE(Contains(transport().reason(), "UCX"));
}

WEFT_TEST(Factory, UnknownBackendIsRefusedWithTheChoices) {
  options().backend = "pigeon";
  for (const char* name : {"pigeon", "ucx", "verbs"}) {
    EXPECT_ERROR(CreateTransport(options()), kInvalidArgument, name);
  }
}

WEFT_TEST(Factory, EnvironmentDecidesOnlyWhereTheOptionSaysAuto) {
  setenv("WEFT_BACKEND", "pigeon", /*overwrite=*/1);
  ASSERT_OK(CreateTransport(options()));
  options().backend = "auto";
  EXPECT_ERROR(CreateTransport(options()), kInvalidArgument, "WEFT_BACKEND");
  setenv("WEFT_BACKEND", "verbs", /*overwrite=*/1);
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "verbs");
}

WEFT_TEST(Factory, VerbsWithoutADeviceSaysSo) {
  options().backend = "verbs";
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "RDMA");
}

WEFT_TEST(Factory, WhenNothingWorksOneErrorGivesEachReason) {
  options().backend = "auto";
  options().ucx.library = kNowhere;
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, kNowhere);
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "verbs");
}

WEFT_TEST(Factory, RequireRdmaFailsEarlyOnTcp) {
  options().require_rdma = true;
  for (const char* backend : {"ucx", "auto"}) {
    options().backend = backend;
    EXPECT_ERROR(CreateTransport(options()), kUnavailable, "require_rdma");
  }
}

WEFT_TEST(Factory, DeviceFilterThatMatchesNothingIsNoReasonToUseTcp) {
  options().backend = "auto";
  options().devices.names = {"absent0"};
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, "RDMA");
}

WEFT_TEST(Factory, UnknownInterfaceIsNamed) {
  options().interfaces = {"absent0"};
  EXPECT_ERROR(CreateTransport(options()), kInvalidArgument, "absent0");
}

WEFT_TEST(Factory, BadUcxSettingIsRefusedByName) {
  options().ucx.config = {{"RNDV_THRESH", "plenty"}};
  EXPECT_ERROR(CreateTransport(options()), kInvalidArgument, "RNDV_THRESH");
}

WEFT_TEST(Factory, LogSinkReceivesUcxsOwnLog) {
  static std::mutex mutex;
  static std::string log;
  options().log = [](absl::LogSeverity, std::string_view line) {
    const std::lock_guard lock(mutex);
    log += line;
  };
  options().ucx.config = {{"TLS", "tcp,pigeon"}};
  ASSERT_OK(CreateTransport(options()));
  const std::lock_guard lock(mutex);
  EXPECT_TRUE(Contains(log, "pigeon"));
}

}  // namespace
}  // namespace weft::testing
