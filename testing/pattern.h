// Test data in which each byte depends on a seed and on its position, so that a
// shifted, repeated or stale byte shows.

#ifndef WEFT_TESTING_PATTERN_H_
#define WEFT_TESTING_PATTERN_H_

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

}  // namespace weft::testing

#endif  // WEFT_TESTING_PATTERN_H_
