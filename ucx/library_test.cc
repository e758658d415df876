// UCX as a guest in this process: contract rule 12, and its settings.

#include "weft/ucx/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <ucp/api/ucp.h>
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
#include "weft/transport/internal/host/address.h"
#include "weft/transport/options.h"
#include "weft/ucx/fabric.h"

namespace weft::ucx {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

struct ProcessState {
  ProcessState() {
    for (int signal = 1; signal < NSIG; ++signal) {
      struct sigaction action = {};
      sigaction(signal, nullptr, &action);
      handlers.push_back(reinterpret_cast<void*>(action.sa_handler));
    }
    sigaltstack(nullptr, &signal_stack);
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
  stack_t signal_stack = {};
};

absl::Status StartWith(UcxOptions ucx) {
  const TransportOptions options = {
      .backend = "ucx", .interfaces = {"lo"}, .ucx = std::move(ucx)};
  return CreateFabric(options).status();
}

// Death tests run first, so each child is the first to load UCX.
TEST(LibraryDeathTest, LeavesTheProcessAsItWas) {
  const auto load = [] {
    setenv("UCX_DEBUG_SIGNO", "USR1", 1);
    const ProcessState before;
    const TransportOptions options = {.backend = "ucx", .interfaces = {"lo"}};
    const auto fabric = CreateFabric(options).value();
    const auto engine = fabric->CreateEngine().value();
    const ProcessState after;
    EXPECT_EQ(after.handlers, before.handlers);
    EXPECT_EQ(after.environment, before.environment);
    EXPECT_EQ(after.inheritable, before.inheritable);
    EXPECT_EQ(after.signal_stack.ss_sp, before.signal_stack.ss_sp);
    return ::testing::Test::HasFailure() ? 1 : 0;
  };
  EXPECT_EXIT(std::exit(load()), ::testing::ExitedWithCode(0), "");
}

void* Symbol(const char* name) {
  return dlsym(dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD), name);
}

// Has UCX warn of a transport that it lacks, as its other users' calls might.
void StartAnotherContext() {
  ucp_config_t* config = nullptr;
  ASSERT_EQ(lib().ucp_config_read(nullptr, nullptr, &config), UCS_OK);
  lib().ucp_config_modify(config, "TLS", "self,sparrow");
  ucp_params_t params = {};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = UCP_FEATURE_TAG;
  ucp_context_h context = nullptr;
  ASSERT_EQ(lib().ucp_init_version(1, 13, &params, config, &context), UCS_OK);
  lib().ucp_cleanup(context);
  lib().ucp_config_release(config);
}

TEST(LibraryDeathTest, TakesItsOwnLogAndLeavesAnotherUsers) {
  const auto load = [] {
    ::testing::internal::CaptureStdout();
    std::string log;
    const TransportOptions options = {
        .backend = "ucx",
        .interfaces = {"lo"},
        .log = [&](auto, std::string_view line) { log += line; },
        .ucx = {.config = {{"TLS", "tcp,pigeon"}}}};
    const auto fabric = CreateFabric(options).value();
    StartAnotherContext();
    EXPECT_THAT(::testing::internal::GetCapturedStdout(),
                AllOf(HasSubstr("sparrow"), Not(HasSubstr("pigeon"))));
    EXPECT_THAT(log, AllOf(HasSubstr("pigeon"), Not(HasSubstr("sparrow"))));
    return ::testing::Test::HasFailure() ? 1 : 0;
  };
  EXPECT_EXIT(std::exit(load()), ::testing::ExitedWithCode(0), "");
}

TEST(LibraryDeathTest, LeavesAnotherUserItsRegistrationCache) {
  const auto load = [] {
    unsetenv("UCX_MEM_EVENTS");
    EXPECT_EQ(StartWith({}), absl::OkStatus());
    // A cache can be made only where UCX sees memory being unmapped.
    constexpr int kUnmapped = 1 << 17;  // UCM_EVENT_VM_UNMAPPED
    const auto test_events =
        reinterpret_cast<ucs_status_t (*)(int)>(Symbol("ucm_test_events"));
    EXPECT_EQ(test_events(kUnmapped), UCS_OK);
    return ::testing::Test::HasFailure() ? 1 : 0;
  };
  EXPECT_EXIT(std::exit(load()), ::testing::ExitedWithCode(0), "");
}

TEST(LibraryDeathTest, NamesAnotherProgramsSettingOrOverridesIt) {
  const auto load = [] {
    setenv("UCX_SOCKADDR_TLS_PRIORITY", "rdmacm", 1);
    const TransportOptions options = {.backend = "ucx", .interfaces = {"lo"}};
    const auto fabric = CreateFabric(options).value();
    const auto engine = fabric->CreateEngine().value();
    EXPECT_EQ(engine
                  ->Listen(internal::NumericAddress("127.0.0.1:0").value(),
                           [](auto) {})
                  .status(),
              absl::OkStatus());
    setenv("UCX_TLS", "sm,self", 1);
    EXPECT_THAT(StartWith({}).ToString(), HasSubstr(R"(UCX_TLS="sm,self")"));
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
