// The ways to form a Group.

#include <nanobind/nanobind.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "weft/python/arguments.h"
#include "weft/python/bind.h"
#include "weft/python/driver.h"
#include "weft/python/errors.h"
#include "weft/python/operation.h"
#include "weft/transport/group.h"
#include "weft/transport/group_launch.h"

namespace weft::python {
namespace {

using Joined = As<"Group">;

// `start` takes the worker, and returns an Op<Group>.
template <class Begin>
nb::object StartJoin(Driver& driver, Begin start) {
  return StartHeld(Purpose::kTaking, Holdings(driver),
                   [&] { return start(driver.worker()); });
}

Joined JoinThrough(
    Driver& driver, const JoinOptions& options, int rank, int size,
    As<"collections.abc.Callable[[bytes], collections.abc.Iterable[bytes]]">
        all_gather) {
  const auto join =
      Held<internal::AllGatherJoin>::Make(driver, driver.CallSlowly([&] {
        return internal::StartJoinByAllGather(driver.worker(), rank, size,
                                              options);
      }));
  std::vector<std::string> entries;
  for (const nb::handle entry :
       ToList("the result of all_gather",
              CallPython(all_gather, ToBytes(join.value->mine)))) {
    entries.push_back(ToString(entry));
  }
  return WaitOn(StartJoin(driver, [&](Worker&) {
    return std::move(join.value->finish)(std::move(entries));
  }));
}

// Defines a function of a worker, the arguments of `join`, and the options.
template <class... Arguments, class... Names>
void DefineJoin(nb::module_& module, const char* name,
                Joined (*join)(Driver&, const JoinOptions&, Arguments...),
                const char* doc, const Names&... names) {
  module.def(
      name,
      [join](Driver& worker, Arguments... arguments, std::string job_id,
             Seconds timeout, std::string host) {
        return join(worker,
                    {std::move(job_id), ToDuration(timeout), std::move(host)},
                    std::move(arguments)...);
      },
      "worker"_a, names..., nb::kw_only(), "job_id"_a = "",
      "timeout"_a.none() = absl::ToDoubleSeconds(JoinOptions().timeout),
      "host"_a = "", doc);
}

As<"Op[Group]"> FromEndpoints(
    Driver& driver, int rank,
    As<"collections.abc.Iterable[Endpoint | None]"> endpoints,
    Seconds timeout) {
  const absl::Duration limit = ToDuration(timeout);
  const nb::list list = ToList("endpoints", endpoints);
  std::vector<Endpoint*> given;
  for (const nb::handle item : list) {
    Peer* peer = nullptr;
    if (!nb::try_cast(item, peer))
      RaiseType("each of endpoints", "an Endpoint or None", item);
    if (peer != nullptr && peer->driver != &driver) {
      RaiseInvalid("an endpoint belongs to another worker");
    }
    given.push_back(peer == nullptr ? nullptr : peer->value.get());
  }
  return StartJoin(driver, [&](Worker& worker) {
    std::vector<Endpoint> taken;
    for (Endpoint* endpoint : given) {
      taken.push_back(endpoint == nullptr ? Endpoint() : std::move(*endpoint));
    }
    return Group::FromEndpoints(worker, rank, std::move(taken), limit);
  });
}

}  // namespace

void BindJoins(nb::module_& module, nb::class_<Held<Group>>& group) {
  group.def_static(
      "from_endpoints", FromEndpoints, "worker"_a, "rank"_a, "endpoints"_a,
      "timeout"_a = nb::none(),
      R"(Form a group of endpoints by rank, with None for the caller's own.

It uses them up. They may be an earlier group's, which is how survivors regroup.)");

  DefineJoin(
      module, "join_from_environment",
      +[](Driver& driver, const JoinOptions& options) -> Joined {
        return WaitOn(StartJoin(driver, [&](Worker& worker) {
          return internal::StartJoinFromEnvironment(worker, options);
        }));
      },
      R"(Join the group that torchrun, mpirun or srun has started, and return it.

Like each join, it blocks until this member is connected to all the others.
`job_id` keeps another job's processes out. `host` is the local address at which
peers reach this member.)");
  DefineJoin(
      module, "join_at_root",
      +[](Driver& driver, const JoinOptions& options, int rank, int size,
          std::string root) -> Joined {
        return WaitOn(StartJoin(driver, [&](Worker& worker) {
          return internal::StartJoinAtRoot(worker, rank, size, root, options);
        }));
      },
      R"(Join a group whose rank 0 listens at `root`, "host:port".)", "rank"_a,
      "size"_a, "root"_a);
  DefineJoin(
      module, "join_by_addresses",
      +[](Driver& driver, const JoinOptions& options, int rank,
          std::vector<std::string> addresses) -> Joined {
        return WaitOn(StartJoin(driver, [&](Worker& worker) {
          return internal::StartJoinByAddresses(worker, rank, addresses,
                                                options);
        }));
      },
      "Join a group whose rank i listens at addresses[i].", "rank"_a,
      "addresses"_a);
  DefineJoin(module, "join_by_all_gather", JoinThrough,
             "Join a group through one call of `all_gather`, which takes this "
             "member's bytes and returns every member's, by rank.",
             "rank"_a, "size"_a, "all_gather"_a);
}

}  // namespace weft::python
