#include "weft/tcp/arenas.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "weft/tcp/segment.h"
#include "weft/transport/internal/host/pages.h"

namespace weft::tcp {
namespace {

using internal::kHugePage;
using internal::PageSize;

size_t ResidentPages(std::byte* data, size_t count) {
  std::vector<unsigned char> pages(count);
  EXPECT_EQ(mincore(data, count * PageSize(), pages.data()), 0);
  return std::ranges::count(pages, 1);
}

size_t SharedHugePages() {
  std::ifstream totals("/proc/self/smaps_rollup");
  size_t kibibytes = 0;
  for (std::string word; totals >> word;) {
    if (word == "ShmemPmdMapped:") totals >> kibibytes;
  }
  return (kibibytes << 10) / kHugePage;
}

TEST(Arenas, AFreedBlockGivesItsPagesBackAndItsPlaceToNobody) {
  Arenas arenas;
  const auto neighbour = arenas.Allocate(1);
  auto block = arenas.Allocate(8 * PageSize());
  std::byte* const place = block->data();
  std::fill_n(place, 8 * PageSize(), std::byte{1});
  EXPECT_EQ(ResidentPages(place, 8), 8U);
  block = nullptr;
  EXPECT_EQ(ResidentPages(place, 8), 0U);
  block = arenas.Allocate(8 * PageSize());
  EXPECT_EQ(block->arena(), neighbour->arena());
  EXPECT_GE(block->data(), place + 8 * PageSize());
}

TEST(Arenas, ALargeBlockGetsHugePagesWhereTheSystemGivesThem) {
  const Segment trial = Segment::Create(2 * kHugePage).value();
  ASSERT_EQ(reinterpret_cast<uintptr_t>(trial.data()) % kHugePage, 0U);
  internal::PreferHugePages({trial.data(), kHugePage});
  const size_t given = SharedHugePages();

  const auto block = Arenas().Allocate(PageSize() + 2 * kHugePage);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(block->data()) % kHugePage,
            kHugePage - PageSize());
  EXPECT_GE(SharedHugePages(), 3 * given);
}

TEST(Arenas, FreedBlocksLeaveNoMappingsBetweenThoseThatStay) {
  const auto mappings = [] {
    std::ifstream maps("/proc/self/maps");
    return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
  };
  Arenas arenas;
  std::vector<std::unique_ptr<Arenas::Block>> kept;
  const auto before = mappings();
  for (int round = 0; round < 200; ++round) {
    ASSERT_NE(arenas.Allocate(kHugePage + 2 * PageSize()), nullptr);
    kept.push_back(arenas.Allocate(1));
    *kept.back()->data() = std::byte{1};
  }
  EXPECT_LE(mappings(), before + 20);
  for (const auto& block : kept) EXPECT_EQ(*block->data(), std::byte{1});
}

TEST(Arenas, AKillLeavesNothing) {
  std::array<int, 2> ends;
  ASSERT_EQ(pipe(ends.data()), 0);
  SegmentName name;
  const pid_t child = fork();
  if (child == 0) {
    const auto block = Arenas().Allocate(1);
    if (write(ends[1], &block->arena(), sizeof(name)) > 0) sleep(60);
    _exit(1);
  }
  close(ends[1]);
  ASSERT_GT(read(ends[0], &name, sizeof(name)), 0);
  EXPECT_TRUE(Segment::Attach(name, /*writable=*/false).has_value());
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  EXPECT_FALSE(Segment::Attach(name, /*writable=*/false).has_value());
}

}  // namespace
}  // namespace weft::tcp
