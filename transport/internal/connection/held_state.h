// What a RemoteKey and a Grant hold. Either may outlive its endpoint, so each
// keeps the connection.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_HELD_STATE_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_HELD_STATE_H_

#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/rma/grant_state.h"
#include "weft/transport/internal/rma/key_state.h"

namespace weft::internal {

struct HeldKey : KeyState {
  ~HeldKey() {
    if (connection) connection->revocations().Remove(*this);
  }

  Ref<Connection> connection;
};

struct HeldGrant : GrantState {
  using GrantState::GrantState;

  Ref<Connection> connection;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_HELD_STATE_H_
