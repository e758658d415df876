// Checks what weft_guest_test promises to the test that it runs.

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace weft {
namespace {

using ::testing::Contains;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string FirstLine(const std::filesystem::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

TEST(GuestEnvironment, NamesAnInterfaceAndHasAnRdmaDevice) {
  EXPECT_NE(Variable("WEFT_RDMA_ADDRESS"), "");
  const std::filesystem::path interfaces = "/sys/class/net";
  EXPECT_NE(FirstLine(interfaces / Variable("WEFT_RDMA_INTERFACE") / "ifindex"),
            "");
  EXPECT_TRUE(std::filesystem::exists("/dev/infiniband/rdma_cm"));
}

TEST(GuestEnvironment, HasASecondProcessor) {
  EXPECT_GE(sysconf(_SC_NPROCESSORS_ONLN), 2);
}

TEST(GuestEnvironment, PassesVariablesOfBothTargets) {
  EXPECT_EQ(Variable("FROM_INNER_TARGET"), "inner");
  EXPECT_EQ(Variable("FROM_OUTER_TARGET"), "it's \"quoted\"");
}

TEST(GuestEnvironment, PassesArguments) {
  std::ifstream command_line("/proc/self/cmdline");
  std::vector<std::string> arguments;
  for (std::string argument; std::getline(command_line, argument, '\0');) {
    arguments.push_back(argument);
  }
  EXPECT_THAT(arguments, Contains("two words"));
}

TEST(GuestEnvironment, HasRunfiles) {
  EXPECT_NE(FirstLine("testing/guest/defs.bzl"), "");
}

TEST(GuestEnvironment, HasWritableTemporaryDirectories) {
  for (const std::filesystem::path directory :
       {testing::TempDir(), std::string("/tmp"), std::string("/dev/shm")}) {
    const auto path = directory / ("weft-" + std::to_string(getpid()));
    std::ofstream(path) << "written\n";
    EXPECT_EQ(FirstLine(path), "written") << path;
    std::filesystem::remove(path);
  }
}

}  // namespace
}  // namespace weft
