#include "weft/tools/pattern.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/transport/bytes.h"

namespace weft::tools {
namespace {

uint64_t Word(uint64_t seed, uint64_t index) {
  const uint64_t word = (index + (seed << 40) + 1) * 0x9e3779b97f4a7c15;
  return word ^ (word >> 29);
}

std::byte ByteAt(uint64_t seed, uint64_t position) {
  return static_cast<std::byte>(Word(seed, position / 8) >> position % 8 * 8);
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

absl::Status CheckPattern(Bytes bytes, uint64_t seed, uint64_t position) {
  std::array<std::byte, 4096> wanted;
  for (size_t offset = 0; offset < bytes.size(); offset += wanted.size()) {
    const size_t size = std::min(wanted.size(), bytes.size() - offset);
    const std::byte* actual = bytes.data() + offset;
    FillPattern({wanted.data(), size}, seed, position + offset);
    if (std::memcmp(actual, wanted.data(), size) == 0) continue;
    // Stops short of the end, in case a late write has put the block right.
    const auto [is, should] =
        std::mismatch(actual, actual + size - 1, wanted.data());
    return absl::DataLossError(absl::StrFormat(
        "byte %d of %d is %d, not %d", is - bytes.data(), bytes.size(),
        std::to_integer<int>(*is), std::to_integer<int>(*should)));
  }
  return absl::OkStatus();
}

}  // namespace weft::tools
