// Python's values as arguments, but for memory: see holdings.h.

#ifndef WEFT_PYTHON_ARGUMENTS_H_
#define WEFT_PYTHON_ARGUMENTS_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>     // IWYU pragma: export
#include <nanobind/stl/string.h>       // IWYU pragma: export
#include <nanobind/stl/string_view.h>  // IWYU pragma: export
#include <nanobind/stl/vector.h>       // IWYU pragma: export

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "weft/python/interpreter.h"

namespace weft::python {

template <size_t N>
struct TypeName {
  constexpr TypeName(const char (&name)[N]) {  // NOLINT: implicit by design.
    std::copy_n(name, N, text);
  }
  char text[N];
};

// Any object, which signatures and the stubs give this type.
template <TypeName kName>
struct As {
  As() = default;
  As(nb::object any) : object(std::move(any)) {}  // NOLINT: implicit by design.
  operator nb::handle() const { return object; }  // NOLINT: likewise.

  nb::object object;
};

using Data = As<"weft._types.Data">;
using DataOrParts =
    As<"weft._types.Data | collections.abc.Sequence[weft._types.Data]">;
using Size = As<"int | str">;
using VoidOp = As<"Op[None]">;
using IntOp = As<"Op[int]">;

// None is for ever.
using Seconds = std::optional<double>;
absl::Duration ToDuration(Seconds seconds);

// An integer, or text such as "1 MiB".
size_t ToSize(std::string_view what, nb::handle size);
// A copy of a little host memory.
std::string ToString(nb::handle data);
inline bool IsList(nb::handle object) {
  return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
}
// A list that nobody else can change.
nb::list ToList(std::string_view what, nb::handle iterable);
// Page numbers, from any iterable or array of integers.
std::vector<uint32_t> ToIndices(std::string_view what, nb::handle indices);

inline nb::bytes ToBytes(std::string_view bytes) {
  return nb::borrow<nb::bytes>(Checked(PyBytes_FromStringAndSize(
      bytes.data(), static_cast<Py_ssize_t>(bytes.size()))));
}

}  // namespace weft::python

template <weft::python::TypeName kName>
struct nanobind::detail::type_caster<weft::python::As<kName>> {
  NB_TYPE_CASTER(weft::python::As<kName>, const_name(kName.text))

  bool from_python(handle source, uint8_t, cleanup_list*) noexcept {
    value = borrow(source);
    return true;
  }
  static handle from_cpp(const Value& source, rv_policy,
                         cleanup_list*) noexcept {
    return source.object.inc_ref();
  }
};

#endif  // WEFT_PYTHON_ARGUMENTS_H_
