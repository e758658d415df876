#include "weft/python/region.h"

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <utility>

#include "weft/python/buffer.h"
#include "weft/python/driver.h"
#include "weft/python/errors.h"
#include "weft/python/interpreter.h"

namespace weft::python {

void Region::Close() {
  if (closed) return;
  if (borrowers_ > 0) {
    throw nb::buffer_error(
        "cannot close memory that has arrays or views, or a pool's buffer that "
        "is granted; delete them first");
  }
  closed = true;
  // Another thread may be about to start one that was counted before.
  while (users > 0 && !stamp_.inherited()) {
    for (const std::shared_ptr<Driver>& driver : Driver::All()) {
      driver->CallSlowly([&] { driver->CancelUsersOf(*this); });
    }
  }
  Free();
}

std::shared_ptr<void> Region::Borrow(const std::shared_ptr<Region>& region) {
  ++region->borrowers_;
  return {region.get(), [region](void*) { --region->borrowers_; }};
}

void Region::CheckOpen() const {
  if (stamp_.inherited()) RaiseInherited();
  if (closed) RaiseClosed("the memory");
}

// Peers are cut off before the memory is let go.
void Region::Free() {
  if (handle) Unlocked([this] { handle = MemoryHandle(); });
  if (pooled) pooled = PoolBuffer();
  const Buffer released = std::exchange(source, Buffer());
}

Registered Registered::Of(MemoryHandle handle) {
  auto region = std::make_shared<Region>();
  region->handle = std::move(handle);
  const LocalSlice whole = region->handle.slice();
  return {{std::move(region), whole}};
}

Registered Registered::Of(Transport& transport, Buffer buffer, Access access,
                          const std::optional<DeviceFilter>& devices) {
  const bool written = buffer.writable() || devices ||
                       access == Access::kWrite || access == Access::kReadWrite;
  const MutableBytes memory = written ? buffer.mutable_bytes() : MutableBytes();
  Registered registered = Of(ValueOf(Unlocked([&] {
    if (devices) return transport.RegisterOn(*devices, memory, access);
    return written ? transport.Register(memory, access)
                   : transport.RegisterReadOnly(buffer.bytes(), access);
  })));
  registered.region->device = buffer.device();
  registered.region->source = std::move(buffer);
  return registered;
}

std::string Registered::PackKey() const {
  region->CheckOpen();
  return region->handle.PackKey();
}

Key Key::Of(Driver& driver, RemoteKey key) {
  Held<RemoteKey> held = Held<RemoteKey>::Make(driver, std::move(key));
  const RemoteSlice whole = held.value->slice();
  return {{std::move(held), whole}};
}

}  // namespace weft::python
