#include "weft/transport/internal/rma/one_sided.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "weft/transport/internal/host/shared_copy.h"

namespace weft::internal {
namespace {

// What a piece costs on the mapped path beyond its bytes, so that a batch of
// tiny ones still yields.
constexpr size_t kPieceCost = 16;

// The memory of an operation of posted puts, and the largest that it takes.
constexpr size_t kGatherSize = size_t{8} << 10;
constexpr size_t kMaxGathered = 512;

// Moves the bytes of `piece` to the end of `space`, which shrinks.
Piece CopyInto(std::span<std::byte>& space, const Piece& piece) {
  const std::span<std::byte> copy = space.last(piece.local.size());
  space = space.first(space.size() - copy.size());
  CopyBytes(copy.data(), SliceAccess::data(piece.local), copy.size());
  return {SliceAccess::Unregistered(copy), piece.remote};
}

Path AtomicPath(const KeyState& key) {
  if (key.atomics == Atomics::kNic) {
    return key.atomics_relayed ? Path::kChecked : Path::kNative;
  }
  return key.path == Path::kMapped ? Path::kMapped : Path::kChecked;
}

}  // namespace

void OneSided::Open() {
  native_.Open();
  ordered_ = Bit(Path::kChecked) |
             (session_.traits().ordered ? Bit(Path::kNative) : 0);
}

void OneSided::Start(OneSidedOp& op, std::span<const Piece> pieces,
                     Paths paths) {
  op.cursor = PieceCursor(pieces);
  Submit(op, paths);
  if (!op.linked()) return;
  Run& run = op.cursor.run;
  if (op.copied) {
    run.local =
        op.storage
            .Copy<std::byte>(op.executor().pool(), {run.local, run.length})
            .data();
  } else if (!op.cursor.rest().empty()) {
    op.cursor.set_rest(op.storage.Copy(op.executor().pool(), op.cursor.rest()));
  }
}

void OneSided::QueuePosted(const Piece& piece, bool copied) {
  if (gathering_ != nullptr && Gather(piece, copied)) return;
  OneSidedOp* op = New("PostPut", Kind::kPut);
  op->posted = 1;
  const size_t size = piece.local.size();
  const Paths path = Bit(SliceAccess::key(piece.remote)->path);
  if (size == 0 || size > kMaxGathered) {
    op->copied = copied;
    Start(*op, {&piece, 1}, path);
  } else {
    // Little, until one has filled up: a fence after each put gathers nothing.
    const size_t room = gathering_ != nullptr ? kGatherSize : 2 * kMaxGathered;
    std::span space(op->storage.Allocate(op->executor().pool(), room), room);
    op->cursor.run = Run(copied ? CopyInto(space, piece) : piece);
    op->cursor.set_rest({reinterpret_cast<const Piece*>(space.data()), 0});
    Submit(*op, path);
    if (op->linked()) {
      gathering_ = op;
      gathering_space_ = space;
    }
  }
  op->Unref();
}

inline bool OneSided::Gather(const Piece& piece, bool copied) {
  const size_t size = piece.local.size();
  const Paths path = Bit(SliceAccess::key(piece.remote)->path);
  if (size > kMaxGathered || !PassesFence(path) ||
      gathering_space_.size() < sizeof(Piece) + kMaxGathered) {
    return false;
  }
  new (gathering_space_.data())
      Piece(copied ? CopyInto(gathering_space_, piece) : piece);
  gathering_space_ = gathering_space_.subspan(sizeof(Piece));
  const std::span<const Piece> rest = gathering_->cursor.rest();
  gathering_->cursor.set_rest({rest.data(), rest.size() + 1});
  ++gathering_->posted;
  ++posted_;
  NoteIssue(path, /*writes=*/true, /*reads=*/false);
  return true;
}

Op<uint64_t> OneSided::Atomic(const char* name, RemoteSlice word,
                              AtomicRequest request) {
  OneSidedOp* op = New(name, Kind::kAtomic);
  op->atomic = request;
  op->cursor.run =
      Run(SliceAccess::Unregistered({&op->result, kWordSize}), word);
  Submit(*op, Bit(AtomicPath(*op->cursor.run.key)));
  return OpAccess::Wrap<uint64_t>(op);
}

void OneSided::Submit(OneSidedOp& op, Paths paths) {
  if (!PassesFence(paths)) {
    if (!idle()) {
      OneSidedOp* barrier = New("Fence", Kind::kBarrier);
      Enqueue(*barrier);
      barrier->Unref();
    }
    busy_ = fenced_ = 0;
  }
  const bool writes = op.kind != Kind::kGet;
  NoteIssue(paths, writes, /*reads=*/op.kind != Kind::kPut);
  posted_ += op.posted;
  Enqueue(op);
  if (writes && op.linked()) {
    last_write_ = Ref(&op);
    ungated_ = true;
  }
}

void OneSided::Enqueue(OneSidedOp& op) {
  gathering_ = nullptr;
  const bool first = queue_.empty();
  queue_.PushBack(&op);
  if (first) PumpQueue(kChunk);
}

Op<void> OneSided::Flush(const char* name) {
  if (idle()) return session_.loop().OkOp();
  OneSidedOp* op = New(name, Kind::kFlush);
  Enqueue(*op);
  return OpAccess::Wrap<void>(op);
}

Op<void> OneSided::Writable() {
  if (can_post()) return session_.loop().OkOp();
  auto* op = session_.loop().NewOp<SessionOp>(session_, "Writable");
  writable_.PushBack(op);
  return OpAccess::Wrap<void>(op);
}

void OneSided::Fence() {
  gathering_ = nullptr;  // Or pieces could merge across the fence.
  FullFence();
  if (idle()) busy_ = 0;
  fenced_ = busy_;
}

// The gate goes right behind the last put, so that a send does not also wait
// for a long get that follows it.
void OneSided::PlaceGate() {
  gathering_ = nullptr;
  ungated_ = false;
  const Ref<OneSidedOp> last = std::move(last_write_);
  OneSidedOp* position = last && last->linked() ? last.get() : nullptr;
  if (last && !last->linked() && !last->status().ok()) {
    // It was cancelled, and earlier puts may be anywhere on the queue.
    for (OneSidedOp* op = queue_.front(); op != nullptr; op = queue_.next(op)) {
      if (op->kind != Kind::kGet) position = op;
    }
  }
  if (position == nullptr && (session_.traits().ordered || native_.idle())) {
    return;
  }
  OneSidedOp* gate = New("Put", Kind::kGate);
  gate_ = Ref<OpState>(gate);
  gate->Unref();
  queue_.InsertAfter(position, gate);
  if (position == nullptr) PumpQueue(0);
}

void OneSided::PumpQueue(size_t budget) {
  while (OneSidedOp* op = queue_.front()) {
    if (session_.failed() || !Issue(*op, budget)) break;
    posted_ -= op->posted;
    if (op == gathering_) gathering_ = nullptr;
    op->LeaveQueue();
  }
  // Only at half, so that a waiting producer then posts many at once.
  if (posted_ <= kMaxPosted / 2) {
    while (SessionOp* op = writable_.front()) op->Finish();
  }
}

bool OneSided::Issue(OneSidedOp& op, size_t& budget) {
  switch (op.kind) {
    case Kind::kPut:
    case Kind::kGet:
      return IssuePieces(op, budget);
    case Kind::kAtomic:
      return IssueAtomic(op);
    case Kind::kFlush:
      return IssueFlush(op);
    case Kind::kBarrier:
      op.issued = op.issued || IssueFlush(op);
      return op.issued && op.only_queued();
    case Kind::kGate:
      if (!session_.traits().ordered && !native_.idle()) {
        if (!native_.has_room()) return false;
        native_.Cover(op);
      }
      session_.Activate();  // The lanes may have had their turn.
      return true;
    case Kind::kBind:
      return op.Bind(native_);
  }
  return true;
}

bool OneSided::IssuePieces(OneSidedOp& op, size_t& budget) {
  while (!op.cursor.done()) {
    bool moved = false;
    if (budget > 0) {
      switch (op.cursor.run.key->path) {
        case Path::kNative:
          moved = native_.Issue(op, budget);
          break;
        case Path::kMapped:
          moved = IssueMapped(op, budget);
          break;
        case Path::kChecked:
          moved = op.kind == Kind::kPut ? checked_.IssuePut(op, budget)
                                        : checked_.IssueGet(op, budget);
          break;
      }
    }
    if (!moved) {
      if (budget == 0) session_.Activate();
      return false;
    }
  }
  return true;
}

bool OneSided::IssueMapped(OneSidedOp& op, size_t& budget) {
  const bool write = op.kind == Kind::kPut;
  PieceCursor cursor = op.cursor;
  size_t spent = 0;
  uint64_t copies = 0;
  do {
    const size_t size =
        std::min(cursor.run.length, std::max(budget - spent, kWordSize));
    if (!MappedCopy(cursor.run, size, write)) {
      FailStale();
      return false;
    }
    spent += size + kPieceCost;
    ++copies;
    cursor.Advance(size);
  } while (spent < budget && cursor.on(Path::kMapped));
  op.cursor = cursor;
  budget -= std::min(budget, spent);
  session_.counters().transfers += copies;
  // A Fence that was called while this waited on the queue came too early.
  if (cursor.done()) FullFence();
  return true;
}

bool OneSided::IssueAtomic(OneSidedOp& op) {
  const Run& run = op.cursor.run;
  switch (AtomicPath(*run.key)) {
    case Path::kNative:
      return native_.IssueAtomic(op);
    case Path::kChecked:
      return checked_.IssueAtomic(op);
    case Path::kMapped:
      break;
  }
  if (!MappingIsLive(*run.key)) {
    FailStale();
    return false;
  }
  op.result = op.atomic.Apply(run.key->mapped + run.offset);
  return true;
}

bool OneSided::IssueFlush(OneSidedOp& op) {
  if ((!native_.idle() && !native_.has_room()) || !checked_.has_room()) {
    return false;
  }
  native_.Cover(op);
  checked_.Cover(op);
  return true;
}

void OneSided::FailStale() {
  session_.Fail(absl::PermissionDeniedError(
      "the key is stale: its owner has destroyed the memory handle"));
}

void OneSided::Trim() {
  native_.Trim();
  checked_.Trim();
  if (last_write_ && last_write_->done() && queue_.empty()) last_write_ = {};
}

void OneSided::End(const absl::Status& error) {
  gathering_ = nullptr;
  // First, because failing a part takes its operation off the queue.
  FailQueue(queue_, error);
  native_.End(error);
  checked_.End(error);
  while (SessionOp* op = writable_.front()) op->FinishWith(error);
  last_write_ = {};
  gate_ = {};
}

}  // namespace weft::internal
