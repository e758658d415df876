// Endpoint's keys, gets, puts and atomics.

#include <nanobind/nanobind.h>
#include <nanobind/stl/variant.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/python/arguments.h"
#include "weft/python/bind.h"
#include "weft/python/errors.h"
#include "weft/python/holdings.h"
#include "weft/python/operation.h"
#include "weft/python/region.h"
#include "weft/transport/endpoint.h"

namespace weft::python {
namespace {

using Far = As<"RemoteSlice">;
using MaybeNotice = As<"weft._values.Notice | None">;
using Pieces =
    As<"collections.abc.Iterable[tuple[weft._types.Data, RemoteSlice]]">;
using Indices = As<"weft._types.Indices">;

enum class Way : bool { kGet, kPut };

std::optional<Notice> ToNotice(Holdings& held, nb::handle notice) {
  static const nb::handle type = FromPackage("weft._values", "Notice");
  if (notice.is_none()) return std::nullopt;
  uint64_t tag = 0;
  if (!nb::isinstance(notice, type))
    RaiseType("notice", "a weft.Notice", notice);
  if (!nb::try_cast(notice[0], tag)) {
    RaiseInvalid("a notice's tag must be an integer from 0 to 2**64 - 1");
  }
  return Notice(Tag{tag}, held.HostSource(notice[1]));
}

template <Way kWay>
VoidOp MoveOne(const Peer& self, Data local, Far remote, MaybeNotice notice) {
  Holdings held(self);
  const RemoteSlice far = held.AtPeer(remote);
  const std::optional<Notice> note = ToNotice(held, notice);
  const auto near = [&] {
    if constexpr (kWay == Way::kPut) {
      return held.Source(local);
    } else {
      return held.Target(local);
    }
  }();
  Endpoint& endpoint = *self.value;
  const auto move = [&](auto memory) {
    if constexpr (kWay == Way::kPut) {
      return note ? endpoint.Put(memory, far, *note)
                  : endpoint.Put(memory, far);
    } else {
      return note ? endpoint.Get(memory, far, *note)
                  : endpoint.Get(memory, far);
    }
  };
  return Start(Purpose::kOutgoing, std::move(held),
               [&] { return std::visit(move, near); });
}

template <Way kWay>
VoidOp MoveBatch(const Peer& self, Pieces pieces, MaybeNotice notice) {
  Holdings held(self);
  std::vector<Piece> list;
  for (const nb::handle pair : ToList("pieces", pieces)) {
    list.push_back(held.PieceOf(pair));
  }
  const std::optional<Notice> note = ToNotice(held, notice);
  Endpoint& endpoint = *self.value;
  return Start(Purpose::kOutgoing, std::move(held), [&] {
    if (kWay == Way::kPut) {
      return note ? endpoint.PutBatch(list, *note) : endpoint.PutBatch(list);
    }
    return note ? endpoint.GetBatch(list, *note) : endpoint.GetBatch(list);
  });
}

// One array with one key is one layer. With a list of keys, its rows are.
std::vector<LocalSlice> ToLayers(Holdings& held, nb::handle layers,
                                 size_t count) {
  if (IsList(layers)) return held.Slices(ToList("layers", layers));
  if (count == 1 || nb::isinstance<Local>(layers)) return {held.Slice(layers)};
  if (nb::len(layers) != count) {
    RaiseInvalid("layers and remote_layers differ in length");
  }
  return held.Slices(ToList("layers", layers));
}

template <Way kWay>
VoidOp MovePages(
    const Peer& self, DataOrParts layers, Indices indices,
    As<"RemoteSlice | collections.abc.Iterable[RemoteSlice]"> remote_layers,
    Indices remote_indices, Size size, Size stride, Size remote_stride,
    MaybeNotice notice) {
  Holdings held(self);
  std::vector<RemoteSlice> far;
  if (nb::isinstance<Remote>(remote_layers)) {
    far.push_back(held.AtPeer(remote_layers));
  } else {
    for (const nb::handle layer : ToList("remote_layers", remote_layers)) {
      far.push_back(held.AtPeer(layer));
    }
  }
  const std::vector<LocalSlice> near = ToLayers(held, layers, far.size());
  const std::vector<uint32_t> mine = ToIndices("indices", indices);
  const std::vector<uint32_t> theirs =
      ToIndices("remote_indices", remote_indices);
  const size_t bytes = ToSize("size", size);
  const Pages<LocalSlice> local = {near, mine, bytes, ToSize("stride", stride)};
  const Pages<RemoteSlice> remote = {far, theirs, bytes,
                                     ToSize("remote_stride", remote_stride)};
  const std::optional<Notice> note = ToNotice(held, notice);
  return Start(Purpose::kOutgoing, std::move(held), [&] {
    return kWay == Way::kPut ? self.value->PutPages(local, remote, note)
                             : self.value->GetPages(local, remote, note);
  });
}

// A posted put that borrowed its memory would have no end at which to free it.
void PostPut(const Peer& self, Data data, Far to) {
  Holdings held(self);
  const RemoteSlice far = held.AtPeer(to);
  const Bytes bytes = held.HostSource(data);
  self.driver->CheckProcess();
  held.Claim();
  const absl::Status status = self.Call(
      [&](Endpoint& endpoint) { return endpoint.PostPut(bytes, far); });
  held.Unclaim();
  if (!status.ok()) Raise(status);
}

template <Way kWay>
void DefinePages(nb::class_<Peer>& endpoint, const char* name,
                 const char* doc) {
  endpoint.def(name, MovePages<kWay>, "layers"_a, "indices"_a,
               "remote_layers"_a, "remote_indices"_a, "size"_a, nb::kw_only(),
               "stride"_a = 0, "remote_stride"_a = 0, "notice"_a = nb::none(),
               doc);
}

void DefineMoves(nb::class_<Peer>& endpoint) {
  endpoint
      .def("put", MoveOne<Way::kPut>, "data"_a, "to"_a, "notice"_a = nb::none(),
           R"(Write `data` to the peer's memory, which has the same size.

It is done when the peer's side has acknowledged it. The peer receives `notice`
as a message once every byte has landed, and not otherwise.)")
      .def("get", MoveOne<Way::kGet>, "into"_a, "source"_a,
           "notice"_a = nb::none(),
           R"(Read the peer's memory into `into`, which has the same size.

The peer receives `notice` as a message once the bytes are here.)")
      .def("put_batch", MoveBatch<Way::kPut>, "pieces"_a,
           "notice"_a = nb::none(),
           "Put each (local, remote) pair, as one operation.")
      .def("get_batch", MoveBatch<Way::kGet>, "pieces"_a,
           "notice"_a = nb::none(),
           "Get each (local, remote) pair, as one operation.");
  DefinePages<Way::kPut>(
      endpoint, "put_pages",
      R"(Put page indices[i] of each layer to page remote_indices[i] of the peer's.

Page n is `size` bytes at n times that side's stride, which is `size` if it is 0.
It is refused whole, before anything moves, if a page lies outside any layer.)");
  DefinePages<Way::kGet>(endpoint, "get_pages",
                         "As put_pages, in the other direction.");
}

void DefineOrder(nb::class_<Peer>& endpoint) {
  endpoint
      .def("post_put", PostPut, "data"_a, "to"_a,
           R"(Put a copy of up to 64 KiB of host memory, with no operation.

flush reports its failure. ResourceExhaustedError while 1024 wait to leave: see
writable. For more bytes, call put and drop what it returns.)")
      .def(
          "writable",
          [](const Peer& self) -> VoidOp {
            return Start(Purpose::kWatching, Holdings(self),
                         [&] { return self.value->Writable(); });
          },
          "Done when post_put has room.")
      .def(
          "flush",
          [](const Peer& self) -> VoidOp {
            return Start(Purpose::kOutgoing, Holdings(self),
                         [&] { return self.value->Flush(); });
          },
          "Done when all earlier gets, puts and atomics are. It raises the "
          "failure of a put that nobody kept.")
      .def(
          "fence",
          [](const Peer& self) { self.Call(std::mem_fn(&Endpoint::Fence)); },
          "Make later gets, puts and atomics take effect after earlier ones.");
}

void DefineAtomics(nb::class_<Peer>& endpoint) {
  endpoint
      .def(
          "fetch_add",
          [](const Peer& self, Far word,
             std::variant<uint64_t, int64_t> addend) -> IntOp {
            Holdings held(self);
            const RemoteSlice far = held.AtPeer(word);
            const auto wrapped = std::visit(
                [](auto number) { return static_cast<uint64_t>(number); },
                addend);
            return Start(
                Purpose::kOutgoing, std::move(held),
                [&] { return self.value->FetchAdd(far, wrapped); }, kAsItIs,
                kCast);
          },
          "word"_a, "addend"_a,
          "Add to 8 aligned bytes, modulo 2**64, and give their earlier value.",
          nb::sig(
              "def fetch_add(self, word: RemoteSlice, addend: int) -> Op[int]"))
      .def(
          "compare_swap",
          [](const Peer& self, Far word, uint64_t expected,
             uint64_t desired) -> IntOp {
            Holdings held(self);
            const RemoteSlice far = held.AtPeer(word);
            return Start(
                Purpose::kOutgoing, std::move(held),
                [&] { return self.value->CompareSwap(far, expected, desired); },
                kAsItIs, kCast);
          },
          "word"_a, "expected"_a, "desired"_a,
          "Set 8 aligned bytes if they hold `expected`, and give their earlier "
          "value.");
}

void DefineKeys(nb::class_<Peer>& endpoint) {
  endpoint
      .def(
          "unpack_key",
          [](const Peer& self, Data packed) {
            const std::string text = ToString(packed);
            return Key::Of(*self.driver,
                           ValueOf(self.CallSlowly([&](Endpoint& own) {
                             return own.UnpackKey(text);
                           })));
          },
          "packed"_a, "Take what the peer's pack_key gave.")
      .def(
          "unpack_keys",
          [](const Peer& self, Data packed) {
            const std::string text = ToString(packed);
            std::vector<RemoteKey> keys = ValueOf(self.CallSlowly(
                [&](Endpoint& own) { return own.UnpackKeys(text); }));
            std::vector<Key> held;
            for (RemoteKey& key : keys) {
              held.push_back(Key::Of(*self.driver, std::move(key)));
            }
            return held;
          },
          "packed"_a, "Take what the peer's pack_keys gave, in its order.");
}

}  // namespace

void BindTransfers(nb::class_<Peer>& endpoint) {
  DefineKeys(endpoint);
  DefineMoves(endpoint);
  DefineOrder(endpoint);
  DefineAtomics(endpoint);
}

}  // namespace weft::python
