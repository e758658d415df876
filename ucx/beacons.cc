#include "weft/ucx/beacons.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "weft/ucx/wire.h"

namespace weft::ucx {

std::string Beacon::PackKey() const {
  if (count == nullptr) return "";
  return Key{reinterpret_cast<uintptr_t>(count), region->rkey()}.Encode();
}

absl::StatusOr<Beacon> Beacons::Take() {
  if (free_.empty()) {
    if (absl::Status status = AddPage(); !status.ok()) return status;
  }
  const Beacon beacon = free_.back();
  free_.pop_back();
  *beacon.count = 0;
  return beacon;
}

absl::Status Beacons::AddPage() {
  absl::StatusOr<internal::PrivatePages> memory =
      internal::PrivatePages::Map(internal::PageSize());
  if (!memory.ok()) return memory.status();
  Page& page = pages_.emplace_back(context_);
  page.memory = *std::move(memory);
  absl::Status status = page.region.Register(page.memory.bytes());
  if (!status.ok()) {
    pages_.pop_back();
    return status;
  }
  auto* const words = reinterpret_cast<uint64_t*>(page.memory.bytes().data());
  for (size_t i = 0; i < internal::PageSize() / sizeof(uint64_t); ++i) {
    Give({&words[i], &page.region});
  }
  return absl::OkStatus();
}

}  // namespace weft::ucx
