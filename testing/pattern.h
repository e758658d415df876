// Test data in which each byte depends on a seed and on its position, so that a
// shifted, repeated or stale byte shows.

#ifndef WEFT_TESTING_PATTERN_H_
#define WEFT_TESTING_PATTERN_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>

#include "gtest/gtest.h"
#include "weft/transport/bytes.h"

namespace weft::testing {

// `position` is where in the seed's endless pattern the bytes start.
void FillPattern(MutableBytes bytes, uint64_t seed, uint64_t position = 0);
std::string Pattern(size_t size, uint64_t seed, uint64_t position = 0);

// On failure, each names the first wrong byte.
::testing::AssertionResult HasPattern(Bytes bytes, uint64_t seed,
                                      uint64_t position = 0);
::testing::AssertionResult IsZero(Bytes bytes);

// Bytes refuses a temporary, which is harmless here.
template <std::same_as<std::string> String>
::testing::AssertionResult HasPattern(String&& text, uint64_t seed,
                                      uint64_t position = 0) {
  return HasPattern(Bytes(text), seed, position);
}

}  // namespace weft::testing

#endif  // WEFT_TESTING_PATTERN_H_
