// Op, and when_any.

#include <nanobind/nanobind.h>
#include <nanobind/typing.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/time/time.h"
#include "weft/python/arguments.h"
#include "weft/python/bind.h"
#include "weft/python/mailbox.h"
#include "weft/python/operation.h"

namespace weft::python {
namespace {

using OpHandle = Operation::Handle;
using Outcome = As<"T_co">;

// weft/_asyncio.py has the logic. A task can run an Op itself, so that one
// which is cancelled before its first step still cancels the operation.
void DefineCoroutine(nb::class_<OpHandle>& op) {
  static const nb::handle iterate = FromPackage("weft._asyncio", "iterate");
  static const nb::handle step = FromPackage("weft._asyncio", "step");
  static const nb::handle interrupt = FromPackage("weft._asyncio", "interrupt");
  op.def(
        "__await__",
        [](nb::handle_t<OpHandle> self) { return CallPython(iterate, self); },
        nb::sig("def __await__(self) -> collections.abc.Generator[typing.Any, "
                "None, T_co]"))
      .def(
          "send",
          [](nb::handle_t<OpHandle> self, nb::handle) {
            return CallPython(step, self);
          },
          "value"_a.none(), "For asyncio's tasks.",
          nb::sig("def send(self, value: typing.Any, /) -> typing.Any"))
      .def(
          "throw",
          [](nb::handle_t<OpHandle> self, nb::handle error, const nb::args&) {
            return CallPython(interrupt, self, error);
          },
          "For asyncio's tasks.",
          nb::sig("def throw(self, error: typing.Any, /, *more: typing.Any) -> "
                  "typing.Any"))
      .def(
          "close", [](OpHandle& self) { self->Cancel(); },
          "For asyncio's tasks. The same as cancel.")
      .def("_consumed", [](OpHandle& self) { return self->Consumed(); })
      .def(
          "_notify",
          [](OpHandle& self, nb::handle_t<Mailbox> mailbox, uint64_t token) {
            self->Notify(nb::cast<Mailbox&>(mailbox).shared_from_this(), token);
          },
          "mailbox"_a, "token"_a);
}

IntOp WhenAnyOf(As<"collections.abc.Iterable[Op[typing.Any]]"> ops) {
  return Operation::WhenAny(ToList("ops", ops));
}

}  // namespace

void BindOp(nb::module_& module) {
  module.attr("T_co") = nb::type_var("T_co", "covariant"_a = true);
  nb::class_<OpHandle> op(
      module, "Op", nb::is_generic(), nb::is_weak_referenceable(),
      nb::sig("class Op(collections.abc.Coroutine[typing.Any, typing.Any, "
              "T_co])"),
      R"(An operation that has started. Wait for it, poll it, or await it.

It keeps its buffers alive, and they belong to it until it ends. If nobody keeps
it, it still runs to its end, and a failure goes to the log. Any thread may use
it.)");
  op.def(
        "wait",
        [](OpHandle& self, Seconds timeout) -> Outcome {
          return self->Wait(ToDuration(timeout));
        },
        "timeout"_a = nb::none(),
        R"(Return the result, or raise the error, as often as it is called.

After `timeout` seconds, cancel the operation and raise TimeoutError. Ctrl-C
interrupts the wait, and the operation is then cancelled if it is dropped.)")
      .def(
          "wait_for",
          [](OpHandle& self, Seconds timeout) {
            return self->WaitFor(ToDuration(timeout));
          },
          "timeout"_a.none(),
          "Wait for up to `timeout` seconds, and return done(). Never cancels.")
      .def(
          "done",
          [](OpHandle& self) { return self->WaitFor(absl::ZeroDuration()); },
          "Whether it has ended, so that wait() returns at once.")
      .def(
          "cancel", [](OpHandle& self) { self->Cancel(); },
          R"(End it with weft.CancelledError, unless it has ended. Its buffers are free on return.

A cancelled receive loses nothing. A cancelled put may have taken effect, in
whole or in part.)")
      .def(
          "with_timeout",
          [](nb::handle_t<OpHandle> self, Seconds timeout) {
            nb::cast<OpHandle&>(self)->SetTimeout(ToDuration(timeout));
            return nb::borrow(self);
          },
          "timeout"_a.none(),
          "Have it end with TimeoutError after `timeout` seconds, and return "
          "it.",
          nb::sig("def with_timeout(self, timeout: float | None) -> "
                  "typing.Self"));
  DefineCoroutine(op);

  module.def("when_any", WhenAnyOf, "ops"_a,
             R"(Give the index of the first of one worker's operations to end.

Cancelling it, or its timeout, cancels none of them. Keep them to take their
results: a receive or an accept that is dropped after this is cancelled.)");
}

}  // namespace weft::python
