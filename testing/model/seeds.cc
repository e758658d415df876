#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/testing/configuration.h"
#include "weft/testing/model/model.h"
#include "weft/testing/process.h"
#include "weft/testing/shared.h"

namespace weft::testing::model {
namespace {

uint64_t Setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::strtoull(text, nullptr, 10);
}

}  // namespace

void PlaySeeds(size_t (*play)(uint64_t seed)) {
  const uint64_t only = Setting("WEFT_MODEL_SEED", 0);
  const uint64_t first = only != 0 ? only : Setting("WEFT_MODEL_FIRST_SEED", 1);
  const absl::Duration length = absl::Seconds(
      only != 0 ? 0 : Setting("WEFT_MODEL_SECONDS", Scaled(3, 120)));

  struct Tally {
    uint64_t seed;
    size_t operations;
  };
  Tally& tally = NewShared<Tally>();
  RunIsolated(
      [&] {
        const absl::Time end = absl::Now() + length;
        for (tally.seed = first;; ++tally.seed) {
          tally.operations += play(tally.seed);
          if (absl::Now() >= end) break;
        }
      },
      length + 3 * Patience());

  EXPECT_FALSE(::testing::Test::HasFailure())
      << "Replay it with WEFT_MODEL_SEED=" << tally.seed;
  std::cout << tally.operations << " operations, seeds " << first << " to "
            << tally.seed << "\n";
}

}  // namespace weft::testing::model
