// A value that a process shares with those that it forks later.

#ifndef WEFT_TESTING_SHARED_H_
#define WEFT_TESTING_SHARED_H_

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <new>
#include <type_traits>

namespace weft::testing {

// It outlasts the crash of a child, and is never freed.
template <class T>
  requires std::is_trivially_destructible_v<T>
T& NewShared() {
  void* memory = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    std::perror("mmap");
    std::abort();
  }
  return *new (memory) T();
}

}  // namespace weft::testing

#endif  // WEFT_TESTING_SHARED_H_
