#include "weft/transport/internal/base/text.h"

#include <cerrno>
#include <cstddef>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"

namespace weft::internal {

std::string_view Trim(std::string_view text) {
  const absl::string_view trimmed =
      absl::StripAsciiWhitespace(absl::string_view(text.data(), text.size()));
  return {trimmed.data(), trimmed.size()};
}

std::string Normalize(std::string_view text) {
  return absl::AsciiStrToLower(std::string(Trim(text)));
}

std::string Quote(std::string_view text) {
  constexpr size_t kMaxLength = 240;
  return absl::StrFormat(
      "\"%s\"%s", absl::CHexEscape(std::string(text.substr(0, kMaxLength))),
      text.size() > kMaxLength ? "..." : "");
}

absl::Status Annotate(std::string_view context, const absl::Status& status) {
  return {status.code(), absl::StrFormat("%s: %s", context, status.message())};
}

absl::Status SystemError(std::string_view what) {
  const int error = errno;
  const bool exhausted = error == EMFILE || error == ENFILE || error == ENOMEM;
  return {
      exhausted ? absl::StatusCode::kResourceExhausted
                : absl::StatusCode::kUnavailable,
      absl::StrFormat("%s: %s%s", what, std::generic_category().message(error),
                      error == EMFILE ? "; raise `ulimit -n`" : "")};
}

}  // namespace weft::internal
