// Numbers that differ between processes, forked ones included.

#ifndef WEFT_VERBS_RANDOM_H_
#define WEFT_VERBS_RANDOM_H_

#include <sys/random.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>

namespace weft::verbs {

// They guard against accidents, so the clock serves if the kernel refuses.
inline uint64_t Random() {
  uint64_t value;
  if (getrandom(&value, sizeof(value), GRND_NONBLOCK) == sizeof(value)) {
    return value;
  }
  value = std::chrono::steady_clock::now().time_since_epoch().count();
  return (value + getpid()) * 0x9e3779b97f4a7c15;
}

}  // namespace weft::verbs

#endif  // WEFT_VERBS_RANDOM_H_
