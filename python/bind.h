// The parts of the module weft._core. After a change to a signature or a
// docstring, `./dev python --stubs` writes weft/_core.pyi again.

#ifndef WEFT_PYTHON_BIND_H_
#define WEFT_PYTHON_BIND_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/shared_ptr.h>  // IWYU pragma: export

#include "weft/python/driver.h"
#include "weft/python/interpreter.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/group.h"

namespace weft::python {

using nb::literals::operator""_a;

// What a Python Endpoint is.
using Peer = Held<Endpoint>;

void BindOp(nb::module_& module);
void BindMemory(nb::module_& module);
void BindEndpoint(nb::module_& module);
void BindTransfers(nb::class_<Peer>& endpoint);
void BindGrant(nb::module_& module, nb::class_<Peer>& endpoint);
void BindWorker(nb::module_& module);
void BindTransport(nb::module_& module);
void BindGroup(nb::module_& module);
void BindJoins(nb::module_& module, nb::class_<Held<Group>>& group);

// What the end of a `with` block does to an endpoint. Returns the Op to wait
// for, or None.
nb::object LeaveEndpoint(const Peer& self, bool failed);

// Whether the arguments of __exit__ tell of a failure, which sys.exit(0) is
// not.
inline bool Failed(const nb::args& error) {
  if (error.size() < 2 || error[1].is_none()) return false;
  if (!PyErr_GivenExceptionMatches(error[1].ptr(), PyExc_SystemExit))
    return true;
  const nb::object code = error[1].attr("code");
  return !code.is_none() && !code.equal(nb::int_(0));
}

// Makes a class a context manager, which ends with `leave(self, failed)`.
template <class T, class... Extra, class Leave>
void DefineContext(nb::class_<T, Extra...>& type, Leave leave) {
  type.def(
      "__enter__", [](nb::object self) { return self; },
      nb::sig("def __enter__(self) -> typing.Self"));
  type.def(
      "__exit__",
      [leave](T& self, const nb::args& error) { leave(self, Failed(error)); },
      nb::sig("def __exit__(self, *error: object) -> None"));
}

// The worker and the transport that a Held came from.
template <class T>
void DefineOrigin(nb::class_<Held<T>>& type) {
  type.def_prop_ro(
      "worker",
      [](const Held<T>& self) { return self.driver->shared_from_this(); },
      "The worker that this belongs to.");
  type.def_prop_ro(
      "transport", [](const Held<T>& self) { return self.driver->owner(); },
      "The transport that this belongs to.");
}

}  // namespace weft::python

#endif  // WEFT_PYTHON_BIND_H_
