// UCX as a guest in this process: contract rule 12, and its settings.

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/transport/backend.h"
#include "weft/transport/options.h"
#include "weft/ucx/fabric.h"

namespace weft::ucx {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

struct ProcessState {
  ProcessState() {
    for (int signal = 1; signal < NSIG; ++signal) {
      struct sigaction action = {};
      sigaction(signal, nullptr, &action);
      handlers.push_back(reinterpret_cast<void*>(action.sa_handler));
    }
    for (char** entry = environ; *entry != nullptr; ++entry) {
      environment.emplace_back(*entry);
    }
    for (int fd = 0; fd < 1024; ++fd) {
      if (fcntl(fd, F_GETFD) == 0) inheritable.insert(fd);
    }
  }

  std::vector<void*> handlers;
  std::vector<std::string> environment;
  std::set<int> inheritable;
  // UCX hooks a function by overwriting its first instructions.
  std::string munmap_code{reinterpret_cast<const char*>(&munmap), 16};
};

absl::Status StartWith(UcxOptions ucx) {
  const TransportOptions options = {.interfaces = {"lo"},
                                    .ucx = std::move(ucx)};
  return CreateFabric(options).status();
}

// Death tests run first, so each child is the first to load UCX.
TEST(LibraryDeathTest, LeavesTheProcessAsItWas) {
  const auto load = [] {
    setenv("UCX_DEBUG_SIGNO", "USR1", 1);
    const ProcessState before;
    const TransportOptions options = {.interfaces = {"lo"}};
    const auto fabric = CreateFabric(options).value();
    const auto engine = fabric->CreateEngine().value();
    const ProcessState after;
    EXPECT_EQ(after.handlers, before.handlers);
    EXPECT_EQ(after.environment, before.environment);
    EXPECT_EQ(after.inheritable, before.inheritable);
    EXPECT_EQ(after.munmap_code, before.munmap_code);
    return ::testing::Test::HasFailure() ? 1 : 0;
  };
  EXPECT_EXIT(std::exit(load()), ::testing::ExitedWithCode(0), "");
}

TEST(LibraryDeathTest, LogsToTheSinkAndNeverToStandardOutput) {
  const auto load = [] {
    setenv("UCX_LOG_LEVEL", "debug", 1);
    ::testing::internal::CaptureStdout();
    std::string log;
    const TransportOptions options = {
        .interfaces = {"lo"},
        .log = [&](auto, std::string_view line) { log += line; }};
    CreateFabric(options).value()->CreateEngine().value().reset();
    EXPECT_THAT(::testing::internal::GetCapturedStdout(), IsEmpty());
    EXPECT_THAT(log, HasSubstr("UCX: "));
    return ::testing::Test::HasFailure() ? 1 : 0;
  };
  EXPECT_EXIT(std::exit(load()), ::testing::ExitedWithCode(0), "");
}

TEST(LibraryDeathTest, TriesAgainAfterAFailedLoad) {
  const auto load = [] {
    EXPECT_THAT(StartWith({.library = "/nonexistent/libucp.so"}).ToString(),
                AllOf(HasSubstr("UNAVAILABLE"), HasSubstr("/nonexistent")));
    EXPECT_THAT(StartWith({.library = "libm.so.6"}).ToString(),
                HasSubstr("lacks"));
    EXPECT_EQ(StartWith({}), absl::OkStatus());
    EXPECT_THAT(StartWith({.library = "libm.so.6"}).ToString(),
                HasSubstr("already holds another UCX"));
    return ::testing::Test::HasFailure() ? 1 : 0;
  };
  EXPECT_EXIT(std::exit(load()), ::testing::ExitedWithCode(0), "");
}

TEST(LibraryTest, TakesSettingsOfEveryLayer) {
  EXPECT_EQ(StartWith({.config = {{"TLS", "tcp"},
                                  {"TCP_NODELAY", "y"},
                                  {"CM_REUSEADDR", "n"},
                                  {"LOG_LEVEL", "warn"}}}),
            absl::OkStatus());
}

TEST(LibraryTest, RefusesABadSettingByName) {
  for (const char* name : {"NO_SUCH_SETTING", "TCP_NODELA", "NUM_EPS"}) {
    EXPECT_THAT(StartWith({.config = {{name, "plenty"}}}).ToString(),
                AllOf(HasSubstr("INVALID_ARGUMENT"), HasSubstr(name)));
  }
}

TEST(LibraryTest, NamesAnInterfaceThatIsNotThere) {
  const TransportOptions options = {.interfaces = {"nowhere0"}};
  EXPECT_THAT(CreateFabric(options).status().ToString(),
              AllOf(HasSubstr("UNAVAILABLE"), HasSubstr("nowhere0")));
}

}  // namespace
}  // namespace weft::ucx
