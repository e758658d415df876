// Endpoint, but for get and put, which are in bind_transfers.cc.

#include <nanobind/nanobind.h>

#include <cstdint>
#include <functional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/python/arguments.h"
#include "weft/python/bind.h"
#include "weft/python/errors.h"
#include "weft/python/holdings.h"
#include "weft/python/operation.h"
#include "weft/python/values.h"
#include "weft/transport/endpoint.h"

namespace weft::python {
namespace {

using InfoOp = As<"Op[weft._values.MessageInfo]">;

void DefineStream(nb::class_<Peer>& endpoint) {
  endpoint
      .def(
          "stream_send",
          [](const Peer& self, Data data) -> VoidOp {
            Holdings held(self);
            const auto source = held.Source(data);
            return Start(Purpose::kOutgoing, std::move(held), [&] {
              return std::visit(
                  [&](auto from) { return self.value->StreamSend(from); },
                  source);
            });
          },
          "data"_a,
          "Send bytes on the stream, which is apart from the messages.")
      .def(
          "stream_recv",
          [](const Peer& self, Data into) -> IntOp {
            Holdings held(self);
            const MutableBytes bytes = held.HostTarget(into);
            return Start(
                Purpose::kFilling, std::move(held),
                [&] { return self.value->StreamRecv(bytes); }, kAsItIs, kCast);
          },
          "into"_a,
          "Receive what is there, at least one byte, and give the count. 0 is "
          "the end of the stream.")
      .def(
          "stream_recv_all",
          [](const Peer& self, Data into) -> VoidOp {
            Holdings held(self);
            const MutableBytes bytes = held.HostTarget(into);
            return Start(Purpose::kFilling, std::move(held),
                         [&] { return self.value->StreamRecvAll(bytes); });
          },
          "into"_a,
          "Fill `into` from the stream, or take nothing. EOFError if the "
          "stream ends first.")
      .def(
          "stream_shutdown",
          [](const Peer& self) -> VoidOp {
            return Start(Purpose::kOutgoing, Holdings(self),
                         [&] { return self.value->StreamShutdown(); });
          },
          "End the outgoing stream after the earlier sends. All else goes on.");
}

VoidOp SendMessage(const Peer& self, DataOrParts data, uint64_t tag) {
  Holdings held(self);
  if (!IsList(data)) {
    const auto source = held.Source(data);
    return Start(Purpose::kOutgoing, std::move(held), [&] {
      return std::visit(
          [&](auto from) { return self.value->Send(from, Tag{tag}); }, source);
    });
  }
  std::vector<Bytes> parts;
  for (const nb::handle part : ToList("data", data)) {
    parts.push_back(held.HostSource(part));
  }
  return Start(Purpose::kOutgoing, std::move(held), [&] {
    return self.value->Send(absl::MakeConstSpan(parts), Tag{tag});
  });
}

void DefineMessages(nb::class_<Peer>& endpoint) {
  endpoint
      .def("send", SendMessage, "data"_a, "tag"_a = 0,
           R"(Send a message. A list or a tuple is sent as its concatenation.

It arrives after this endpoint's earlier puts and messages. `tag` travels beside
it, and receives do not match on it.)")
      .def(
          "send_ahead",
          [](const Peer& self, Data data, uint64_t tag) -> VoidOp {
            Holdings held(self);
            const Bytes bytes = held.HostSource(data);
            return Start(Purpose::kOutgoing, std::move(held), [&] {
              return self.value->SendAhead(bytes, Tag{tag});
            });
          },
          "data"_a, "tag"_a = 0,
          "Send up to 4 KiB that wait for neither earlier puts nor earlier "
          "sends: a heartbeat, or an abort.")
      .def(
          "recv", [](const Peer& self) -> As<"Op[weft._values.Message]"> {
            return Start(
                Purpose::kTaking, Holdings(self),
                [&] { return self.value->Recv(); }, kAsItIs, kToPython);
          },
          "Receive the next message. EOFError once the peer has closed and its "
          "messages are read.")
      .def(
          "recv_into",
          [](const Peer& self, Data into) -> InfoOp {
            Holdings held(self);
            const MutableBytes bytes = held.HostTarget(into);
            return Start(
                Purpose::kFilling, std::move(held),
                [&] { return self.value->RecvInto(bytes); }, kAsItIs,
                kToPython);
          },
          "into"_a,
          "Receive the next message in place. ResourceExhaustedError if it is "
          "larger than `into`; it then stays queued.")
      .def(
          "peek",
          [](const Peer& self) -> InfoOp {
            return Start(
                Purpose::kWatching, Holdings(self),
                [&] { return self.value->Peek(); }, kAsItIs, kToPython);
          },
          "Give the size and tag of the next message, which stays queued.");
}

VoidOp CloseEndpoint(const Peer& self) {
  return Start(Purpose::kOutgoing, Holdings(self),
               [&] { return self.value->Close(); });
}

void AbortEndpoint(const Peer& self) {
  self.CallSlowly(std::mem_fn(&Endpoint::Abort));
}

void DefineEnd(nb::class_<Peer>& endpoint) {
  static const nb::handle after = FromPackage("weft._asyncio", "after");
  endpoint
      .def(
          "close", CloseEndpoint,
          R"(Finish the pending sends, gets and puts, and end the connection cleanly.

It is done once the peer's library holds all that was sent.)")
      .def("abort", AbortEndpoint,
           "Cancel all that is pending, and give the peer an error. Even sends "
           "that were done may be lost.")
      .def(
          "when_closed",
          [](const Peer& self) -> VoidOp {
            return Start(Purpose::kWatching, Holdings(self),
                         [&] { return self.value->WhenClosed(); });
          },
          "Done when the connection is over. It raises the failure, unless "
          "either side closed it cleanly.")
      .def(
          "__aenter__",
          [](nb::handle self) { return CallPython(after, nb::none(), self); },
          nb::sig(
              "def __aenter__(self) -> collections.abc.Awaitable[Endpoint]"))
      .def(
          "__aexit__",
          [](const Peer& self, const nb::args& error) {
            return CallPython(after, LeaveEndpoint(self, Failed(error)),
                              nb::none());
          },
          nb::sig("def __aexit__(self, *error: object) -> "
                  "collections.abc.Awaitable[None]"));
  DefineContext(endpoint, [](const Peer& self, bool failed) {
    const nb::object closing = LeaveEndpoint(self, failed);
    if (!closing.is_none()) WaitOn(closing);
  });
}

void DefineInsight(nb::class_<Peer>& endpoint) {
  endpoint
      .def_prop_ro(
          "error", [](const Peer& self) -> As<"weft._errors.Error | None"> {
            const absl::Status status =
                self.Call(std::mem_fn(&Endpoint::status));
            return status.ok() ? nb::none() : ToException(status);
          },
          "None while it can send, and then the first reason why it cannot.")
      .def_prop_ro(
          "peer_id",
          [](const Peer& self) {
            return self.Call(std::mem_fn(&Endpoint::peer_id));
          },
          "Names the peer's transport. A peer that restarts has another.")
      .def_prop_ro(
          "description",
          [](const Peer& self) -> As<"weft._values.Description"> {
            return ToPython(self.Call(std::mem_fn(&Endpoint::description)));
          },
          "What the connection runs on now.")
      .def(
          "counters", [](const Peer& self) -> As<"weft._values.Counters"> {
            return ToPython(self.Call(std::mem_fn(&Endpoint::counters)));
          },
          "Its totals since it connected.");
}

}  // namespace

nb::object LeaveEndpoint(const Peer& self, bool failed) {
  if (self.driver->inherited()) return nb::none();
  if (failed) AbortEndpoint(self);
  const absl::Status status = self.Call(std::mem_fn(&Endpoint::status));
  // After any other end, the close says whether all that was sent has arrived.
  const bool ended_here =
      absl::IsFailedPrecondition(status) || absl::IsCancelled(status);
  return ended_here ? nb::none() : CloseEndpoint(self).object;
}

void BindEndpoint(nb::module_& module) {
  nb::class_<Peer> endpoint(
      module, "Endpoint", nb::is_weak_referenceable(),
      R"(One end of a connection: messages, a byte stream, and get and put.

No call blocks: each starts an operation. As a context manager it closes, and
waits for that, or aborts after an exception. If it is dropped while it is open,
the peer gets an error after the sends that were done.)");
  DefineOrigin(endpoint);
  DefineMessages(endpoint);
  DefineStream(endpoint);
  BindTransfers(endpoint);
  BindGrant(module, endpoint);
  DefineEnd(endpoint);
  DefineInsight(endpoint);
}

}  // namespace weft::python
