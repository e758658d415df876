// The headers that nearly every source reads. See BUILD.bazel.

#ifndef WEFT_BAZEL_PRECOMPILED_COMMON_H_
#define WEFT_BAZEL_PRECOMPILED_COMMON_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <coroutine>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

#endif  // WEFT_BAZEL_PRECOMPILED_COMMON_H_
