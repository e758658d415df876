#include "weft/testing/usage.h"

#include <dirent.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace weft::testing {
namespace {

thread_local uint64_t allocation_count = 0;
std::atomic<int64_t> live_bytes = 0;

constexpr rlim_t kHoardLimit = 256;

void LimitDescriptors(rlim_t count) {
  rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = count;
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) std::abort();
}

void* TryAllocate(size_t size, size_t alignment) {
  void* memory = nullptr;
  if (alignment < sizeof(void*)) alignment = sizeof(void*);
  if (posix_memalign(&memory, alignment, size) != 0) return nullptr;
  ++allocation_count;
  live_bytes.fetch_add(static_cast<int64_t>(malloc_usable_size(memory)),
                       std::memory_order_relaxed);
  return memory;
}

void* Allocate(size_t size, size_t alignment) {
  void* memory = TryAllocate(size, alignment);
  if (memory == nullptr) std::abort();
  return memory;
}

void Free(void* memory) {
  live_bytes.fetch_sub(static_cast<int64_t>(malloc_usable_size(memory)),
                       std::memory_order_relaxed);
  std::free(memory);
}

}  // namespace

uint64_t AllocationCount() { return allocation_count; }
int64_t LiveHeapBytes() { return live_bytes.load(std::memory_order_relaxed); }

int64_t MallocBytes() {
  const auto info = mallinfo2();
  return static_cast<int64_t>(info.uordblks + info.hblkhd);
}

size_t ThreadCount() {
  const std::filesystem::directory_iterator tasks("/proc/self/task");
  return static_cast<size_t>(std::distance(begin(tasks), end(tasks)));
}

size_t RunningThreadCount() {
  size_t running = 0;
  for (const auto& task :
       std::filesystem::directory_iterator("/proc/self/task")) {
    std::string stat;
    std::getline(std::ifstream(task.path() / "stat"), stat);
    if (stat.find(") S ") == std::string::npos) ++running;
  }
  return running;
}

std::vector<int> OpenDescriptors() {
  std::vector<int> descriptors;
  const std::unique_ptr<DIR, int (*)(DIR*)> list(opendir("/proc/self/fd"),
                                                 closedir);
  while (const dirent* entry = readdir(list.get())) {
    if (entry->d_name[0] == '.') continue;
    const int descriptor = std::stoi(entry->d_name);
    if (descriptor != dirfd(list.get())) descriptors.push_back(descriptor);
  }
  return descriptors;
}

size_t SharedMappingCount() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string range, mode, rest;
       maps >> range >> mode && std::getline(maps, rest);) {
    count += mode.ends_with('s') ? 1 : 0;
  }
  return count;
}

absl::Duration CpuTime() {
  timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

DescriptorHoard::DescriptorHoard(size_t spare) {
  LimitDescriptors(kHoardLimit);
  for (int copy; (copy = dup(STDERR_FILENO)) >= 0;) copies_.push_back(copy);
  for (; spare > 0; --spare, copies_.pop_back()) close(copies_.back());
}

DescriptorHoard::~DescriptorHoard() {
  for (const int copy : copies_) close(copy);
}

}  // namespace weft::testing

#ifdef __SANITIZE_ADDRESS__
// UBSan tests an object's address by writing it to a pipe, and reports a bad
// vptr if it can open none. So a hoard lets pipes through.
extern "C" int pipe(int fds[2]) noexcept {
  using weft::testing::kHoardLimit;
  using weft::testing::LimitDescriptors;
  int result = pipe2(fds, 0);
  // Another thread may be doing the same.
  for (int tries = 0; result != 0 && errno == EMFILE && tries < 100; ++tries) {
    LimitDescriptors(2 * kHoardLimit);
    result = pipe2(fds, 0);
    LimitDescriptors(kHoardLimit);
  }
  return result;
}
#endif

// A sanitizer replaces every form, so each that can meet one of these deletes
// has to be replaced here too. The array forms call these, or pair among
// themselves.
void* operator new(size_t size) {
  return weft::testing::Allocate(size, alignof(std::max_align_t));
}
void* operator new(size_t size, std::align_val_t alignment) {
  return weft::testing::Allocate(size, static_cast<size_t>(alignment));
}
void* operator new(size_t size, const std::nothrow_t&) noexcept {
  return weft::testing::TryAllocate(size, alignof(std::max_align_t));
}
void operator delete(void* memory) noexcept { weft::testing::Free(memory); }
void operator delete(void* memory, size_t) noexcept {
  weft::testing::Free(memory);
}
void operator delete(void* memory, std::align_val_t) noexcept {
  weft::testing::Free(memory);
}
void operator delete(void* memory, size_t, std::align_val_t) noexcept {
  weft::testing::Free(memory);
}
