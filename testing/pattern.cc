#include "weft/testing/pattern.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "gtest/gtest.h"
#include "weft/transport/bytes.h"

namespace weft::testing {
namespace {

constexpr size_t kBlock = 4096;

uint64_t Word(uint64_t seed, uint64_t index) {
  const uint64_t word = (index + (seed << 40) + 1) * 0x9e3779b97f4a7c15;
  return word ^ (word >> 29);
}

std::byte ByteAt(uint64_t seed, uint64_t position) {
  const uint64_t word = Word(seed, position / 8);
  return reinterpret_cast<const std::byte*>(&word)[position % 8];
}

// `expected(offset, size)` gives a block of what `bytes` should hold.
template <class Expected>
::testing::AssertionResult Compare(Bytes bytes, Expected expected) {
  for (size_t offset = 0; offset < bytes.size(); offset += kBlock) {
    const size_t size = std::min(kBlock, bytes.size() - offset);
    const std::byte* actual = bytes.data() + offset;
    const std::byte* wanted = expected(offset, size);
    if (std::memcmp(actual, wanted, size) == 0) continue;
    // Stops short of the end, in case a late write has put the block right.
    const auto [is, should] = std::mismatch(actual, actual + size - 1, wanted);
    return ::testing::AssertionFailure()
           << "byte " << is - bytes.data() << " of " << bytes.size() << " is "
           << std::to_integer<int>(*is) << ", not "
           << std::to_integer<int>(*should);
  }
  return ::testing::AssertionSuccess();
}

}  // namespace

void FillPattern(MutableBytes bytes, uint64_t seed, uint64_t position) {
  std::byte* out = bytes.begin();
  while (out != bytes.end() && position % 8 != 0) {
    *out++ = ByteAt(seed, position++);
  }
  for (; bytes.end() - out >= 8; out += 8, position += 8) {
    const uint64_t word = Word(seed, position / 8);
    std::memcpy(out, &word, 8);
  }
  while (out != bytes.end()) *out++ = ByteAt(seed, position++);
}

std::string Pattern(size_t size, uint64_t seed, uint64_t position) {
  std::string text(size, '\0');
  FillPattern(text, seed, position);
  return text;
}

::testing::AssertionResult HasPattern(Bytes bytes, uint64_t seed,
                                      uint64_t position) {
  std::byte block[kBlock];
  return Compare(bytes, [&](size_t offset, size_t size) {
    FillPattern({block, size}, seed, position + offset);
    return +block;
  });
}

::testing::AssertionResult IsZero(Bytes bytes) {
  static constexpr std::byte kZeros[kBlock] = {};
  return Compare(bytes, [](size_t, size_t) { return kZeros; });
}

}  // namespace weft::testing
