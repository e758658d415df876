// Statuses as the exceptions of weft/_errors.py.

#ifndef WEFT_PYTHON_ERRORS_H_
#define WEFT_PYTHON_ERRORS_H_

#include <nanobind/nanobind.h>

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/python/interpreter.h"

namespace weft::python {

// Text from a peer or the system, which need not be UTF-8.
nb::str Text(std::string_view text);

// With `receiving`, OutOfRange is the end of the peer's data.
nb::object ToException(const absl::Status& status, bool receiving = false);

[[noreturn]] void Raise(nb::handle exception);
[[noreturn]] inline void Raise(const absl::Status& status) {
  Raise(ToException(status));
}
[[noreturn]] void RaiseInvalid(std::string_view message);
[[noreturn]] void RaiseClosed(std::string_view what);
[[noreturn]] void RaiseInherited();
// "`what` must be `expected`, not str".
[[noreturn]] void RaiseType(std::string_view what, std::string_view expected,
                            nb::handle given);

template <class T>
T ValueOf(absl::StatusOr<T> result) {
  if (!result.ok()) Raise(result.status());
  return *std::move(result);
}

}  // namespace weft::python

#endif  // WEFT_PYTHON_ERRORS_H_
