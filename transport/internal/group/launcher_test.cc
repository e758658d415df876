#include "weft/transport/internal/group/launcher.h"

#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace weft::internal {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using Variables = std::map<std::string, std::string>;

const Variables kTorchrun = {{"RANK", "2"},
                             {"WORLD_SIZE", "4"},
                             {"MASTER_ADDR", "head"},
                             {"MASTER_PORT", "29500"},
                             {"TORCHELASTIC_RUN_ID", "run"}};
const Variables kMpirun = {{"OMPI_COMM_WORLD_RANK", "1"},
                           {"OMPI_COMM_WORLD_SIZE", "3"},
                           {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"},
                           {"PMIX_NAMESPACE", "77"}};
const Variables kSrun = {{"SLURM_PROCID", "5"},
                         {"SLURM_STEP_NUM_TASKS", "8"},
                         {"SLURM_JOB_ID", "41"},
                         {"SLURM_STEP_ID", "0"},
                         {"SLURM_STEP_NODELIST", "n[07-09,12]"}};

// What `base`, with `changes`, comes to.
std::string Read(Variables base, Variables changes = {},
                 std::string_view local_host = {}) {
  changes.merge(base);
  const auto launch = ReadLaunch(
      [&](const char* name) {
        return changes.contains(name) ? changes[name].c_str() : nullptr;
      },
      local_host);
  if (!launch.ok()) return launch.status().ToString();
  return absl::StrFormat("%d/%d %s %s", launch->rank, launch->size,
                         launch->job_id, launch->root);
}

const Variables kHydra = {{"PMI_RANK", "2"},
                          {"PMI_SIZE", "3"},
                          {"MPI_LOCALNRANKS", "3"},
                          {"PMI_PORT", "h:9"}};

TEST(Launcher, MpichInsideAStepOfOneTaskIsNotRankZeroOfOne) {
  Variables inside = kHydra;
  inside.merge(Variables(kSrun));
  EXPECT_THAT(
      Read(inside, {{"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}}),
      StartsWith("2/3 h:9 127.0.0.1:2"));
}

TEST(Launcher, PmiThatMaySpanHostsNeedsARoot) {
  for (const char* local : {"1", ""}) {
    EXPECT_THAT(Read(kHydra, {{"MPI_LOCALNRANKS", local}}),
                HasSubstr("WEFT_ROOT"));
    EXPECT_EQ(Read(kHydra, {{"MPI_LOCALNRANKS", local}, {"WEFT_ROOT", "a:1"}}),
              "2/3  a:1");
  }
}

TEST(Launcher, SrunsOwnPmiChangesNothing) {
  EXPECT_EQ(Read(kSrun, {{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}}), Read(kSrun));
}

TEST(Launcher, TorchrunMeetsBesideItsStore) {
  EXPECT_EQ(Read(kTorchrun), "2/4 run head:29501");
  EXPECT_EQ(Read(kTorchrun, {{"MASTER_ADDR", "::1"}}), "2/4 run [::1]:29501");
}

// The derived ports are pinned: members of different releases must agree.
TEST(Launcher, MpirunOnOneHostNeedsNoRoot) {
  EXPECT_EQ(Read(kMpirun), "1/3 77 127.0.0.1:24963");
  EXPECT_EQ(Read(kMpirun, {}, "here"), "1/3 77 here:24963");
  EXPECT_THAT(Read(kMpirun, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}}),
              HasSubstr("-x WEFT_ROOT=host:port"));
}

TEST(Launcher, SrunMeetsOnTheFirstNodeOfTheStep) {
  EXPECT_EQ(Read(kSrun), "5/8 41.0 n07:26424");
  EXPECT_EQ(Read(kSrun, {{"SLURM_STEP_ID", "1"}}), "5/8 41.1 n07:24043");
  for (const auto& [list, first] : Variables{{"solo", "solo"},
                                             {"a,b[1-2]", "a"},
                                             {"n[3]", "n3"},
                                             {"r[2-3]n[07,09]x,b", "r2n07x"}}) {
    EXPECT_EQ(Read(kSrun, {{"SLURM_STEP_NODELIST", list}}),
              "5/8 41.0 " + first + ":26424");
  }
  for (const char* list : {"n[1-", "n[]", "n]", ",n"}) {
    EXPECT_THAT(Read(kSrun, {{"SLURM_STEP_NODELIST", list}}),
                StartsWith("INVALID_ARGUMENT: SLURM_STEP_NODELIST is \""));
  }
}

TEST(Launcher, TheInnermostLauncherWins) {
  EXPECT_EQ(Read(kSrun, kTorchrun), Read(kTorchrun));
  EXPECT_EQ(Read(kSrun, kMpirun), Read(kMpirun));
  EXPECT_EQ(Read(kMpirun, kTorchrun), Read(kTorchrun));
}

TEST(Launcher, WeftRootOverridesAndSpacesAreIgnored) {
  EXPECT_EQ(Read({{"RANK", " 1\n"},
                  {"WORLD_SIZE", "\t2 "},
                  {"WEFT_ROOT", " there:5 "}}),
            "1/2  there:5");
  EXPECT_EQ(Read(kSrun, {{"WEFT_ROOT", "there:5"}}), "5/8 41.0 there:5");
  EXPECT_EQ(Read(kTorchrun, {{"WEFT_ROOT", " "}}), Read(kTorchrun));
}

TEST(Launcher, ABadValueIsNamed) {
  EXPECT_EQ(Read(kTorchrun, {{"RANK", "4"}}),
            "INVALID_ARGUMENT: RANK is \"4\", but must be a whole number from "
            "0 to 3");
  EXPECT_THAT(Read(kTorchrun, {{"RANK", "1\n2"}}), HasSubstr("\"1\\n2\""));
  EXPECT_THAT(Read(kTorchrun, {{"WORLD_SIZE", "99999999999"}}),
              HasSubstr("WORLD_SIZE is \"99999999999\""));
  EXPECT_THAT(Read(kTorchrun, {{"MASTER_PORT", "65535"}}),
              HasSubstr("MASTER_PORT is \"65535\""));
  EXPECT_THAT(Read(kTorchrun, {{"MASTER_ADDR", ""}}),
              HasSubstr("MASTER_ADDR is not set"));
  for (const char* root : {"there", "there:0", ":5", "there:x"}) {
    EXPECT_THAT(Read(kTorchrun, {{"WEFT_ROOT", root}}),
                HasSubstr("must be host:port"));
  }
}

TEST(Launcher, WithoutOneSaysHowToStart) {
  EXPECT_THAT(Read({}), StartsWith("FAILED_PRECONDITION: no launcher"));
  EXPECT_THAT(Read({{"SLURM_JOB_ID", "41"}, {"SLURM_PROCID", "0"}}),
              HasSubstr("start the program with srun"));
}

}  // namespace
}  // namespace weft::internal
