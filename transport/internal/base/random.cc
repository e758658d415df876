#include "weft/transport/internal/base/random.h"

#include <sys/random.h>

#include <cstdint>
#include <random>

namespace weft::internal {

// From the kernel each time: a generator's state would be copied by fork.
uint64_t RandomId() {
  uint64_t id = 0;
  if (getrandom(&id, sizeof(id), 0) != sizeof(id)) {
    std::random_device device;
    id = uint64_t{device()} << 32 | device();
  }
  return id == 0 ? 1 : id;
}

}  // namespace weft::internal
