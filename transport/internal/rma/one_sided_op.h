// A one-sided operation that has a place on the queue.

#ifndef WEFT_TRANSPORT_INTERNAL_RMA_ONE_SIDED_OP_H_
#define WEFT_TRANSPORT_INTERNAL_RMA_ONE_SIDED_OP_H_

#include <cstdint>

#include "weft/transport/internal/base/pooled_array.h"
#include "weft/transport/internal/host/shared_copy.h"
#include "weft/transport/internal/rma/piece_cursor.h"
#include "weft/transport/internal/session/session.h"
#include "weft/transport/internal/session/session_op.h"

namespace weft::internal {

class NativePath;

class OneSidedOp : public MultipartOp {
 public:
  enum class Kind : uint8_t {
    kPut,
    kGet,
    kAtomic,
    kFlush,    // Done when all before it are.
    kBarrier,  // The same, and nothing after it starts until then.
    kGate,     // Done when a send can no longer overtake the puts before it.
    kBind,     // See Bind.
  };

  OneSidedOp(Session& session, const char* name, Kind kind)
      : MultipartOp(session, name), kind(kind) {
    set_value(&result);
  }
  using MultipartOp::set_value;

  // For kBind: posts windows while `path` has room. True once it has posted
  // all.
  virtual bool Bind(NativePath& /*path*/) { return true; }

  const Kind kind;
  uint32_t posted = 0;  // How many posted puts it stands for.
  bool copied = false;  // A put whose bytes are the caller's only in the call.
  bool issued = false;  // A barrier that is waiting.
  PieceCursor cursor;
  PooledArray storage;
  AtomicRequest atomic;
  uint64_t result = 0;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_RMA_ONE_SIDED_OP_H_
