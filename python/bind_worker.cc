// Worker, and the ways to be connected to.

#include <nanobind/nanobind.h>

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/python/arguments.h"
#include "weft/python/bind.h"
#include "weft/python/driver.h"
#include "weft/python/errors.h"
#include "weft/python/operation.h"
#include "weft/transport/listener.h"
#include "weft/transport/worker.h"

namespace weft::python {
namespace {

using EndpointOp = As<"Op[Endpoint]">;

// `make` takes the worker, and returns a StatusOr<T>. It may look a name up.
template <class T, class Make>
Held<T> Open(Driver& driver, Make make) {
  return Held<T>::Make(driver, ValueOf(driver.CallSlowly([&] {
                         return driver.worker() ? make(driver.worker())
                                                : absl::FailedPreconditionError(
                                                      "the worker is closed");
                       })));
}

void CloseListener(const Held<Listener>& self) {
  if (self.driver->inherited()) return;
  self.CallSlowly([](Listener& listener) { listener = Listener(); });
}

void BindListener(nb::module_& module) {
  using Request = Held<ConnectionRequest>;
  const auto take = [](ConnectionRequest& request) {
    return std::move(request);
  };
  nb::class_<Request>(module, "ConnectionRequest", nb::is_weak_referenceable(),
                      "A caller that waits to be let in. Dropping it rejects.")
      .def_prop_ro(
          "peer",
          [](const Request& self) {
            return Text(self.Call(std::mem_fn(&ConnectionRequest::peer)));
          },
          "The caller's address.")
      .def(
          "accept",
          [take](const Request& self, Driver& worker) -> EndpointOp {
            ConnectionRequest request = self.Call(take);
            return StartHeld(Purpose::kTaking, Holdings(worker), [&] {
              return std::move(request).Accept(worker.worker());
            });
          },
          "worker"_a, "Let it in, on any worker of the listener's transport.")
      .def(
          "reject", [take](const Request& self) { self.Call(take).Reject(); },
          "Have its connect raise PermissionError.");

  nb::class_<Held<Listener>> listener(
      module, "Listener", nb::is_weak_referenceable(),
      "A TCP port at which peers connect. A context manager.");
  DefineOrigin(listener);
  listener
      .def_prop_ro(
          "address",
          [](const Held<Listener>& self) {
            return Text(self.Call(std::mem_fn(&Listener::address)));
          },
          "What to give to Worker.connect.")
      .def(
          "accept",
          [](const Held<Listener>& self) -> EndpointOp {
            return StartHeld(Purpose::kTaking, Holdings(self),
                             [&] { return self.value->Accept(); });
          },
          "Let the next caller in. Its connect is pending until then.")
      .def(
          "next_request",
          [](const Held<Listener>& self) -> As<"Op[ConnectionRequest]"> {
            return StartHeld(Purpose::kTaking, Holdings(self),
                             [&] { return self.value->NextRequest(); });
          },
          "Give the next caller before it is let in. Use either this or "
          "accept.")
      .def("close", CloseListener,
           "Turn waiting callers away. Endpoints that were accepted live on.");
  DefineContext(listener,
                [](const Held<Listener>& self, bool) { CloseListener(self); });
}

void BindInvitation(nb::module_& module) {
  nb::class_<Held<Invitation>>(module, "Invitation",
                               nb::is_weak_referenceable(),
                               "Half of a connection that needs no listener.")
      .def_prop_ro(
          "ticket",
          [](const Held<Invitation>& self) {
            return ToBytes(self.Call(std::mem_fn(&Invitation::ticket)));
          },
          "For the peer, by any channel.")
      .def(
          "connect",
          [](const Held<Invitation>& self, Data peer_ticket) -> EndpointOp {
            const std::string ticket = ToString(peer_ticket);
            return StartHeld(Purpose::kTaking, Holdings(self),
                             [&] { return self.value->Connect(ticket); });
          },
          "peer_ticket"_a,
          "Use the invitation up. Both sides call this, within "
          "connect_timeout.");
}

VoidOp WaitForCudaStream(Driver& self, As<"weft._types.CudaStream"> stream) {
  static const nb::handle find = FromPackage("weft._tensors", "stream_handle");
  const auto handle = nb::cast<uintptr_t>(CallPython(find, stream.object));
  return Start(Purpose::kWatching, Holdings(self), [&] {
    return self.worker().WaitForCudaStream(reinterpret_cast<void*>(handle));
  });
}

}  // namespace

void BindWorker(nb::module_& module) {
  BindListener(module);
  BindInvitation(module);

  nb::class_<Driver> worker(
      module, "Worker", nb::is_weak_referenceable(),
      R"(The event loop that endpoints live on. A context manager.

It progresses on a thread of its own, without the GIL, and any thread may use it
and all that came from it. It lives as long as any of that does.)");
  worker.def_prop_ro("transport", &Driver::owner, "The transport that made it.")
      .def(
          "listen",
          [](Driver& self, const std::string& address) {
            return Open<Listener>(
                self, [&](Worker& own) { return own.Listen(address); });
          },
          "address"_a, R"(Listen at "host:port". Port 0 picks one.)")
      .def(
          "connect",
          [](Driver& self, const std::string& address) -> EndpointOp {
            return StartHeld(Purpose::kTaking, Holdings(self),
                             [&] { return self.worker().Connect(address); });
          },
          "address"_a,
          "Connect to a listener. ConnectionError if nothing listens there.")
      .def(
          "invite",
          [](Driver& self, const std::string& host) {
            return Open<Invitation>(
                self, [&](Worker& own) { return own.Invite(host); });
          },
          "host"_a = "",
          "Start a connection without a listener. `host` is the local address "
          "at which the peer reaches this side; by default, any.")
      .def(
          "sleep",
          [](Driver& self, double seconds) -> VoidOp {
            const absl::Duration duration = ToDuration(seconds);
            return Start(Purpose::kWatching, Holdings(self),
                         [&] { return self.worker().Sleep(duration); });
          },
          "seconds"_a, "Done after that time: a timer for when_any.")
      .def("wait_for_cuda_stream", WaitForCudaStream, "stream"_a,
           R"(Done when the work that is now on a CUDA stream is.

Weft orders nothing behind kernels: wait for this, and then put what they wrote.
It takes a stream of PyTorch, CuPy or cuda.core, or a cudaStream_t as an integer.)")
      .def(
          "close",
          [](Driver& self) { Driver::Finish({self.shared_from_this()}); },
          R"(End its endpoints and listeners, and its thread.

Pending sends, gets and puts first get up to close_timeout, except where an
exception ends a `with` block. All else is cancelled.)");
  DefineContext(worker, [](Driver& self, bool failed) {
    Driver::Finish({self.shared_from_this()}, failed);
  });
}

}  // namespace weft::python
