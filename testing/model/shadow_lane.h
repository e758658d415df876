// The model of one direction of a stream, or of messages: what has been sent
// and not yet received.

#ifndef WEFT_TESTING_MODEL_SHADOW_LANE_H_
#define WEFT_TESTING_MODEL_SHADOW_LANE_H_

#include <algorithm>
#include <cstddef>
#include <deque>
#include <optional>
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
  void SendAhead(Tag tag, std::string_view bytes);
  // The send ended OK, and so is as good as delivered.
  void NoteDone(Tag tag);
  // It was cancelled without harm. None of a stream's may have left; a message
  // arrives only if it `may_have_left`, and then whole.
  void Withdraw(Tag tag);
  void WithdrawMessage(Tag tag, bool may_have_left);

  void ReceiveStream(std::string_view bytes);
  void ReceiveMessage(Tag tag, std::string_view bytes);
  void Peek(MessageInfo info);

  // Whether nothing is left that has to arrive.
  bool drained() const;
  bool has_unread_done_send() const;
  size_t unread_bytes() const;

 private:
  struct Item {
    Tag tag;
    std::string bytes;
    size_t effects_before;
    const Effect* announces;
    size_t number;
    bool ahead = false;
    bool done = false;
    bool withdrawn = false;
    bool may_arrive = true;
    size_t read = 0;

    // The notice of a cancelled put arrives if it had already left.
    bool optional() const {
      return withdrawn || (announces != nullptr && announces->doubtful);
    }
  };

  std::deque<Item>::iterator Find(Tag tag) {
    return std::ranges::find(items_, tag, &Item::tag);
  }

  ShadowMemory& memory_;
  std::deque<Item> items_;
  std::optional<Tag> last_ahead_;  // That was received.
};

}  // namespace weft::testing::model

#endif  // WEFT_TESTING_MODEL_SHADOW_LANE_H_
