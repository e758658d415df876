#include "weft/tcp/buffers.h"

#include <sys/mman.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>

namespace weft::tcp {
namespace {

constexpr size_t kSize = Buffers::kPacked + Buffers::kGathered;

}  // namespace

void Unmap::operator()(std::byte* buffer) const { munmap(buffer, kSize); }

Buffer Buffers::New() {
  void* const pages = mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {  // As operator new ends, without exceptions.
    std::perror("weft: cannot map a socket's buffer");
    std::abort();
  }
  // Neighbours merge, and a few written bytes would then fill a huge page.
  madvise(pages, kSize, MADV_NOHUGEPAGE);
  return Buffer(static_cast<std::byte*>(pages));
}

}  // namespace weft::tcp
