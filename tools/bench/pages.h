// The memory that a side transfers, unless its library allocates that.

#ifndef WEFT_TOOLS_BENCH_PAGES_H_
#define WEFT_TOOLS_BENCH_PAGES_H_

#include <sys/mman.h>

#include <cstddef>
#include <span>

#include "weft/tools/bench/peer.h"

namespace weft::bench {

// A mapping, in huge pages where the system offers them.
class Pages {
 public:
  // Shares the file `fd`, if there is one.
  explicit Pages(size_t size, int fd = -1) {
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    Require(data != MAP_FAILED, "mmap");
    madvise(data, size, MADV_HUGEPAGE);
    bytes_ = {static_cast<std::byte*>(data), size};
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(bytes_.data(), bytes_.size()); }

  std::span<std::byte> bytes() const { return bytes_; }
  std::byte* data() const { return bytes_.data(); }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_PAGES_H_
