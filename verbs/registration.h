// Registers one piece of memory on several devices.

#ifndef WEFT_VERBS_REGISTRATION_H_
#define WEFT_VERBS_REGISTRATION_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

// From this size, pinning takes many times as long as starting a thread.
inline constexpr size_t kMinParallelRegistration = size_t{8} << 20;

struct Registration {
  Nic* nic;
  unsigned flags;
  MrHandle mr = nullptr;
  int error = 0;  // If `mr` stays null.
};

// Tries each, under `address`. For large memory, all but the first get a
// thread, which has ended on return.
void RegisterEach(std::span<Registration> registrations,
                  std::span<std::byte> memory, uint64_t address);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_REGISTRATION_H_
