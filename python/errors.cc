#include "weft/python/errors.h"

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/python/interpreter.h"

namespace weft::python {

nb::str Text(std::string_view text) {
  return nb::borrow<nb::str>(Checked(PyUnicode_DecodeUTF8(
      text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace")));
}

nb::object ToException(const absl::Status& status, bool receiving) {
  static const nb::handle by_code = FromPackage("weft._errors", "BY_CODE");
  static const nb::handle end = FromPackage("weft._errors", "EndOfDataError");
  const std::string code = absl::StatusCodeToString(status.code());
  const nb::object type =
      receiving && absl::IsOutOfRange(status)
          ? nb::borrow(end)
          : by_code.attr("get")(code.c_str(), by_code["UNKNOWN"]);
  return CallPython(type, Text(std::string(status.message())));
}

void Raise(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  nb::raise_python_error();
}

void RaiseInvalid(std::string_view message) {
  Raise(absl::InvalidArgumentError(std::string(message)));
}

void RaiseClosed(std::string_view what) {
  Raise(absl::FailedPreconditionError(std::string(what) + " is closed"));
}

void RaiseInherited() {
  Raise(absl::FailedPreconditionError(
      "this was inherited across a fork; make a new transport in the child"));
}

void RaiseType(std::string_view what, std::string_view expected,
               nb::handle given) {
  throw nb::type_error(absl::StrFormat("%s must be %s, not %s", what, expected,
                                       Py_TYPE(given.ptr())->tp_name)
                           .c_str());
}

}  // namespace weft::python
