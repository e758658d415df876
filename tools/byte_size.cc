#include "weft/tools/byte_size.h"

#include <array>
#include <cmath>
#include <cstddef>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"

namespace weft::tools {

bool AbslParseFlag(absl::string_view text, ByteSize* size, std::string* error) {
  constexpr absl::string_view kPrefixes = "kmgt";
  const std::string lower =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  absl::string_view number = lower;
  absl::ConsumeSuffix(&number, "b");
  const bool needs_prefix = absl::ConsumeSuffix(&number, "i");
  const size_t prefix =
      number.empty() ? kPrefixes.npos : kPrefixes.find(number.back());
  int shift = 0;
  if (prefix != kPrefixes.npos) {
    shift = 10 * static_cast<int>(prefix + 1);
    number.remove_suffix(1);
  }

  double value = 0;
  if ((needs_prefix && shift == 0) || !absl::SimpleAtod(number, &value) ||
      !(value >= 0)) {
    *error = "not a size; write it as in 4096, 64K or 16MiB";
    return false;
  }
  value = std::ldexp(value, shift);
  if (value > 0x1p50) {
    *error = "more than the limit of 1024 TiB";
    return false;
  }
  size->bytes = static_cast<size_t>(std::llround(value));
  return true;
}

std::string AbslUnparseFlag(ByteSize size) {
  constexpr std::array kUnits = {" B", " KiB", " MiB", " GiB", " TiB"};
  size_t unit = 0;
  while (size.bytes != 0 && size.bytes % 1024 == 0 &&
         unit + 1 < kUnits.size()) {
    size.bytes /= 1024;
    ++unit;
  }
  return absl::StrCat(size.bytes, kUnits[unit]);
}

}  // namespace weft::tools
