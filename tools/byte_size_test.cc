#include "weft/tools/byte_size.h"

#include <cstddef>
#include <string>
#include <utility>

#include "gtest/gtest.h"

namespace weft::tools {
namespace {

TEST(ByteSize, TakesWhatPeopleType) {
  for (const auto& [text, bytes] : {std::pair<const char*, size_t>{"0", 0},
                                    {" 4096 ", 4096},
                                    {"8B", 8},
                                    {"64k", 65536},
                                    {"1M", 1 << 20},
                                    {"1MB", 1 << 20},
                                    {"1.5 MiB", 3 << 19},
                                    {"5Gi", size_t{5} << 30}}) {
    ByteSize size;
    std::string error;
    ASSERT_TRUE(AbslParseFlag(text, &size, &error)) << text << ": " << error;
    EXPECT_EQ(size.bytes, bytes) << text;
    ASSERT_TRUE(AbslParseFlag(AbslUnparseFlag(size), &size, &error));
    EXPECT_EQ(size.bytes, bytes) << text;
  }
}

TEST(ByteSize, RefusesTheRest) {
  for (const char* text : {"", "M", "-1", "1iB", "1X", "nan", "inf", "2000T"}) {
    ByteSize size;
    std::string error;
    EXPECT_FALSE(AbslParseFlag(text, &size, &error)) << text;
    EXPECT_NE(error, "");
  }
}

}  // namespace
}  // namespace weft::tools
