#include "weft/transport/internal/base/number_set.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>

#include "gtest/gtest.h"

namespace weft::internal {
namespace {

TEST(NumberSet, HoldsWhatWasAddedInTheFewestRuns) {
  std::mt19937 random(1);
  NumberSet set;
  std::array<bool, 200> model = {};
  for (int step = 0; step < 150; ++step) {
    const uint64_t first = random() % 195;
    const uint64_t last = first + random() % 5;
    set.Add(first, last);
    for (uint64_t i = first; i <= last; ++i) model[i] = true;
    size_t runs = 0;
    for (size_t i = 0; i < model.size(); ++i) {
      ASSERT_EQ(set.contains(i), model[i]) << step << ": " << i;
      if (model[i] && (i == 0 || !model[i - 1])) ++runs;
    }
    ASSERT_EQ(set.runs().size(), runs) << step;
  }
}

TEST(NumberSet, DoesNotWrapAround) {
  NumberSet set;
  set.Add(UINT64_MAX, UINT64_MAX);
  set.Add(0, 0);
  EXPECT_EQ(set.runs().size(), 2U);
  set.Add(1, UINT64_MAX);
  EXPECT_EQ(set.runs().size(), 1U);
}

}  // namespace
}  // namespace weft::internal
