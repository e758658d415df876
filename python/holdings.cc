#include "weft/python/holdings.h"

#include <nanobind/nanobind.h>

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "weft/python/buffer.h"
#include "weft/python/errors.h"
#include "weft/python/region.h"

namespace weft::python {
namespace {

constexpr std::string_view kNotOnHost =
    "this needs host memory; get and put also take a GPU's";

template <class T>
const T* Find(nb::handle object) {
  T* found = nullptr;
  return nb::try_cast(object, found, /*convert=*/false) ? found : nullptr;
}

}  // namespace

LocalSlice Holdings::Keep(const Local& local) {
  if (regions_.empty() || regions_.back() != local.region) {
    regions_.push_back(local.region);
  }
  return local.slice;
}

LocalSlice Holdings::Register(Buffer buffer) {
  const std::shared_ptr<Transport> transport = driver_->owner()->Get();
  return Keep(Registered::Of(*transport, std::move(buffer), Access::kLocal));
}

LocalSlice Holdings::KeepOnHost(const Local& local) {
  local.region->CheckOpen();
  if (local.region->handle.kind() != MemoryKind::kHost)
    RaiseInvalid(kNotOnHost);
  return Keep(local);
}

const Buffer& Holdings::KeepOnHost(Buffer buffer) {
  if (buffer.device() >= 0) RaiseInvalid(kNotOnHost);
  return buffers_.emplace_back(std::move(buffer));
}

LocalSlice Holdings::Slice(nb::handle data) {
  const auto* local = Find<Local>(data);
  return local != nullptr ? Keep(*local) : Register(Buffer(data));
}

std::vector<LocalSlice> Holdings::Slices(const nb::list& items) {
  std::vector<LocalSlice> slices;
  for (const nb::handle item : items) slices.push_back(Slice(item));
  return slices;
}

std::variant<LocalSlice, Bytes> Holdings::Source(nb::handle data) {
  if (const auto* local = Find<Local>(data)) return Keep(*local);
  Buffer buffer(data);
  if (buffer.device() >= 0) return Register(std::move(buffer));
  return KeepOnHost(std::move(buffer)).bytes();
}

std::variant<LocalSlice, MutableBytes> Holdings::Target(nb::handle data) {
  if (const auto* local = Find<Local>(data)) return Keep(*local);
  Buffer buffer(data);
  if (buffer.device() >= 0) return Register(std::move(buffer));
  return KeepOnHost(std::move(buffer)).mutable_bytes();
}

Bytes Holdings::HostSource(nb::handle data) {
  const auto* local = Find<Local>(data);
  if (local == nullptr) return KeepOnHost(Buffer(data)).bytes();
  return KeepOnHost(*local).const_bytes();
}

MutableBytes Holdings::HostTarget(nb::handle data) {
  const auto* local = Find<Local>(data);
  if (local == nullptr) return KeepOnHost(Buffer(data)).mutable_bytes();
  const LocalSlice slice = KeepOnHost(*local);
  if (slice.bytes().size() != slice.size()) {
    RaiseInvalid("the memory is read-only");
  }
  return slice.bytes();
}

RemoteSlice Holdings::AtPeer(nb::handle remote) {
  const auto* found = Find<Remote>(remote);
  if (found == nullptr) {
    RaiseType("the peer's memory", "a RemoteKey or a slice of one", remote);
  }
  Keep(found->key.value);
  return found->slice;
}

Piece Holdings::PieceOf(nb::handle pair) {
  if (!nb::isinstance<nb::tuple>(pair) || PyTuple_GET_SIZE(pair.ptr()) != 2) {
    RaiseType("a piece", "a tuple of local and remote memory", pair);
  }
  return {Slice(PyTuple_GET_ITEM(pair.ptr(), 0)),
          AtPeer(PyTuple_GET_ITEM(pair.ptr(), 1))};
}

void Holdings::Claim() {
  for (const auto& region : regions_) region->CheckOpen();
  for (const auto& region : regions_) ++region->users;
}

void Holdings::Unclaim() {
  for (const auto& region : regions_) --region->users;
}

bool Holdings::Uses(const Region& region) const {
  return std::ranges::any_of(
      regions_, [&](const auto& held) { return held.get() == &region; });
}

}  // namespace weft::python
