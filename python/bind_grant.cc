// Grant, and Endpoint.grant_access.

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "weft/python/arguments.h"
#include "weft/python/bind.h"
#include "weft/python/holdings.h"
#include "weft/python/operation.h"
#include "weft/python/region.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/memory.h"

namespace weft::python {
namespace {

// What a Python Grant is. The grant goes first, so that no peer sees a gap.
struct Granted {
  std::vector<std::shared_ptr<void>> memory;
  Held<Grant> grant;
};

As<"Op[Grant]"> GrantAccess(const Peer& self, DataOrParts memory, Access access,
                            bool require_native) {
  Holdings held(self);
  const std::vector<LocalSlice> slices =
      IsList(memory) ? held.Slices(ToList("memory", memory))
                     : std::vector{held.Slice(memory)};
  std::vector<std::shared_ptr<void>> kept;
  for (const std::shared_ptr<Region>& region : held.regions()) {
    // Closing a pool's buffer would not end its registration, nor so the grant.
    kept.push_back(region->pooled ? Region::Borrow(region) : region);
  }
  auto adopt = [&driver = *self.driver, kept = std::move(kept)](Grant grant) {
    return Granted{kept, Held<Grant>::Make(driver, std::move(grant))};
  };
  const auto call = [&] {
    return self.value->GrantAccess(slices, access, {require_native});
  };
  return Start(Purpose::kOutgoing, std::move(held), call, std::move(adopt),
               kCast);
}

VoidOp RevokeGrant(Granted& self) {
  Holdings held(self.grant);
  // So that they are let go as it ends.
  for (auto& region : std::exchange(self.memory, {}))
    held.Keep(std::move(region));
  return Start(Purpose::kOutgoing, std::move(held),
               [&] { return self.grant.value->Revoke(); });
}

}  // namespace

void BindGrant(nb::module_& module, nb::class_<Peer>& endpoint) {
  nb::class_<Granted> grant(
      module, "Grant", nb::is_weak_referenceable(),
      "One peer's access to some memory, which it keeps alive. Dropping it, or "
      "leaving it as a context manager, revokes it.");
  grant
      .def(
          "pack_key",
          [](const Granted& self) {
            return ToBytes(self.grant.Call(std::mem_fn(&Grant::PackKey)));
          },
          "The key for that peer's unpack_key.")
      .def_prop_ro(
          "path",
          [](const Granted& self) {
            return self.grant.Call(std::mem_fn(&Grant::path));
          },
          "The path that the key takes there.")
      .def("revoke", RevokeGrant,
           "Once this is done, the peer reaches nothing through the grant. It "
           "needs no help from the peer.");
  DefineContext(grant, [](Granted& self, bool) { WaitOn(RevokeGrant(self)); });

  endpoint.def(
      "grant_access", GrantAccess, "memory"_a, "access"_a, nb::kw_only(),
      "require_native"_a = false,
      R"(Give this peer alone `access` to some memory, whatever its own key allows.

A list or a tuple is addressed as its concatenation.)");
}

}  // namespace weft::python
