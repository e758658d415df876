#include "weft/transport/internal/host/mappings.h"

#include <cstdint>
#include <sstream>

#include "gtest/gtest.h"

namespace weft::internal {
namespace {

TEST(NextMapping, ReadsTheKernelsList) {
  std::istringstream maps(
      "1000-2000 r-xp 00000000 fe:01 1234 /usr/bin/a program\n"
      "2000-5000 rw-p 00000000 00:00 0 \n"
      "7000-8000 ---p 00000000 00:00 0\n"
      "7f0000000000-7f0000001000 r--s 00001000 00:05 9 /memfd:x (deleted)\n");
  const Mapping heap = NextMapping(maps, 0x2000).value_or(Mapping());
  EXPECT_EQ(heap.begin, 0x2000U);
  EXPECT_EQ(heap.end, 0x5000U);
  EXPECT_TRUE(heap.readable && heap.writable && !heap.file);

  const Mapping guard = NextMapping(maps, 0x5000).value_or(Mapping());
  EXPECT_EQ(guard.begin, 0x7000U);
  EXPECT_FALSE(guard.readable || guard.writable);

  const Mapping file = NextMapping(maps, 0x8000).value_or(Mapping());
  EXPECT_EQ(file.end, uintptr_t{0x7f0000001000});
  EXPECT_TRUE(file.readable && !file.writable && file.file);
  EXPECT_FALSE(NextMapping(maps, file.end).has_value());
}

}  // namespace
}  // namespace weft::internal
