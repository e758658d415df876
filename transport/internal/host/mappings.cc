#include "weft/transport/internal/host/mappings.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <ios>
#include <istream>
#include <limits>
#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/host/pages.h"

namespace weft::internal {
namespace {

constexpr const char* kMaps = "/proc/self/maps";
constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, from Linux 5.14.

// The start of PROCMAP_QUERY's argument, from Linux 6.11. Reading the file
// instead takes time in proportion to the number of mappings.
struct Query {
  uint64_t size = sizeof(Query);
  uint64_t flags = 0;
  uint64_t address = 0;
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t rights = 0;
  uint64_t page_size = 0;
  uint64_t offset = 0;
  uint64_t inode = 0;
};
constexpr auto kQuery = _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104);

class Mappings {
 public:
  // Without /proc there is no telling.
  bool known() const { return static_cast<bool>(file_); }

  // For rising addresses.
  std::optional<Mapping> At(uintptr_t address) {
    if (!text_) {
      Query query = {.address = address};
      if (ioctl(file_.get(), kQuery, &query) == 0) {
        return Mapping{query.begin, query.end, (query.rights & 1) != 0,
                       (query.rights & 2) != 0, query.inode != 0};
      }
      if (errno == ENOENT) return std::nullopt;
      text_.emplace(kMaps);
    }
    return NextMapping(*text_, address);
  }

 private:
  const Descriptor file_{open(kMaps, O_RDONLY | O_CLOEXEC)};
  std::optional<std::ifstream> text_;
};

bool IsPastItsFile(const std::byte* last) {
  const std::byte* page = last - reinterpret_cast<uintptr_t>(last) % PageSize();
  return madvise(const_cast<std::byte*>(page), 1, kPopulateRead) != 0 &&
         errno == EFAULT;
}

}  // namespace

std::optional<Mapping> NextMapping(std::istream& maps, uintptr_t address) {
  Mapping mapping;
  char dash;
  std::string rights;
  std::string unused;
  uint64_t inode;
  while (maps >> std::hex >> mapping.begin >> dash >> mapping.end >> rights >>
         unused >> unused >> std::dec >> inode) {
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    if (mapping.end <= address) continue;
    mapping.readable = rights.starts_with('r');
    mapping.writable = rights.find('w') != std::string::npos;
    mapping.file = inode != 0;
    return mapping;
  }
  return std::nullopt;
}

absl::Status CheckAccessible(std::span<const std::byte> memory, bool writable) {
  Mappings mappings;
  const auto begin = reinterpret_cast<uintptr_t>(memory.data());
  for (size_t offset = 0; offset < memory.size() && mappings.known();) {
    const auto refuse = [&](const char* why) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the memory at offset %d %s", offset, why));
    };
    const std::optional<Mapping> mapping = mappings.At(begin + offset);
    if (!mapping || mapping->begin > begin + offset) {
      return refuse("is not mapped");
    }
    if (!mapping->readable) {
      return refuse(
          "cannot be read by the CPU: it is protected, or a device's");
    }
    if (writable && !mapping->writable) {
      return refuse("is read-only; use RegisterReadOnly");
    }
    offset = std::min<size_t>(mapping->end - begin, memory.size());
    if (mapping->file && IsPastItsFile(&memory[offset - 1])) {
      --offset;
      return refuse("lies past the end of its file");
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::internal
