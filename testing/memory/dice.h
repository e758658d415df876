// Seeded chance that is the same with every compiler and standard library.

#ifndef WEFT_TESTING_MEMORY_DICE_H_
#define WEFT_TESTING_MEMORY_DICE_H_

#include <cstdint>

namespace weft::testing {

// SplitMix64.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  // Both ends are included.
  uint64_t Between(uint64_t least, uint64_t most) {
    return least + Next() % (most - least + 1);
  }
  bool Chance(double chance) {
    return chance > 0 && static_cast<double>(Next() >> 11) * 0x1p-53 < chance;
  }

 private:
  uint64_t state_;
};

}  // namespace weft::testing

#endif  // WEFT_TESTING_MEMORY_DICE_H_
