// Endpoint's gets, puts and atomics. Each checks its call, and hands it to
// OneSided.
//
// Put, Get and PostPut are flattened: a transfer that goes directly is then one
// function, and all that it does not need is kept out of line.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/connection/both_ops.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/connection/notices.h"
#include "weft/transport/internal/rma/key_state.h"
#include "weft/transport/internal/rma/native_path.h"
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

bool Accepts(Connection* connection, const LocalSlice& local,
             const RemoteSlice& remote, Kind kind) {
  return connection != nullptr && connection->session().status().ok() &&
         IsValid(connection->session(), local, remote, Need(kind));
}

// Why Accepts is false.
[[gnu::noinline]] absl::Status Refusal(Connection* connection, const char* name,
                                       const LocalSlice& local,
                                       const RemoteSlice& remote, Kind kind) {
  if (connection == nullptr) return EmptyError();
  Session& session = connection->session();
  if (!session.status().ok()) return session.Error(name, session.status());
  return session.Refusal(name, Explain(session, {local, remote}, Need(kind)));
}

Op<void> Refuse(Connection* connection, const char* name,
                const LocalSlice& local, const RemoteSlice& remote, Kind kind) {
  if (connection == nullptr) return {};
  return FailedOp<void>(connection->session().loop(),
                        Refusal(connection, name, local, remote, kind));
}

void Count(Connection& connection, Kind kind, size_t bytes) {
  Counters& counters = connection.session().counters();
  ++(kind == Kind::kPut ? counters.puts : counters.gets);
  (kind == Kind::kPut ? counters.put_bytes : counters.get_bytes) += bytes;
}

OneSided::Paths PathOf(const Piece& piece) {
  return OneSided::Bit(SliceAccess::key(piece.remote)->path);
}

OneSidedOp& NewTransfer(Connection& connection, const char* name, Kind kind,
                        const Notice* notice) {
  OneSidedOp* op = connection.one_sided().New(name, kind);
  op->announced = notice != nullptr;
  return *op;
}

Op<void> Conclude(Connection& connection, OneSidedOp& state,
                  const Notice* notice) {
  Op<void> op = OpAccess::Wrap<void>(&state);
  if (notice != nullptr) {
    return Announce(connection, state.name(), state.kind, std::move(op), &state,
                    *notice);
  }
  connection.AfterCall();
  return op;
}

[[gnu::noinline]] Op<void> FrameOrQueue(Connection& connection,
                                        const char* name, Kind kind,
                                        const LocalSlice& local,
                                        const RemoteSlice& remote,
                                        const Notice* notice, bool copied) {
  OneSided& one_sided = connection.one_sided();
  const Piece piece = {local, remote};
  OneSidedOp& op = NewTransfer(connection, name, kind, notice);
  op.copied = copied;
  if (!one_sided.TryFramed(op, Run(piece))) {
    one_sided.Start(op, {&piece, 1}, PathOf(piece), local.size());
  }
  return Conclude(connection, op, notice);
}

Op<void> Transfer(Connection* connection, const char* name, Kind kind,
                  const LocalSlice& local, const RemoteSlice& remote,
                  const Notice* notice = nullptr, bool copied = false) {
  if (!Accepts(connection, local, remote, kind)) [[unlikely]] {
    return Refuse(connection, name, local, remote, kind);
  }
  Count(*connection, kind, local.size());
  Op<void> op = connection->one_sided().TryDirect(name, Run(local, remote),
                                                  kind == Kind::kPut);
  if (!op)
    return FrameOrQueue(*connection, name, kind, local, remote, notice, copied);
  if (notice == nullptr) return op;
  return Announce(*connection, name, kind, std::move(op), nullptr, *notice);
}

// The operation for a call that the endpoint or the notice rules out, if so.
std::optional<Op<void>> RuledOut(Connection* connection, const char* name,
                                 const Notice* notice) {
  if (connection == nullptr) return Op<void>();
  Session& session = connection->session();
  if (!session.status().ok()) return session.Ended<void>(name);
  if (notice == nullptr) return std::nullopt;
  const absl::Status status = CheckNotice(*connection, *notice);
  if (status.ok()) return std::nullopt;
  return session.Refused<void>(name, status);
}

[[gnu::noinline]] Op<void> NoticedTransfer(Connection* connection,
                                           const char* name, Kind kind,
                                           const LocalSlice& local,
                                           const RemoteSlice& remote,
                                           const Notice& notice) {
  if (auto op = RuledOut(connection, name, &notice)) return *std::move(op);
  return Transfer(connection, name, kind, local, remote, &notice);
}

Op<void> MovePages(Connection* connection, const char* name, Kind kind,
                   const Pages<LocalSlice>& local,
                   const Pages<RemoteSlice>& remote,
                   const std::optional<Notice>& wanted) {
  const Notice* const notice = wanted ? &*wanted : nullptr;
  if (auto op = RuledOut(connection, name, notice)) return *std::move(op);
  Session& session = connection->session();
  if (const absl::Status status =
          CheckPages(session, local, remote, Need(kind));
      !status.ok()) {
    return session.Refused<void>(name, status);
  }
  const size_t bytes = local.layers.size() * local.indices.size() * local.size;
  Count(*connection, kind, bytes);
  OneSidedOp& op = NewTransfer(*connection, name, kind, notice);
  connection->one_sided().StartPages(op, local, remote, bytes);
  return Conclude(*connection, op, notice);
}

template <Kind kKind>
Op<void> Batch(Connection* connection, const char* name,
               absl::Span<const Piece> pieces, const Notice* notice = nullptr) {
  if (auto op = RuledOut(connection, name, notice)) return *std::move(op);
  size_t bytes = 0;
  OneSided::Paths paths = 0;
  bool uniform = false;
  const Piece* const end = pieces.end();
  for (const Piece* piece = pieces.begin(); piece != end;) {
    if (!IsValid(connection->session(), piece->local, piece->remote,
                 Need(kKind))) {
      return connection->session().Refused<void>(
          name, Annotate(absl::StrFormat("piece %d", piece - pieces.data()),
                         Explain(connection->session(), *piece, Need(kKind))));
    }
    paths |= PathOf(*piece);
    const Run first(*piece);
    if (piece == pieces.begin()) {
      const size_t count = CountUniform({piece, end});
      uniform = count == pieces.size();
      piece += count - 1;
      bytes += (count - 1) * first.length;
    }
    do {
      bytes += piece->local.size();
    } while (++piece != end && IsValidLike(*piece, first.key, first.region));
  }
  Count(*connection, kKind, bytes);
  OneSidedOp& op = NewTransfer(*connection, name, kKind, notice);
  op.uniform = uniform;
  connection->one_sided().Start(op, {pieces.data(), pieces.size()}, paths,
                                bytes);
  return Conclude(*connection, op, notice);
}

[[gnu::noinline]] absl::Status PostInFull(Connection& connection,
                                          const LocalSlice& local,
                                          const RemoteSlice& remote,
                                          bool copied) {
  Session& session = connection.session();
  OneSided& one_sided = connection.one_sided();
  if (one_sided.TryPostNative(Run(local, remote))) {
    Count(connection, Kind::kPut, local.size());
    return absl::OkStatus();
  }
  if (!one_sided.can_post()) [[unlikely]] {
    return session.Refusal(
        "PostPut", absl::ResourceExhaustedError(absl::StrFormat(
                       "%d posted puts wait to leave; wait for Writable",
                       OneSided::kMaxPosted)));
  }
  Count(connection, Kind::kPut, local.size());
  absl::Status status;
  if (!one_sided.TryPostFramed(Run(local, remote))) {
    status = one_sided.QueuePosted({local, remote}, copied);
  }
  connection.AfterCall();
  if (!session.failed()) return status;
  return session.Error("PostPut", session.status());
}

absl::Status PostPut(Connection* connection, const LocalSlice& local,
                     const RemoteSlice& remote, bool copied) {
  if (!Accepts(connection, local, remote, Kind::kPut)) [[unlikely]] {
    return Refusal(connection, "PostPut", local, remote, Kind::kPut);
  }
  const Run run(local, remote);
  if (NativePath& native = connection->one_sided().native();
      native.OnStreak(run)) {
    Count(*connection, Kind::kPut, run.length);
    native.PostOnStreak(run);
    return absl::OkStatus();
  }
  if (!connection->one_sided().TryPostMapped(run)) {
    return PostInFull(*connection, local, remote, copied);
  }
  Count(*connection, Kind::kPut, local.size());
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

[[gnu::flatten]] Op<void> Endpoint::Put(LocalSlice from, RemoteSlice to,
                                        std::optional<Tag> notify) {
  if (notify) [[unlikely]] {
    return Put(from, to, Notice(*notify, {}));
  }
  return internal::Transfer(state_.get(), "Put", Kind::kPut, from, to);
}

[[gnu::flatten]] Op<void> Endpoint::Get(LocalSlice into, RemoteSlice from) {
  return internal::Transfer(state_.get(), "Get", Kind::kGet, into, from);
}

Op<void> Endpoint::Put(Bytes from, RemoteSlice to, std::optional<Tag> notify) {
  return Put(SliceAccess::Unregistered(from), to, notify);
}

Op<void> Endpoint::Get(MutableBytes into, RemoteSlice from) {
  return Get(SliceAccess::Unregistered(into), from);
}

Op<void> Endpoint::Put(LocalSlice from, RemoteSlice to, Notice notice) {
  return internal::NoticedTransfer(state_.get(), "Put", Kind::kPut, from, to,
                                   notice);
}

Op<void> Endpoint::Get(LocalSlice into, RemoteSlice from, Notice notice) {
  return internal::NoticedTransfer(state_.get(), "Get", Kind::kGet, into, from,
                                   notice);
}

Op<void> Endpoint::Put(Bytes from, RemoteSlice to, Notice notice) {
  return Put(SliceAccess::Unregistered(from), to, notice);
}

Op<void> Endpoint::Get(MutableBytes into, RemoteSlice from, Notice notice) {
  return Get(SliceAccess::Unregistered(into), from, notice);
}

Op<void> Endpoint::PutCopy(Bytes from, RemoteSlice to) {
  return internal::Transfer(state_.get(), "PutObject", Kind::kPut,
                            SliceAccess::Unregistered(from), to, {},
                            /*copied=*/true);
}

internal::OpState* Endpoint::GetCopy(size_t size, RemoteSlice from) {
  if (state_ == nullptr) return nullptr;
  internal::OneSidedOp* op = state_->one_sided().New("GetObject", Kind::kGet);
  std::byte* object = op->storage.Allocate(op->executor().pool(), size);
  op->set_value(object);
  const Piece piece = {SliceAccess::Unregistered({object, size}), from};
  if (internal::Accepts(state_.get(), piece.local, from, Kind::kGet)) {
    internal::Count(*state_, Kind::kGet, size);
    state_->one_sided().Start(*op, {&piece, 1}, internal::PathOf(piece), size);
    state_->AfterCall();
  } else {
    op->Finish(internal::Refusal(state_.get(), op->name(), piece.local, from,
                                 Kind::kGet));
    op->EndPart();
  }
  return op;
}

Op<void> Endpoint::PutBatch(absl::Span<const Piece> pieces,
                            std::optional<Tag> notify) {
  if (notify) return PutBatch(pieces, Notice(*notify, {}));
  return internal::Batch<Kind::kPut>(state_.get(), "PutBatch", pieces);
}

Op<void> Endpoint::PutBatch(absl::Span<const Piece> pieces, Notice notice) {
  return internal::Batch<Kind::kPut>(state_.get(), "PutBatch", pieces, &notice);
}

Op<void> Endpoint::GetBatch(absl::Span<const Piece> pieces) {
  return internal::Batch<Kind::kGet>(state_.get(), "GetBatch", pieces);
}

Op<void> Endpoint::GetBatch(absl::Span<const Piece> pieces, Notice notice) {
  return internal::Batch<Kind::kGet>(state_.get(), "GetBatch", pieces, &notice);
}

Op<void> Endpoint::PutPages(Pages<LocalSlice> from, Pages<RemoteSlice> to,
                            std::optional<Notice> notice) {
  return internal::MovePages(state_.get(), "PutPages", Kind::kPut, from, to,
                             notice);
}

Op<void> Endpoint::GetPages(Pages<LocalSlice> into, Pages<RemoteSlice> from,
                            std::optional<Notice> notice) {
  return internal::MovePages(state_.get(), "GetPages", Kind::kGet, into, from,
                             notice);
}

[[gnu::flatten]] absl::Status Endpoint::PostPut(LocalSlice from,
                                                RemoteSlice to) {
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
  Op<void> op = state_->one_sided().Flush("Flush", /*reports=*/true);
  if (!state_->session().status().ok()) {
    // The refusal waits, as the link may still hold the slices of posted puts.
    op = internal::Both(*state_, "Flush",
                        state_->session().Ended<void>("Flush"), std::move(op));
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

}  // namespace weft
