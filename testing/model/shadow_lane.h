// The model of one direction of a stream, or of messages: what has been sent
// and not yet received.

#ifndef WEFT_TESTING_MODEL_SHADOW_LANE_H_
#define WEFT_TESTING_MODEL_SHADOW_LANE_H_

#include <cstddef>
#include <deque>
#include <string>
#include <string_view>

#include "weft/testing/model/shadow_memory.h"
#include "weft/transport/message.h"

namespace weft::testing::model {

// Its calls end the test on whatever the model does not allow.
class ShadowLane {
 public:
  // `memory` has the sender's one-sided operations.
  explicit ShadowLane(ShadowMemory& memory) : memory_(memory) {}

  // Tags are distinct, and name a stream's sends too.
  void Send(Tag tag, std::string_view bytes, const Effect* announces = nullptr);
  // The send was cancelled without harm, so none of it may have left.
  void Withdraw(Tag tag);

  void ReceiveStream(std::string_view bytes);
  void ReceiveMessage(Tag tag, std::string_view bytes);
  void Peek(MessageInfo info);

  // Whether nothing is left that has to arrive.
  bool drained() const;
  size_t unread_bytes() const;

 private:
  struct Item {
    Tag tag;
    std::string bytes;
    size_t effects_before;
    const Effect* announces;
    size_t read = 0;

    // The notice of a cancelled put arrives if it had already left.
    bool optional() const {
      return announces != nullptr && announces->doubtful;
    }
  };

  ShadowMemory& memory_;
  std::deque<Item> items_;
};

}  // namespace weft::testing::model

#endif  // WEFT_TESTING_MODEL_SHADOW_LANE_H_
