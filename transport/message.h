// What an endpoint's message calls send and receive.

#ifndef WEFT_TRANSPORT_MESSAGE_H_
#define WEFT_TRANSPORT_MESSAGE_H_

#include <cstddef>
#include <cstdint>
#include <string>

namespace weft {

// A value that travels beside a message, as immediate data does in verbs.
// Receives do not match on it.
enum class Tag : uint64_t {};

struct Message {
  std::string bytes;
  Tag tag = {};
};

struct MessageInfo {
  size_t size = 0;
  Tag tag = {};
};

}  // namespace weft

#endif  // WEFT_TRANSPORT_MESSAGE_H_
