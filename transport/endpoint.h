// One end of a connection: a byte stream, messages, and get/put.
//
//   Endpoint endpoint = *worker.Connect("10.0.0.2:4711").Wait();
//   endpoint.Put(handle.slice(), key.slice(), Tag{7}).Wait();
//   endpoint.Close().Wait();
//
// Threads. An endpoint belongs to its worker: one thread at a time may use the
// worker and all that came from it. No call blocks.
//
// Buffers. A buffer, and the handle behind a slice, belong to the operation
// until it is done. Lists and notices are copied during the call.
//
// Errors. A refusal (InvalidArgument, OutOfRange, PermissionDenied,
// ResourceExhausted) costs one operation, as does a cancel or a timeout. A
// failure ends every pending operation, and sticks: Unavailable when the peer
// is lost or has closed. After Close or Abort, calls give FailedPrecondition.
// docs/contract.md says when a stale key or a cancel ends the endpoint.

#ifndef WEFT_TRANSPORT_ENDPOINT_H_
#define WEFT_TRANSPORT_ENDPOINT_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/transport/bytes.h"
#include "weft/transport/insight.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/memory.h"
#include "weft/transport/message.h"
#include "weft/transport/op.h"
#include "weft/transport/slice.h"

namespace weft {
namespace internal {
class Connection;
void Release(Connection* connection);
}  // namespace internal

class Endpoint {
 public:
  // The most that PostPut(Bytes) and PutObject copy.
  static constexpr size_t kMaxCopiedPut = size_t{64} << 10;

  static constexpr size_t kMaxSentAhead = size_t{4} << 10;

  // The destructor cancels what is pending, and the peer gets an error. Sends
  // that were done still arrive: the worker keeps the link for them, up to
  // close_timeout, and its own destructor waits for that.
  Endpoint() = default;
  explicit operator bool() const { return state_ != nullptr; }

  // ---- The stream ----
  //
  // Sends and receives are served in the order of their calls. A send, here or
  // of a message, is done when it will arrive with no more of this worker's
  // progress. It waits once a window is unread, or 256 KiB are if the peer is
  // not progressing. It arrives only after this endpoint's earlier puts are
  // visible to the peer's CPU. The first send after a progress call leaves at
  // once; later ones may be packed until the next progress or Wait.

  Op<void> StreamSend(Bytes bytes);
  Op<void> StreamSend(LocalSlice slice);
  // Keeps the string until it is sent.
  template <std::same_as<std::string> String>
  Op<void> StreamSend(String&& text) {
    return StreamSendOwned(std::forward<String>(text));
  }

  // Receives what is there, at least one byte. 0 is the end of the stream.
  // InvalidArgument for an empty buffer, whose 0 would be ambiguous. Bytes that
  // arrived before a failure can still be read.
  Op<size_t> StreamRecv(MutableBytes into);
  // Fills the buffer. OutOfRange if the stream ends first. If it fails or is
  // cancelled, it takes nothing from the stream.
  Op<void> StreamRecvAll(MutableBytes into);

  // Half-close: ends the outgoing stream after the earlier sends. The incoming
  // stream, messages and get/put go on.
  Op<void> StreamShutdown();

  // ---- Messages ----
  //
  // Messages keep their order, apart from the stream; neither holds up the
  // other. ResourceExhausted past either side's max_message_size.

  Op<void> Send(Bytes bytes, Tag tag = {});
  Op<void> Send(LocalSlice slice, Tag tag = {});
  // Sends the concatenation of `parts` as one message.
  Op<void> Send(absl::Span<const Bytes> parts, Tag tag = {});
  // Keeps the string until it is sent.
  template <std::same_as<std::string> String>
  Op<void> Send(String&& text, Tag tag = {}) {
    return SendOwned(std::forward<String>(text), tag);
  }

  // A message of up to kMaxSentAhead bytes that waits for neither earlier puts
  // nor earlier sends: for a heartbeat or an abort. These keep their order
  // among themselves, as receives end. The peer's next receive gets it, but for
  // a RecvInto that has begun to fill, and for one that follows a Peek at
  // another message.
  Op<void> SendAhead(Bytes bytes, Tag tag = {});

  // Each gives OutOfRange once the peer has closed and its messages are read.
  Op<Message> Recv();
  // Allocates nothing. ResourceExhausted if the next message is larger than the
  // buffer; it then stays queued.
  Op<MessageInfo> RecvInto(MutableBytes into);
  // The size and tag of the next message, which stays queued, unless it is
  // still arriving and its sender cancels it.
  Op<MessageInfo> Peek();

  // ---- Get and put ----
  //
  // A put is done when the target's side has acknowledged it, a get when the
  // bytes are here. They take turns and are unordered, unless a Fence stands
  // between them. An aligned transfer of exactly 8 bytes does not tear.
  //
  // Refusals: InvalidArgument for slices of unequal size; OutOfRange for one
  // outside its region; PermissionDenied for missing rights; FailedPrecondition
  // for another endpoint's key or another transport's handle.

  // Takes what the peer's PackKey gave, and chooses the path. InvalidArgument
  // if it is damaged, not of the peer's backend or of a newer format;
  // FailedPrecondition if it is not this peer's, or a grant to someone else.
  absl::StatusOr<RemoteKey> UnpackKey(std::string_view packed);
  // The same for what PackKeys gave, in its order: all of them, or an error.
  absl::StatusOr<std::vector<RemoteKey>> UnpackKeys(std::string_view packed);

  // With `notify`, the peer receives an empty message with that tag once every
  // byte has landed, and not otherwise. Without it, a put wakes nobody; and if
  // its key is stale, and it is detached or something is sent before its result
  // is taken, the endpoint fails, lest the peer think that it landed.
  Op<void> Put(LocalSlice from, RemoteSlice to, std::optional<Tag> notify = {});
  Op<void> Get(LocalSlice into, RemoteSlice from);

  // For unregistered memory, which costs a copy on the native path.
  Op<void> Put(Bytes from, RemoteSlice to, std::optional<Tag> notify = {});
  Op<void> Get(MutableBytes into, RemoteSlice from);

  // PutObject copies `object` during the call. The slice is sizeof(T) long.
  template <class T>
    requires std::is_trivially_copyable_v<T> && (sizeof(T) <= kMaxCopiedPut)
  Op<void> PutObject(const T& object, RemoteSlice to) {
    return PutCopy(Bytes(&object, sizeof(T)), to);
  }
  template <class T>
    requires std::is_trivially_copyable_v<T> && (alignof(T) <= 64)
  Op<T> GetObject(RemoteSlice from) {
    return internal::OpAccess::Wrap<T>(GetCopy(sizeof(T), from));
  }

  // Many transfers, through any handles and keys, with one completion. A batch
  // is validated whole before any of it starts. Pieces that follow each other
  // on both sides merge into one transfer.
  Op<void> PutBatch(absl::Span<const Piece> pieces,
                    std::optional<Tag> notify = {});
  Op<void> GetBatch(absl::Span<const Piece> pieces);

  // Moves page from.indices[i] of each layer to page to.indices[i] of the same
  // layer, in no set order. The call costs layers plus indices, not their
  // product. Neighbours merge as in a batch; on verbs, so do those that are
  // neighbours only at the peer.
  //
  // It is refused whole, before anything moves: OutOfRange for a page past the
  // end of any layer; InvalidArgument if the sides differ in layers, indices or
  // size, for a size of zero or a stride below it, or if the total overflows.
  Op<void> PutPages(Pages<LocalSlice> from, Pages<RemoteSlice> to,
                    std::optional<Notice> notice = {});
  Op<void> GetPages(Pages<LocalSlice> into, Pages<RemoteSlice> from,
                    std::optional<Notice> notice = {});

  // A notice is `notify` with bytes. A put's keeps its place among this
  // endpoint's messages. A get's tells the owner that its memory is free again,
  // and takes its place only when the bytes are here. The operation is done
  // when its notice is sent, too. ResourceExhausted, before anything moves,
  // past Notice::kMaxSize or max_message_size.
  Op<void> Put(LocalSlice from, RemoteSlice to, Notice notice);
  Op<void> Get(LocalSlice into, RemoteSlice from, Notice notice);
  Op<void> Put(Bytes from, RemoteSlice to, Notice notice);
  Op<void> Get(MutableBytes into, RemoteSlice from, Notice notice);
  Op<void> PutBatch(absl::Span<const Piece> pieces, Notice notice);
  Op<void> GetBatch(absl::Span<const Piece> pieces, Notice notice);

  // A put with no completion: the cheapest. A slice belongs to it until a later
  // Flush is done; Bytes, up to kMaxCopiedPut, are copied during the call.
  // ResourceExhausted while 1024 posted puts wait to leave: see Writable.
  absl::Status PostPut(LocalSlice from, RemoteSlice to);
  absl::Status PostPut(Bytes from, RemoteSlice to);
  // Done when PostPut has room.
  Op<void> Writable();
  // Done when all earlier one-sided operations are. Reports the failure of a
  // posted put. Cancelling it does not free the slices of posted puts: Abort.
  Op<void> Flush();
  // Later one-sided operations take effect after earlier ones. An acquire load
  // at the target that sees a fenced 8-byte counter also sees the payload.
  // If a put fails or is cut short, those that were fenced behind it before its
  // result was taken end with Aborted. The result of a posted or detached put
  // is taken by Flush. Sends behind a put that is cut short still leave, so
  // give a notice to one that may time out.
  void Fence();

  // Each gives the word's earlier value. The slice is 8 bytes, 8-byte aligned
  // in the owner's memory, with Access::kReadWrite. They are atomic against
  // other Weft atomics only. Except on verbs NICs and the mapped path, the
  // owner's CPU serves them, so it must progress; so too if no rail leads to
  // the one NIC that serves them. DataLoss if a rail's failure leaves the
  // outcome unknown.
  Op<uint64_t> FetchAdd(RemoteSlice word, uint64_t addend);
  Op<uint64_t> CompareSwap(RemoteSlice word, uint64_t expected,
                           uint64_t desired);

  // Gives this peer alone `access` to a slice, or to a list addressed as its
  // concatenation, whatever the handles' own keys allow. PermissionDenied for
  // write access to read-only memory. It is native on verbs, while the device
  // has windows; else it is checked, and counted in grant_fallbacks.
  Op<Grant> GrantAccess(LocalSlice slice, Access access,
                        GrantOptions options = {});
  Op<Grant> GrantAccess(absl::Span<const LocalSlice> slices, Access access,
                        GrantOptions options = {});

  // ---- The end ----

  // Finishes the pending sends, and both sides' one-sided operations, and ends
  // OK once the peer's library holds all that was sent; the peer then reads a
  // clean end. Discards incoming data. Both sides may close at once.
  // DeadlineExceeded after close_timeout, which aborts. Cancelling it does what
  // the destructor does.
  Op<void> Close();
  // Ends pending operations with Cancelled, and frees all buffers before it
  // returns. Even sends that were done may be lost. The peer gets an error,
  // never a clean end, and reaches no memory here any more, except through a
  // mapped key.
  void Abort();

  // OK while the endpoint can send; else the first reason why not.
  absl::Status status() const;
  // The failure event. Done when the connection is over: OK if either side
  // closed it cleanly, else with the failure.
  Op<void> WhenClosed();

  // Names the peer's transport for as long as that lives, on every endpoint to
  // it. A peer that restarts has another, and its old keys are of no use. It
  // outlasts the connection, and is 0 only for an empty Endpoint.
  uint64_t peer_id() const;

  Description description() const;
  Counters counters() const;

 private:
  friend struct internal::OwnerAccess;
  explicit Endpoint(internal::Connection* state) : state_(state) {}

  Op<void> StreamSendOwned(std::string text);
  Op<void> SendOwned(std::string text, Tag tag);
  Op<void> PutCopy(Bytes from, RemoteSlice to);
  internal::OpState* GetCopy(size_t size, RemoteSlice from);

  internal::Owner<internal::Connection> state_;
};

}  // namespace weft

#endif  // WEFT_TRANSPORT_ENDPOINT_H_
