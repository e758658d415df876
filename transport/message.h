// What an endpoint's message calls send and receive.

#ifndef WEFT_TRANSPORT_MESSAGE_H_
#define WEFT_TRANSPORT_MESSAGE_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "weft/transport/bytes.h"

namespace weft {

// A value that travels beside a message, as immediate data does in verbs.
// Receives do not match on it.
enum class Tag : uint64_t {};

struct Message {
  std::string bytes;
  Tag tag = {};
};

// A message that the peer receives once every byte of a put or get has moved,
// and not otherwise. It is a view, and the call that takes it copies the bytes.
class Notice {
 public:
  static constexpr size_t kMaxSize = size_t{64} << 10;

  Notice(Tag tag, Bytes bytes) : tag_(tag), bytes_(bytes) {}

  Tag tag() const { return tag_; }
  Bytes bytes() const { return bytes_; }

 private:
  Tag tag_;
  Bytes bytes_;
};

struct MessageInfo {
  size_t size = 0;
  Tag tag = {};
};

}  // namespace weft

#endif  // WEFT_TRANSPORT_MESSAGE_H_
