// Text from users and peers, and the messages that carry it.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_TEXT_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_TEXT_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace weft::internal {

std::string_view Trim(std::string_view text);
// Trimmed, and in lower case.
std::string Normalize(std::string_view text);
// Escaped, cut to a line's length, and in double quotes.
std::string Quote(std::string_view text);

// The same code, with "`context`: " before the message.
absl::Status Annotate(std::string_view context, const absl::Status& status);
// For a system call that has just failed.
absl::Status SystemError(std::string_view what);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_TEXT_H_
