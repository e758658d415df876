// The model on the in-memory backend, with a fabric and faults from the seed.

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/testing/configuration.h"
#include "weft/testing/memory/dice.h"
#include "weft/testing/memory/memory.h"
#include "weft/testing/model/model.h"

namespace weft::testing {
namespace {

size_t PlayWithFaults(uint64_t seed) {
  Dice dice(~seed);
  const auto chance = [&] {
    return std::array{0.0, 0.1, 0.5, 0.8}[dice.Between(0, 3)];
  };
  MemoryOptions options = {static_cast<MemoryFabric>(seed % 3),
                           {seed, chance(), chance(), chance()}};
  options.faults.reuse_keys = dice.Chance(0.5);
  model::Rules rules = {configuration().options, dice.Chance(0.25)};
  if (rules.lossy) {
    options.faults.refusal = chance() / 8;
    options.faults.failure = chance() / 50;
  }
  // With no probes, nothing makes up for a lost wake-up.
  rules.options.peer_timeout = absl::InfiniteDuration();
  rules.options.verbs.cpu_atomics = dice.Chance(0.3);
  const ScopedMemoryOptions scope(options);
  return model::PlayEpisode(seed, rules);
}

// Where no fault is allowed to cost an operation, but for an atomic.
size_t PlayOnRails(uint64_t seed) {
  Dice dice(~seed);
  const auto chance = [&] {
    return std::array{0.0, 0.1, 0.5, 0.8}[dice.Between(0, 3)];
  };
  const ScopedMemoryOptions scope(
      {.fabric = static_cast<MemoryFabric>(seed % 3),
       .faults = {.seed = seed,
                  .delay = chance(),
                  .split = chance(),
                  .full = chance(),
                  .reuse_keys = dice.Chance(0.5),
                  .rail_failure = std::array{0.002, 0.02, 0.2}[seed / 3 % 3],
                  .slow_rail = chance()},
       .ports = dice.Between(2, 4)});
  model::Rules rules = {.options = configuration().options, .rails_fail = true};
  rules.options.peer_timeout = absl::InfiniteDuration();
  rules.options.rdma.ack_timeout = absl::Microseconds(100);
  return model::PlayEpisode(seed, rules);
}

TEST(Model, HoldsUnderFaults) { model::PlaySeeds(PlayWithFaults); }
TEST(Model, HoldsAsRailsFail) { model::PlaySeeds(PlayOnRails); }

}  // namespace
}  // namespace weft::testing
