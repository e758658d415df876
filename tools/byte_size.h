// A flag that holds a number of bytes, as people type it: 4096, 64k, 1.5 MiB.
// Every unit is a power of 1024.

#ifndef WEFT_TOOLS_BYTE_SIZE_H_
#define WEFT_TOOLS_BYTE_SIZE_H_

#include <cstddef>
#include <string>

#include "absl/strings/string_view.h"

namespace weft::tools {

struct ByteSize {
  size_t bytes = 0;
};

bool AbslParseFlag(absl::string_view text, ByteSize* size, std::string* error);
// In the largest unit that is exact: "8 B", "64 KiB".
std::string AbslUnparseFlag(ByteSize size);

}  // namespace weft::tools

#endif  // WEFT_TOOLS_BYTE_SIZE_H_
