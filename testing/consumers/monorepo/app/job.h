#ifndef APP_JOB_H_
#define APP_JOB_H_

#include <string>

#include "absl/status/status.h"
#include "weft/weft.h"

// Connects to itself on `host`, sends a key down the stream, and then gets and
// puts a mebibyte through it. OK only if every byte was right.
absl::Status RunJob(weft::Transport& transport, const std::string& host);

#endif  // APP_JOB_H_
