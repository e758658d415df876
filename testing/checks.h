// Assertions on a Status, a StatusOr or an Op, which print the status's text.
//
//   ASSERT_OK(endpoint.Put(from, to));            // waits for the Op
//   Message message = Must(endpoint.Recv());
//   EXPECT_CODE(endpoint.Put(from, past_the_end), kOutOfRange);
//   EXPECT_ERROR(CreateTransport(options), kInvalidArgument, "window");
//
// An Op that outlasts Patience() gives Unknown, which Weft itself never does.

#ifndef WEFT_TESTING_CHECKS_H_
#define WEFT_TESTING_CHECKS_H_

#include <source_location>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "weft/testing/configuration.h"
#include "weft/transport/op.h"

#define ASSERT_OK(result) \
  ::weft::testing::CheckOk(::weft::testing::StatusOf(result), #result)
#define EXPECT_OK(result) EXPECT_CODE(result, kOk)
#define EXPECT_CODE(result, code) EXPECT_ERROR(result, code, "")
// The status has `code`, and its message contains `text`.
#define EXPECT_ERROR(result, code, text)                           \
  ::weft::testing::ExpectStatus(::weft::testing::StatusOf(result), \
                                ::absl::StatusCode::code, text, #result)

namespace weft::testing {

using Location = std::source_location;

// Fails the test and ends it, from any depth. Only for use under RunIsolated.
[[noreturn]] void Fail(std::string_view why, Location at = Location::current());

void CheckOk(const absl::Status& status, std::string_view what,
             Location at = Location::current());
void ExpectStatus(const absl::Status& status, absl::StatusCode code,
                  std::string_view text, std::string_view what,
                  Location at = Location::current());

::testing::AssertionResult Contains(std::string_view text,
                                    std::string_view part);

// Wait, with a bound that cannot be mistaken for the operation's own timeout.
template <class T>
Result<T> Await(Op<T> op) {
  if (op.done() || op.WaitFor(Patience())) return std::move(op).Take();
  return absl::UnknownError("the operation hangs");
}

inline absl::Status StatusOf(absl::Status status) { return status; }
template <class T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}
template <class T>
absl::Status StatusOf(Op<T> op) {
  return StatusOf(Await(std::move(op)));
}

// The value, or the end of the test.
template <class T>
T Must(absl::StatusOr<T> result, Location at = Location::current()) {
  CheckOk(result.status(), "Must", at);
  return *std::move(result);
}
template <class T>
T Must(Op<T> op, Location at = Location::current()) {
  return Must(Await(std::move(op)), at);
}

}  // namespace weft::testing

#endif  // WEFT_TESTING_CHECKS_H_
