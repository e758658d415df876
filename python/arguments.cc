#include "weft/python/arguments.h"

#include <nanobind/nanobind.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/python/buffer.h"
#include "weft/python/errors.h"
#include "weft/python/interpreter.h"
#include "weft/tools/byte_size.h"

namespace weft::python {
namespace {

// A float or a truth value would be a mistake that goes unnoticed.
uint64_t ToUnsigned(std::string_view what, nb::handle number, int64_t most) {
  if (PyBool_Check(number.ptr()) || !PyIndex_Check(number.ptr())) {
    RaiseType(what, "an integer", number);
  }
  int overflow = 0;
  const int64_t value = Parking(
      [&] { return PyLong_AsLongLongAndOverflow(number.ptr(), &overflow); });
  if (value == -1 && PyErr_Occurred() != nullptr) nb::raise_python_error();
  if (overflow > 0 || value > most) {
    RaiseInvalid(absl::StrFormat("%s must be at most %d", what, most));
  }
  if (value < 0) RaiseInvalid(absl::StrFormat("%s must not be negative", what));
  return value;
}

}  // namespace

absl::Duration ToDuration(Seconds seconds) {
  if (!seconds) return absl::InfiniteDuration();
  if (std::isnan(*seconds)) RaiseInvalid("a number of seconds is NaN");
  return absl::Seconds(*seconds);
}

size_t ToSize(std::string_view what, nb::handle size) {
  std::string text, error;
  if (!nb::try_cast(size, text)) return ToUnsigned(what, size, INT64_MAX);
  tools::ByteSize parsed;
  if (!AbslParseFlag(text, &parsed, &error)) {
    RaiseInvalid(absl::StrFormat("%s: %s", what, error));
  }
  return parsed.bytes;
}

std::string ToString(nb::handle data) {
  const Buffer buffer(data);
  if (buffer.device() >= 0) RaiseInvalid("this must be in host memory");
  const Bytes bytes = buffer.bytes();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

nb::list ToList(std::string_view what, nb::handle iterable) {
  if (Py_TYPE(iterable.ptr())->tp_iter == nullptr &&
      !PySequence_Check(iterable.ptr())) {
    RaiseType(what, "a list", iterable);
  }
  return nb::borrow<nb::list>(
      Checked(Parking([&] { return PySequence_List(iterable.ptr()); })));
}

std::vector<uint32_t> ToIndices(std::string_view what, nb::handle indices) {
  // That serves every width, byte order, stride and device.
  const bool array =
      !PyList_Check(indices.ptr()) && nb::hasattr(indices, "tolist");
  const nb::list list = ToList(
      what, array ? CallPython(indices.attr("tolist")) : nb::borrow(indices));
  const std::string each = absl::StrFormat("a page number in %s", what);
  std::vector<uint32_t> result;
  result.reserve(list.size());
  for (const nb::handle index : list) {
    result.push_back(ToUnsigned(each, index, UINT32_MAX));
  }
  return result;
}

}  // namespace weft::python
