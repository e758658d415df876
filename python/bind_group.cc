// Group. bind_join.cc has the ways to form one.

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/python/arguments.h"
#include "weft/python/bind.h"
#include "weft/python/errors.h"
#include "weft/python/holdings.h"
#include "weft/python/operation.h"
#include "weft/python/region.h"
#include "weft/python/values.h"
#include "weft/transport/group.h"

namespace weft::python {
namespace {

using Members = Held<Group>;
using EachOp = As<"Op[list[None]]">;

int RankOf(const Members& self) { return self.value->rank(); }
int SizeOf(const Members& self) { return self.value->size(); }

// The list by rank, or the first failure, which then carries that list.
template <class Entry, class Convert>
nb::object ByRank(const std::vector<Entry>& entries, Convert convert) {
  nb::list results;
  nb::object first;
  for (const Entry& entry : entries) {
    absl::Status status;
    if constexpr (std::is_same_v<Entry, absl::Status>) {
      status = entry;
    } else {
      status = entry.status();
    }
    const nb::object result =
        status.ok()
            ? convert(entry, results.size())
            : ToException(status, std::is_same_v<Entry, Result<Message>>);
    // Not the one in the list, or the two would keep each other alive.
    if (!status.ok() && !first)
      first = CallPython(result.type(), nb::str(result));
    results.append(result);
  }
  if (!first) return results;
  first.attr("results") = results;
  Raise(first);
}

template <class Call>
EachOp StartOnEach(Holdings held, Call call) {
  return Start(Purpose::kOutgoing, std::move(held), call, kAsItIs,
               [](const PerRank<void>& results) {
                 return ByRank(results, [](auto&, size_t) -> nb::object {
                   return nb::none();
                 });
               });
}

// Converts a list by rank, but for the caller's own entry.
template <class Convert>
auto ForPeers(const Members& self, const char* what, nb::handle items,
              Convert convert) {
  std::vector<decltype(convert(items))> converted;
  for (const nb::handle item : ToList(what, items)) {
    const bool own = std::cmp_equal(converted.size(), RankOf(self));
    converted.push_back(own ? decltype(convert(items))() : convert(item));
  }
  return converted;
}

template <auto kMethod>
EachOp MoveWithEach(
    const Members& self,
    As<"collections.abc.Iterable[tuple[weft._types.Data, RemoteSlice] | None]">
        pieces,
    Seconds timeout) {
  Holdings held(self);
  const absl::Duration limit = ToDuration(timeout);
  const auto list = ForPeers(self, "pieces", pieces, [&](nb::handle pair) {
    return held.PieceOf(pair);
  });
  return StartOnEach(std::move(held),
                     [&] { return (*self.value.*kMethod)(list, limit); });
}

void DefineFanOut(nb::class_<Members>& group) {
  group
      .def(
          "scatter_send",
          [](const Members& self,
             As<"collections.abc.Iterable[weft._types.Data | None]"> messages,
             uint64_t tag, Seconds timeout) {
            Holdings held(self);
            const absl::Duration limit = ToDuration(timeout);
            const auto list =
                ForPeers(self, "messages", messages,
                         [&](nb::handle one) { return held.HostSource(one); });
            return StartOnEach(std::move(held), [&] {
              return self.value->ScatterSend(list, Tag{tag}, limit);
            });
          },
          "messages"_a, "tag"_a = 0, "timeout"_a = nb::none(),
          "Send each peer its own message.")
      .def(
          "gather_recv",
          [](const Members& self,
             Seconds timeout) -> As<"Op[list[weft._values.Message | None]]"> {
            const absl::Duration limit = ToDuration(timeout);
            const auto make = [own =
                                   RankOf(self)](const PerRank<Message>& all) {
              return ByRank(all, [own](const auto& message, int rank) {
                return rank == own ? nb::none() : ToPython(*message);
              });
            };
            return Start(
                Purpose::kTaking, Holdings(self),
                [&] { return self.value->GatherRecv(limit); }, kAsItIs, make);
          },
          "timeout"_a = nb::none(),
          "Receive a message from each peer. Cancelling it, unlike `timeout`, "
          "discards those that have come.")
      .def("scatter_put", MoveWithEach<&Group::ScatterPut>, "pieces"_a,
           "timeout"_a = nb::none(), "Put a (local, remote) pair to each peer.")
      .def("gather_get", MoveWithEach<&Group::GatherGet>, "pieces"_a,
           "timeout"_a = nb::none(),
           "Get a (local, remote) pair from each peer.")
      .def(
          "multicast",
          [](const Members& self, Data message, uint64_t tag, Seconds timeout) {
            Holdings held(self);
            const absl::Duration limit = ToDuration(timeout);
            const Bytes bytes = held.HostSource(message);
            return StartOnEach(std::move(held), [&] {
              return self.value->Multicast(bytes, Tag{tag}, limit);
            });
          },
          "message"_a, "tag"_a = 0, "timeout"_a = nb::none(),
          "Send every peer the same message.")
      .def(
          "multicast_put",
          [](const Members& self, Data data,
             As<"collections.abc.Iterable[RemoteSlice | None]"> to,
             Seconds timeout) {
            Holdings held(self);
            const absl::Duration limit = ToDuration(timeout);
            const LocalSlice from = held.Slice(data);
            const auto list = ForPeers(self, "to", to, [&](nb::handle one) {
              return held.AtPeer(one);
            });
            return StartOnEach(std::move(held), [&] {
              return self.value->Multicast(from, list, limit);
            });
          },
          "data"_a, "to"_a, "timeout"_a = nb::none(),
          "Put the same bytes to every peer.");
}

As<"Op[list[RemoteKey | None]]"> ExchangeKeys(
    const Members& self,
    As<"MemoryHandle | collections.abc.Iterable[weft._types.Data | None]"> mine,
    Seconds timeout) {
  const absl::Duration limit = ToDuration(timeout);
  const std::vector<std::string> packed =
      nb::isinstance<Registered>(mine)
          ? std::vector(SizeOf(self),
                        nb::cast<const Registered&>(mine.object).PackKey())
          : ForPeers(self, "mine", mine, ToString);
  const auto adopt = [&driver = *self.driver](PerRank<RemoteKey> keys) {
    PerRank<Key> held;
    for (Result<RemoteKey>& key : keys) {
      held.push_back(key.ok() ? Result<Key>(Key::Of(driver, *std::move(key)))
                              : key.status());
    }
    return held;
  };
  const auto make = [own = RankOf(self)](const PerRank<Key>& keys) {
    return ByRank(keys, [own](const auto& key, int rank) {
      return rank == own ? nb::none() : kCast(*key);
    });
  };
  return Start(
      Purpose::kOutgoing, Holdings(self),
      [&] { return self.value->ExchangeKeys(packed, limit); }, adopt, make);
}

void DefineCollectives(nb::class_<Members>& group) {
  group
      .def(
          "all_gather",
          [](const Members& self, Data mine,
             Seconds timeout) -> As<"Op[list[bytes]]"> {
            Holdings held(self);
            const absl::Duration limit = ToDuration(timeout);
            const Bytes bytes = held.HostSource(mine);
            return Start(
                Purpose::kOutgoing, std::move(held),
                [&] { return self.value->AllGather(bytes, limit); }, kAsItIs,
                [](const PerRank<std::string>& all) {
                  return ByRank(all, [](const auto& one, int) -> nb::object {
                    return ToBytes(*one);
                  });
                });
          },
          "mine"_a, "timeout"_a = nb::none(),
          "A collective: give every member's bytes, the caller's included.")
      .def("exchange_keys", ExchangeKeys, "mine"_a, "timeout"_a = nb::none(),
           "A collective: give every peer's key. It takes one handle for all, "
           "or a packed key for each.")
      .def(
          "barrier",
          [](const Members& self, Seconds timeout) -> VoidOp {
            const absl::Duration limit = ToDuration(timeout);
            return Start(Purpose::kOutgoing, Holdings(self),
                         [&] { return self.value->Barrier(limit); });
          },
          "timeout"_a = nb::none(),
          "A collective: done once every member has called it. It does not "
          "complete puts: flush first.")
      .def(
          "broadcast",
          [](const Members& self, int root, Data data,
             Seconds timeout) -> VoidOp {
            Holdings held(self);
            const absl::Duration limit = ToDuration(timeout);
            const LocalSlice slice = held.Slice(data);
            return Start(Purpose::kOutgoing, std::move(held), [&] {
              return self.value->Broadcast(root, slice, limit);
            });
          },
          "root"_a, "data"_a, "timeout"_a = nb::none(),
          "A collective: fill every member's `data` from the root's, in "
          "place.");
}

Peer MemberAt(const Members& self, int rank) {
  self.driver->CheckProcess();
  if (rank < 0 || rank >= SizeOf(self) || rank == RankOf(self)) {
    Raise(absl::OutOfRangeError(
        absl::StrFormat("rank %d is no peer of rank %d in a group of %d", rank,
                        RankOf(self), SizeOf(self))));
  }
  return {self.driver, {self.value, &(*self.value)[rank]}};
}

EachOp CloseGroup(const Members& self) {
  return StartOnEach(Holdings(self), [&] { return self.value->Close(); });
}

}  // namespace

void BindGroup(nb::module_& module) {
  nb::class_<Members> group(
      module, "Group", nb::is_weak_referenceable(),
      R"(Peers by rank: group[2] is the endpoint to rank 2.

Lists are by rank, and the caller's own entry is ignored, or None. If any entry
of a result fails, the first such error is raised, and its `results` is the list,
with the errors in it. Every member makes the same collective calls in the same
order, one at a time. As a context manager it closes, or after an exception
aborts.)");
  DefineOrigin(group);
  group.def_prop_ro("rank", RankOf, "The caller's rank.")
      .def_prop_ro("size", SizeOf, "The number of members.")
      .def("__len__", SizeOf)
      .def("__getitem__", MemberAt)
      .def(
          "__iter__",
          [](const Members& self) {
            nb::list members;
            for (int rank = 0; rank < SizeOf(self); ++rank) {
              members.append(rank == RankOf(self)
                                 ? nb::none()
                                 : nb::cast(MemberAt(self, rank)));
            }
            return nb::iter(members);
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Endpoint | "
                  "None]"))
      .def("close", CloseGroup, "Close the endpoint to every peer.");
  DefineFanOut(group);
  DefineCollectives(group);
  DefineContext(group, [](const Members& self, bool failed) {
    std::vector<nb::object> closes;
    for (int rank = 0; rank < SizeOf(self) && !self.driver->inherited();
         ++rank) {
      if (rank == RankOf(self)) continue;
      closes.push_back(LeaveEndpoint(MemberAt(self, rank), failed));
    }
    for (const nb::object& close : closes) {
      if (!close.is_none()) WaitOn(close);
    }
  });
  BindJoins(module, group);
}

}  // namespace weft::python
