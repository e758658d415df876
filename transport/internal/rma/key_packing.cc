#include "weft/transport/internal/rma/key_packing.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/host/shared_copy.h"
#include "weft/transport/internal/rma/mapped_path.h"
#include "weft/transport/internal/wire/key_format.h"
#include "weft/transport/link.h"

namespace weft::internal {
namespace {

absl::Status CheckOwner(const OpenHandshake& handshake,
                        const PackedKey& packed) {
  if (packed.owner != handshake.peer().incarnation) {
    return absl::FailedPreconditionError(
        "the key is not this peer's: another process made it, or this one "
        "before it restarted");
  }
  if (packed.connection != 0 && packed.connection != handshake.connection()) {
    return absl::FailedPreconditionError(
        "the key is a grant to another endpoint");
  }
  return absl::OkStatus();
}

// Moves `key` from the checked path to a faster one, if the link has one.
absl::Status ChoosePath(backend::Link& link, const PackedKey& packed,
                        KeyState& key) {
  std::vector<KeyState::Segment> segments;
  uint64_t end = 0;
  for (const PackedKey::Segment& segment : packed.segments) {
    auto remote = link.Import(segment.key, packed.preamble);
    if (!remote.ok() || *remote == nullptr) return remote.status();
    segments.push_back({end += segment.length, *std::move(remote)});
  }
  if (segments.empty()) return absl::OkStatus();

  const backend::RemoteRegion* first = segments[0].remote.get();
  if (first->mapped() == nullptr) {
    key.path = Path::kNative;
    key.remote = segments.size() == 1 ? first : nullptr;
  } else {
    if (packed.preamble == 0 || segments.size() > 1) return absl::OkStatus();
    key.mapped = first->mapped();
    key.liveness = reinterpret_cast<uint64_t*>(key.mapped - packed.preamble);
    // Stale, or some other segment: let the owner judge.
    if (!MappingIsLive(key)) return absl::OkStatus();
    key.path = Path::kMapped;
  }
  key.segments = std::move(segments);
  return absl::OkStatus();
}

}  // namespace

std::string PackKey(const RegionState& region) {
  PackedKey key;
  key.owner = region.context->incarnation;
  key.length = region.memory.size();
  key.secret = region.secret;
  key.access = region.access;
  key.atomics = region.nic_atomics ? Atomics::kNic : Atomics::kCpu;
  key.skew = Skew(region.memory.data());
  key.preamble = region.preamble;
  if (region.native != nullptr && key.access != Access::kLocal) {
    std::string native = region.native->PackKey();
    if (!native.empty()) {
      key.segments.push_back({key.length, std::move(native)});
    }
  }
  return key.Encode(region.context->backend);
}

absl::Status UnpackKey(std::string_view packed, const Session& session,
                       const OpenHandshake& handshake, KeyState& key) {
  const absl::StatusOr<PackedKey> fields =
      PackedKey::Decode(packed, session.context()->backend);
  if (!fields.ok()) return fields.status();
  if (absl::Status status = CheckOwner(handshake, *fields); !status.ok()) {
    return status;
  }
  key.session = &session;
  key.access = fields->access;
  key.secret = fields->secret;
  key.size = fields->length;
  key.atomics = fields->atomics;
  key.skew = fields->skew;
  return ChoosePath(session.link(), *fields, key);
}

}  // namespace weft::internal
