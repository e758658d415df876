// Handles, keys and grants: how each is packed, unpacked and released.

#include "weft/transport/memory.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/host/shared_copy.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/internal/rma/key_state.h"
#include "weft/transport/internal/rma/mapped_path.h"
#include "weft/transport/internal/rma/native_path.h"
#include "weft/transport/internal/rma/one_sided_op.h"
#include "weft/transport/internal/rma/region_table.h"
#include "weft/transport/internal/rma/responder.h"
#include "weft/transport/internal/rma/validation.h"
#include "weft/transport/internal/wire/key_format.h"

namespace weft {
namespace internal {
namespace {

Connection& ConnectionOf(const Ref<Session>& session) {
  return static_cast<Connection&>(*session);
}

uint8_t Skew(const std::byte* address) {
  return reinterpret_cast<uintptr_t>(address) % kWordSize;
}

absl::Status CheckOwner(const Connection& connection, const PackedKey& packed) {
  if (packed.owner != connection.peer().incarnation) {
    return absl::FailedPreconditionError(
        "the key is not this peer's: another process made it, or this one "
        "before it restarted");
  }
  if (packed.connection != 0 && packed.connection != connection.id()) {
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

// Owns the Grant until the user takes it, and binds its windows.
class GrantOp final : public OneSidedOp {
 public:
  GrantOp(Connection& connection, GrantState* grant)
      : OneSidedOp(connection, "GrantAccess", Kind::kBind),
        grant_(OwnerAccess::Make<Grant>(grant)) {
    set_value(&grant_);
  }

  bool Bind(NativePath& path) override {
    GrantState& grant = *OwnerAccess::State(grant_);
    while (grant.windows.size() < grant.segments.size()) {
      if (!path.has_room()) return false;
      const GrantState::Segment& segment = grant.segments[grant.windows.size()];
      std::unique_ptr<backend::Window> window;
      if (session_.link().free_windows() > 0) {
        window = path.Bind(*this, *segment.region->native, segment.memory,
                           grant.key.access);
      }
      if (window == nullptr) return true;  // The key stays a checked one.
      grant.windows.push_back(std::move(window));
    }
    for (size_t i = 0; i < grant.segments.size(); ++i) {
      grant.key.segments.push_back(
          {grant.segments[i].memory.size(), grant.windows[i]->PackKey()});
    }
    return true;
  }

 private:
  Grant grant_;
};

std::unique_ptr<GrantState> MakeGrant(Connection& connection,
                                      absl::Span<const LocalSlice> slices,
                                      Access access) {
  auto grant = std::make_unique<GrantState>();
  grant->session = Ref<Session>(&connection);
  PackedKey& key = grant->key;
  key.owner = connection.context()->incarnation;
  key.connection = connection.id();
  key.secret = RandomId();
  key.access = access;

  bool aligned = true;
  bool nic = false;
  for (const LocalSlice& slice : slices) {
    if (slice.size() == 0) continue;
    const RegionState* region = SliceAccess::region(slice);
    std::byte* data = SliceAccess::data(slice);
    if (key.length == 0) {
      key.skew = Skew(data);
    } else if (Skew(data) != 0 || (key.skew + key.length) % kWordSize != 0) {
      aligned = false;
    }
    nic = nic || region->nic_atomics;
    key.length += slice.size();
    if (!grant->segments.empty()) {
      GrantState::Segment& last = grant->segments.back();
      if (last.region.get() == region &&
          last.memory.data() + last.memory.size() == data) {
        last.memory = {last.memory.data(), last.memory.size() + slice.size()};
        last.end = key.length;
        continue;
      }
    }
    grant->segments.push_back(
        {key.length, {data, slice.size()}, region->shared_from_this()});
  }
  key.atomics = !aligned ? Atomics::kNone : nic ? Atomics::kNic : Atomics::kCpu;
  return grant;
}

bool WindowsFit(const Connection& connection, const GrantState& grant) {
  return grant.key.access != Access::kLocal && !grant.segments.empty() &&
         grant.segments.size() <= connection.link().free_windows() &&
         std::all_of(grant.segments.begin(), grant.segments.end(),
                     [](const GrantState::Segment& segment) {
                       return segment.region->native != nullptr;
                     });
}

}  // namespace

void Release(RegionState* region) {
  const std::shared_ptr<RegionState> keep = region->shared_from_this();
  const std::shared_ptr<Context> context = std::move(region->context);
  context->regions.Remove(*region);
  if (region->preamble != 0) {
    WordAt(region->memory.data() - region->preamble).store(0);
  }
  region->native.reset();
  region->pages = PrivatePages();
}

void Release(KeyState* key) {
  std::unique_ptr<KeyState> owner(key);
  Connection& connection = ConnectionOf(key->session);
  if (!connection.one_sided().Uses(*key)) return;
  connection.one_sided().Flush("Flush").Then(
      [owner = std::move(owner)](const absl::Status&) {});
  connection.AfterCall();
}

void Release(GrantState* grant) {
  ConnectionOf(grant->session).responder().Revoke(*grant);
  delete grant;
}

}  // namespace internal

using internal::OwnerAccess;
using internal::SliceAccess;

MemoryHandle::MemoryHandle(internal::RegionState* state)
    : state_(state), whole_(SliceAccess::Whole(*state)) {}

std::string MemoryHandle::PackKey() const {
  if (state_ == nullptr) return "";
  internal::PackedKey key;
  key.owner = state_->context->incarnation;
  key.length = size();
  key.secret = state_->secret;
  key.access = state_->access;
  key.atomics =
      state_->nic_atomics ? internal::Atomics::kNic : internal::Atomics::kCpu;
  key.skew = internal::Skew(state_->memory.data());
  key.preamble = state_->preamble;
  if (state_->native != nullptr && key.access != Access::kLocal) {
    std::string native = state_->native->PackKey();
    if (!native.empty()) key.segments.push_back({size(), std::move(native)});
  }
  return key.Encode(state_->context->backend);
}

absl::StatusOr<RemoteKey> Endpoint::UnpackKey(std::string_view packed) {
  constexpr const char* kName = "UnpackKey";
  if (state_ == nullptr) return internal::EmptyError();
  if (!state_->status().ok()) return state_->Error(kName, state_->status());
  const auto fields =
      internal::PackedKey::Decode(packed, state_->context()->backend);
  absl::Status status =
      fields.ok() ? internal::CheckOwner(*state_, *fields) : fields.status();
  if (!status.ok()) return state_->Refusal(kName, status);

  auto key = std::make_unique<internal::KeyState>();
  key->session = internal::Ref<internal::Session>(state_.get());
  key->access = fields->access;
  key->secret = fields->secret;
  key->size = fields->length;
  key->atomics = fields->atomics;
  key->skew = fields->skew;
  status = internal::ChoosePath(state_->link(), *fields, *key);
  if (!status.ok()) return state_->Refusal(kName, status);
  state_->keys().PushBack(key.get());
  return OwnerAccess::Make<RemoteKey>(key.release());
}

RemoteKey::RemoteKey(internal::KeyState* state)
    : state_(state), whole_(SliceAccess::Whole(*state)) {}

Path RemoteKey::path() const {
  return state_ == nullptr ? Path::kChecked : state_->path;
}

Access RemoteKey::access() const {
  return state_ == nullptr ? Access::kLocal : state_->access;
}

Op<Grant> Endpoint::GrantAccess(LocalSlice slice, Access access) {
  return GrantAccess(absl::MakeConstSpan(&slice, 1), access);
}

Op<Grant> Endpoint::GrantAccess(absl::Span<const LocalSlice> slices,
                                Access access) {
  constexpr const char* kName = "GrantAccess";
  if (state_ == nullptr) return {};
  if (!state_->status().ok()) {
    return state_->Failed<Grant>(state_->Error(kName, state_->status()));
  }
  const bool written = internal::Allows(access, Access::kWrite);
  for (const LocalSlice& slice : slices) {
    if (!internal::IsValid(*state_, slice, written)) {
      return state_->Failed<Grant>(state_->Refusal(
          kName, internal::Annotate(
                     absl::StrFormat("slice %d", &slice - slices.data()),
                     internal::Explain(*state_, slice, written))));
    }
  }

  internal::GrantState* grant =
      internal::MakeGrant(*state_, slices, access).release();
  auto* op = state_->loop().NewOp<internal::GrantOp>(*state_, grant);
  state_->responder().AddGrant(*grant);
  if (internal::WindowsFit(*state_, *grant)) {
    state_->one_sided().Enqueue(*op);
    state_->AfterCall();
  } else {
    op->EndPart();
  }
  return internal::OpAccess::Wrap<Grant>(op);
}

std::string Grant::PackKey() const {
  if (state_ == nullptr) return "";
  return state_->key.Encode(state_->session->context()->backend);
}

Path Grant::path() const {
  return state_ == nullptr || state_->key.segments.empty() ? Path::kChecked
                                                           : Path::kNative;
}

Op<void> Grant::Revoke() {
  if (state_ == nullptr) return {};
  internal::ConnectionOf(state_->session).responder().Revoke(*state_);
  return state_->session->loop().OkOp();
}

}  // namespace weft
