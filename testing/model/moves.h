// The operations that an episode chooses from. Each starts one, tells the
// model, and says how to check its result.

#ifndef WEFT_TESTING_MODEL_MOVES_H_
#define WEFT_TESTING_MODEL_MOVES_H_

#include <cstddef>

#include "weft/testing/model/side.h"

namespace weft::testing::model {

// `size` is what the move would like to carry.
using Move = void (*)(Side& side, size_t size);

// lane_moves.cc
void SendStream(Side& side, size_t size);
void SendMessage(Side& side, size_t size);
void SendAhead(Side& side, size_t size);
void ReceiveStream(Side& side, size_t size);
void ReceiveAll(Side& side, size_t size);
void ReceiveMessage(Side& side, size_t size);
void ReceiveInto(Side& side, size_t size);
void Peek(Side& side, size_t size);
void ShutDown(Side& side, size_t size);
void Close(Side& side, size_t size);

// memory_moves.cc
void Expose(Side& side, size_t size);
void Revoke(Side& side, size_t size);
void DropKey(Side& side, size_t size);
void Put(Side& side, size_t size);
void Get(Side& side, size_t size);
void PostPut(Side& side, size_t size);
void Atomic(Side& side, size_t size);
void Flush(Side& side, size_t size);
void Fence(Side& side, size_t size);

// Ends the test if memory that no key reaches has changed.
void ExpectUnreachableIntact(const Target& target);

}  // namespace weft::testing::model

#endif  // WEFT_TESTING_MODEL_MOVES_H_
