// What this process is using, for tests of costs and leaks.

#ifndef WEFT_TESTING_USAGE_H_
#define WEFT_TESTING_USAGE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/time/time.h"

namespace weft::testing {

// How often this thread has called operator new, which this library replaces.
uint64_t AllocationCount();
// The bytes that operator new has handed out and not had back, in all threads.
int64_t LiveHeapBytes();
// The same for malloc, which C libraries call. Under a sanitizer it is 0.
int64_t MallocBytes();

size_t ThreadCount();
// Those that are not asleep, of which the caller is one.
size_t RunningThreadCount();
std::vector<int> OpenDescriptors();
// Shared memory segments and device pages, such as those of a queue pair.
size_t SharedMappingCount();
// Of all threads together.
absl::Duration CpuTime();

// Takes all of the process's descriptors but `spare`, and lowers its limit.
class DescriptorHoard {
 public:
  explicit DescriptorHoard(size_t spare);
  DescriptorHoard(const DescriptorHoard&) = delete;
  DescriptorHoard& operator=(const DescriptorHoard&) = delete;
  ~DescriptorHoard();

 private:
  std::vector<int> copies_;
};

}  // namespace weft::testing

#endif  // WEFT_TESTING_USAGE_H_
