#include "weft/testing/checks.h"

#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "gtest/gtest.h"

namespace weft::testing {

void Fail(std::string_view why, Location at) {
  [&] { GTEST_FAIL_AT(at.file_name(), static_cast<int>(at.line())) << why; }();
  std::abort();  // Under RunIsolated, the process has already ended.
}

void CheckOk(const absl::Status& status, std::string_view what, Location at) {
  if (!status.ok()) Fail(std::string(what) + " gave " + status.ToString(), at);
}

void ExpectStatus(const absl::Status& status, absl::StatusCode code,
                  std::string_view text, std::string_view what, Location at) {
  if (status.code() == code && Contains(std::string(status.message()), text)) {
    return;
  }
  ADD_FAILURE_AT(at.file_name(), static_cast<int>(at.line()))
      << what << "\n    gave " << status << "\n  wanted " << code
      << (text.empty() ? "" : ", mentioning ") << text;
}

::testing::AssertionResult Contains(std::string_view text,
                                    std::string_view part) {
  return ::testing::AssertionResult(text.find(part) != text.npos)
         << "looked for \"" << part << "\" in \"" << text << '"';
}

}  // namespace weft::testing
