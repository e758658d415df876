// Moves a grant to the native path, by binding a window to each of its
// segments.

#ifndef WEFT_TRANSPORT_INTERNAL_RMA_BIND_OP_H_
#define WEFT_TRANSPORT_INTERNAL_RMA_BIND_OP_H_

#include "weft/transport/internal/rma/grant_state.h"
#include "weft/transport/internal/rma/native_path.h"
#include "weft/transport/internal/rma/one_sided_op.h"
#include "weft/transport/internal/session/session.h"

namespace weft::internal {

class BindOp : public OneSidedOp {
 public:
  BindOp(Session& session, const char* name, GrantState& grant)
      : OneSidedOp(session, name, Kind::kBind), grant_(grant) {}

  // Whether the link has windows for all of the grant. If so, queue this.
  bool WindowsFit() const;
  bool Bind(NativePath& path) final;

 private:
  GrantState& grant_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_RMA_BIND_OP_H_
