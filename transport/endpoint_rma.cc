// The methods under "Get and put" in Endpoint's header. Each checks its call,
// and hands it to OneSided.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/async/handle_op.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/connection/both_ops.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/connection/held_state.h"
#include "weft/transport/internal/rma/bind_op.h"
#include "weft/transport/internal/rma/key_packing.h"
#include "weft/transport/internal/rma/key_state.h"
#include "weft/transport/internal/rma/one_sided.h"
#include "weft/transport/internal/rma/one_sided_op.h"
#include "weft/transport/internal/rma/validation.h"
#include "weft/transport/internal/session/session.h"

namespace weft {
namespace internal {
namespace {

using Kind = OneSidedOp::Kind;

constexpr Access Need(Kind kind) {
  return kind == Kind::kPut ? Access::kWrite : Access::kRead;
}

[[gnu::always_inline]] inline bool Accepts(Connection& connection,
                                           const LocalSlice& local,
                                           const RemoteSlice& remote,
                                           Kind kind) {
  return connection.session().status().ok() &&
         IsValid(connection.session(), local, remote, Need(kind));
}

// Why Accepts is false.
[[gnu::cold]] absl::Status Refusal(Connection& connection, const char* name,
                                   const Piece& piece, Kind kind) {
  if (!connection.session().status().ok()) {
    return connection.session().Error(name, connection.session().status());
  }
  return connection.session().Refusal(
      name, Explain(connection.session(), piece, Need(kind)));
}

void Count(Connection& connection, Kind kind, size_t bytes) {
  Counters& counters = connection.session().counters();
  ++(kind == Kind::kPut ? counters.puts : counters.gets);
  (kind == Kind::kPut ? counters.put_bytes : counters.get_bytes) += bytes;
}

OneSided::Paths PathOf(const Piece& piece) {
  return OneSided::Bit(SliceAccess::key(piece.remote)->path);
}

// Follows a put or get that was accepted.
Op<void> Conclude(Connection& connection, const char* name, Op<void> op,
                  std::optional<Tag> notify) {
  if (notify.has_value() && !connection.session().failed()) {
    ++connection.session().counters().messages_sent;
    Op<void> message = connection.lanes()
                           .sender(kMessageLane)
                           .Send(name, {.parts = {}, .tag = *notify},
                                 connection.one_sided().Gate());
    // Or notices could pile up behind a peer that does not read.
    if (!message.done()) {
      op = Both(connection, name, std::move(op), std::move(message));
    }
  }
  connection.AfterCall();
  return op;
}

Op<void> Start(Connection& connection, OneSidedOp* op,
               std::span<const Piece> pieces, OneSided::Paths paths,
               std::optional<Tag> notify) {
  connection.one_sided().Start(*op, pieces, paths);
  return Conclude(connection, op->name(), OpAccess::Wrap<void>(op), notify);
}

// All of a put or get but its short ways, which stay small without this.
[[gnu::noinline]] Op<void> TransferInFull(Connection* connection,
                                          const char* name, Kind kind,
                                          const LocalSlice& local,
                                          const RemoteSlice& remote,
                                          std::optional<Tag> notify,
                                          bool copied) {
  if (connection == nullptr) return {};
  const Piece piece = {local, remote};
  if (!Accepts(*connection, local, remote, kind)) {
    return FailedOp<void>(connection->session().loop(),
                          Refusal(*connection, name, piece, kind));
  }
  Count(*connection, kind, local.size());
  OneSided& one_sided = connection->one_sided();
  const Run run(piece);
  const bool write = kind == Kind::kPut;
  if (one_sided.TryMapped(run, write)) {
    return Conclude(*connection, name, connection->session().loop().OkOp(),
                    notify);
  }
  if (run.key->path == Path::kNative &&
      one_sided.Fits<Path::kNative>(run, write)) {
    return Conclude(*connection, name,
                    one_sided.IssueWhole<Path::kNative>(name, run, write),
                    notify);
  }
  if (run.key->path == Path::kChecked &&
      one_sided.Fits<Path::kChecked>(run, write)) {
    return Conclude(*connection, name,
                    one_sided.IssueWhole<Path::kChecked>(name, run, write),
                    notify);
  }
  OneSidedOp* op = one_sided.New(name, kind);
  op->copied = copied;
  return Start(*connection, op, {&piece, 1}, PathOf(piece), notify);
}

template <Kind kKind>
[[gnu::always_inline]] inline Op<void> Transfer(
    Connection* connection, const char* name, const LocalSlice& local,
    const RemoteSlice& remote, std::optional<Tag> notify = {}) {
  if (connection != nullptr && !notify.has_value() &&
      Accepts(*connection, local, remote, kKind)) [[likely]] {
    constexpr bool kWrite = kKind == Kind::kPut;
    OneSided& one_sided = connection->one_sided();
    const Run run(local, remote);
    if (run.key->path == Path::kNative) {
      if (one_sided.Fits<Path::kNative>(run, kWrite)) [[likely]] {
        Count(*connection, kKind, run.length);
        return one_sided.IssueWhole<Path::kNative>(name, run, kWrite);
      }
    } else if (one_sided.TryMapped(run, kWrite)) {
      Count(*connection, kKind, run.length);
      return connection->session().loop().OkOp();
    }
  }
  return TransferInFull(connection, name, kKind, local, remote, notify,
                        /*copied=*/false);
}

template <Kind kKind>
Op<void> Batch(Connection* connection, const char* name,
               absl::Span<const Piece> pieces, std::optional<Tag> notify = {}) {
  if (connection == nullptr) return {};
  if (!connection->session().status().ok()) {
    return connection->session().Ended<void>(name);
  }
  size_t bytes = 0;
  OneSided::Paths paths = 0;
  for (const Piece* piece = pieces.begin(); piece != pieces.end();) {
    if (!IsValid(connection->session(), piece->local, piece->remote,
                 Need(kKind))) {
      return connection->session().Refused<void>(
          name, Annotate(absl::StrFormat("piece %d", piece - pieces.data()),
                         Explain(connection->session(), *piece, Need(kKind))));
    }
    paths |= PathOf(*piece);
    const Run first(*piece);
    do {
      bytes += piece->local.size();
    } while (++piece != pieces.end() &&
             IsValidLike(*piece, first.key, first.region));
  }
  Count(*connection, kKind, bytes);
  return Start(*connection, connection->one_sided().New(name, kKind),
               {pieces.data(), pieces.size()}, paths, notify);
}

// Likewise for a posted put, which `accepted` says has been checked.
[[gnu::noinline]] absl::Status PostInFull(Connection* connection,
                                          const LocalSlice& local,
                                          const RemoteSlice& remote,
                                          bool copied, bool accepted) {
  if (connection == nullptr) return EmptyError();
  const Piece piece = {local, remote};
  if (!accepted) return Refusal(*connection, "PostPut", piece, Kind::kPut);
  OneSided& one_sided = connection->one_sided();
  if (const Run run(piece);
      run.key->path == Path::kChecked &&
      one_sided.Fits<Path::kChecked>(run, /*write=*/true)) {
    Count(*connection, Kind::kPut, run.length);
    one_sided.Post<Path::kChecked>(run);
    connection->AfterCall();
    return absl::OkStatus();
  }
  if (!one_sided.can_post()) [[unlikely]] {
    return connection->session().Refusal(
        "PostPut", absl::ResourceExhaustedError(absl::StrFormat(
                       "%d posted puts wait to leave; wait for Writable",
                       OneSided::kMaxPosted)));
  }
  Count(*connection, Kind::kPut, local.size());
  one_sided.QueuePosted(piece, copied);
  connection->AfterCall();
  return connection->session().failed()
             ? connection->session().Error("PostPut",
                                           connection->session().status())
             : absl::OkStatus();
}

[[gnu::always_inline]] inline absl::Status PostPut(Connection* connection,
                                                   const LocalSlice& local,
                                                   const RemoteSlice& remote,
                                                   bool copied) {
  if (connection == nullptr || !Accepts(*connection, local, remote, Kind::kPut))
      [[unlikely]] {
    return PostInFull(connection, local, remote, copied, /*accepted=*/false);
  }
  OneSided& one_sided = connection->one_sided();
  const Run run(local, remote);
  if (run.key->path == Path::kNative &&
      one_sided.Fits<Path::kNative>(run, /*write=*/true)) {
    Count(*connection, Kind::kPut, run.length);
    one_sided.Post<Path::kNative>(run);
  } else if (one_sided.TryMapped(run, /*write=*/true)) {
    Count(*connection, Kind::kPut, run.length);
  } else {
    return PostInFull(connection, local, remote, copied, /*accepted=*/true);
  }
  return absl::OkStatus();
}

Op<uint64_t> Atomic(Connection* connection, const char* name, RemoteSlice word,
                    AtomicRequest request) {
  if (connection == nullptr) return {};
  if (!connection->session().status().ok()) {
    return connection->session().Ended<uint64_t>(name);
  }
  if (absl::Status status = CheckAtomic(connection->session(), word);
      !status.ok()) {
    return connection->session().Refused<uint64_t>(name, status);
  }
  ++connection->session().counters().atomics;
  Op<uint64_t> op = connection->one_sided().Atomic(name, word, request);
  connection->AfterCall();
  return op;
}

}  // namespace
}  // namespace internal

using internal::Kind;
using internal::SliceAccess;

absl::StatusOr<RemoteKey> Endpoint::UnpackKey(std::string_view packed) {
  constexpr const char* kName = "UnpackKey";
  if (state_ == nullptr) return internal::EmptyError();
  internal::Session& session = state_->session();
  if (!session.status().ok()) return session.Error(kName, session.status());
  auto key = std::make_unique<internal::HeldKey>();
  const absl::Status status =
      internal::UnpackKey(packed, session, state_->handshake(), *key);
  if (!status.ok()) return session.Refusal(kName, status);
  key->connection = internal::Ref(state_.get());
  state_->keys().PushBack(key.get());
  return internal::OwnerAccess::Make<RemoteKey>(key.release());
}

Op<void> Endpoint::Put(LocalSlice from, RemoteSlice to,
                       std::optional<Tag> notify) {
  return internal::Transfer<Kind::kPut>(state_.get(), "Put", from, to, notify);
}

Op<void> Endpoint::Get(LocalSlice into, RemoteSlice from) {
  return internal::Transfer<Kind::kGet>(state_.get(), "Get", into, from);
}

Op<void> Endpoint::Put(Bytes from, RemoteSlice to, std::optional<Tag> notify) {
  return Put(SliceAccess::Unregistered(from), to, notify);
}

Op<void> Endpoint::Get(MutableBytes into, RemoteSlice from) {
  return Get(SliceAccess::Unregistered(into), from);
}

Op<void> Endpoint::PutCopy(Bytes from, RemoteSlice to) {
  return internal::TransferInFull(state_.get(), "PutObject", Kind::kPut,
                                  SliceAccess::Unregistered(from), to, {},
                                  /*copied=*/true);
}

internal::OpState* Endpoint::GetCopy(size_t size, RemoteSlice from) {
  if (state_ == nullptr) return nullptr;
  internal::OneSidedOp* op = state_->one_sided().New("GetObject", Kind::kGet);
  std::byte* object = op->storage.Allocate(op->executor().pool(), size);
  op->set_value(object);
  const Piece piece = {SliceAccess::Unregistered({object, size}), from};
  if (internal::Accepts(*state_, piece.local, from, Kind::kGet)) {
    internal::Count(*state_, Kind::kGet, size);
    state_->one_sided().Start(*op, {&piece, 1}, internal::PathOf(piece));
    state_->AfterCall();
  } else {
    op->Finish(internal::Refusal(*state_, op->name(), piece, Kind::kGet));
    op->EndPart();
  }
  return op;
}

Op<void> Endpoint::PutBatch(absl::Span<const Piece> pieces,
                            std::optional<Tag> notify) {
  return internal::Batch<Kind::kPut>(state_.get(), "PutBatch", pieces, notify);
}

Op<void> Endpoint::GetBatch(absl::Span<const Piece> pieces) {
  return internal::Batch<Kind::kGet>(state_.get(), "GetBatch", pieces);
}

absl::Status Endpoint::PostPut(LocalSlice from, RemoteSlice to) {
  return internal::PostPut(state_.get(), from, to, /*copied=*/false);
}

absl::Status Endpoint::PostPut(Bytes from, RemoteSlice to) {
  if (from.size() > kMaxCopiedPut && state_ != nullptr) [[unlikely]] {
    return state_->session().Refusal(
        "PostPut", absl::ResourceExhaustedError(absl::StrFormat(
                       "%d bytes are more than the %d that it copies; give it "
                       "a slice, or use Put",
                       from.size(), kMaxCopiedPut)));
  }
  return internal::PostPut(state_.get(), SliceAccess::Unregistered(from), to,
                           /*copied=*/true);
}

Op<void> Endpoint::Writable() {
  if (state_ == nullptr) return {};
  if (!state_->session().status().ok()) {
    return state_->session().Ended<void>("Writable");
  }
  return state_->one_sided().Writable();
}

Op<void> Endpoint::Flush() {
  if (state_ == nullptr) return {};
  Op<void> op = state_->one_sided().Flush("Flush");
  if (!state_->session().status().ok()) {
    // The refusal waits, as the link may still hold the slices of posted puts.
    op = internal::Both(*state_, "Flush", std::move(op),
                        state_->session().Ended<void>("Flush"));
  }
  state_->AfterCall();
  return op;
}

void Endpoint::Fence() {
  if (state_ != nullptr) state_->one_sided().Fence();
}

Op<uint64_t> Endpoint::FetchAdd(RemoteSlice word, uint64_t addend) {
  return internal::Atomic(state_.get(), "FetchAdd", word, {false, addend});
}

Op<uint64_t> Endpoint::CompareSwap(RemoteSlice word, uint64_t expected,
                                   uint64_t desired) {
  return internal::Atomic(state_.get(), "CompareSwap", word,
                          {true, desired, expected});
}

Op<Grant> Endpoint::GrantAccess(LocalSlice slice, Access access) {
  return GrantAccess(absl::MakeConstSpan(&slice, 1), access);
}

Op<Grant> Endpoint::GrantAccess(absl::Span<const LocalSlice> slices,
                                Access access) {
  constexpr const char* kName = "GrantAccess";
  if (state_ == nullptr) return {};
  internal::Session& session = state_->session();
  if (!session.status().ok()) return session.Ended<Grant>(kName);
  const bool written = internal::Allows(access, Access::kWrite);
  for (const LocalSlice& slice : slices) {
    if (!internal::IsValid(session, slice, written)) {
      return session.Refused<Grant>(
          kName, internal::Annotate(
                     absl::StrFormat("slice %d", &slice - slices.data()),
                     internal::Explain(session, slice, written)));
    }
  }

  auto* grant = new internal::HeldGrant({slices.data(), slices.size()}, access);
  auto* op = session.loop().NewOp<internal::HandleOp<Grant, internal::BindOp>>(
      session, kName, *grant);
  op->Hold(grant);
  grant->connection = internal::Ref(state_.get());
  grant->key.owner = session.context()->incarnation;
  grant->key.connection = state_->handshake().connection();
  state_->responder().AddGrant(*grant);
  if (op->WindowsFit()) {
    state_->one_sided().Enqueue(*op);
    state_->AfterCall();
  } else {
    op->EndPart();
  }
  return internal::OpAccess::Wrap<Grant>(op);
}

}  // namespace weft
