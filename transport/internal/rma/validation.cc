#include "weft/transport/internal/rma/validation.h"

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/host/shared_copy.h"

namespace weft::internal {
namespace {

const char* AccessName(Access access) {
  constexpr std::array kNames = {"kLocal", "kRead", "kWrite", "kReadWrite"};
  return kNames[static_cast<size_t>(access)];
}

absl::Status Explain(const Session& session, const RemoteSlice& slice,
                     Access need) {
  const KeyState* key = SliceAccess::key(slice);
  if (key == nullptr) {
    return absl::InvalidArgumentError("the remote slice has no key");
  }
  if (key->session != &session) {
    return absl::FailedPreconditionError(
        "the key belongs to another endpoint; unpack it on this one");
  }
  if (!SliceAccess::inside(slice)) {
    return absl::OutOfRangeError(absl::StrFormat(
        "the remote slice of %d bytes lies outside its parent, in a key to %d",
        slice.size(), key->size));
  }
  if (!Allows(key->access, need)) {
    return absl::PermissionDeniedError(
        absl::StrFormat("the key gives Access::%s, and this needs Access::%s",
                        AccessName(key->access), AccessName(need)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Explain(const Session& session, const LocalSlice& slice,
                     bool written) {
  const RegionState* region = SliceAccess::region(slice);
  if (!SliceAccess::inside(slice)) {
    return absl::OutOfRangeError(absl::StrFormat(
        "the local slice of %d bytes lies outside its parent, in a region of "
        "%d",
        slice.size(), region == nullptr ? 0 : region->memory.size()));
  }
  if (region != nullptr && region->context.get() != session.context()) {
    return absl::FailedPreconditionError(
        "the memory is registered with another transport");
  }
  if (region != nullptr && written && !region->writable) {
    return absl::PermissionDeniedError(
        "the local memory is registered read-only");
  }
  return absl::OkStatus();
}

absl::Status Explain(const Session& session, const Piece& piece, Access need) {
  absl::Status status = Explain(session, piece.remote, need);
  status.Update(Explain(session, piece.local, need == Access::kRead));
  if (status.ok() && piece.local.size() != piece.remote.size()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the local side has %d bytes and the remote slice %d; they must match",
        piece.local.size(), piece.remote.size()));
  }
  return status;
}

absl::Status CheckAtomic(const Session& session, const RemoteSlice& word) {
  if (absl::Status status = Explain(session, word, Access::kReadWrite);
      !status.ok()) {
    return status;
  }
  const KeyState& key = *SliceAccess::key(word);
  const uint64_t offset = SliceAccess::offset(word);
  if (word.size() != kWordSize || (key.skew + offset) % kWordSize != 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "an atomic needs 8 bytes that are 8-byte aligned in the owner's "
        "memory, not %d at offset %d",
        word.size(), offset));
  }
  if (key.atomics == Atomics::kNone) {
    return absl::InvalidArgumentError(
        "atomics need a grant whose slices are all 8-byte aligned");
  }
  if (key.atomics == Atomics::kNic && key.path != Path::kNative &&
      key.remote == nullptr && !key.atomics_relayed) {
    return absl::FailedPreconditionError(
        "a NIC serves atomics on this memory, and the key takes the checked "
        "path; the owner can set verbs.cpu_atomics");
  }
  return absl::OkStatus();
}

}  // namespace weft::internal
