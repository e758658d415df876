// Registered memory and its slices, here and at a peer.

#ifndef WEFT_PYTHON_REGION_H_
#define WEFT_PYTHON_REGION_H_

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "weft/python/buffer.h"
#include "weft/python/driver.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/fork.h"
#include "weft/transport/memory.h"
#include "weft/transport/memory_pool.h"
#include "weft/transport/slice.h"
#include "weft/transport/transport.h"

namespace weft::python {

// A registration, an allocation or a pool's buffer. Needs the GIL.
struct Region {
  Region() = default;
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { Free(); }

  // Cancels the operations that use it, and frees it.
  void Close();
  // Close raises while what this returns lives.
  static std::shared_ptr<void> Borrow(const std::shared_ptr<Region>& region);
  bool open() const { return !closed && !stamp_.inherited(); }
  void CheckOpen() const;

  // One of these two is set.
  MemoryHandle handle;
  PoolBuffer pooled;
  Buffer source;    // What was registered.
  int device = -1;  // Of memory from AllocateCuda, or from a tensor on a GPU.

  bool closed = false;
  // Operations that have not ended. It falls without the GIL.
  std::atomic<int> users = 0;

 private:
  void Free();

  int borrowers_ = 0;
  const internal::ForkStamp stamp_;
};

// What a Python LocalSlice is. The slice is valid until the region is closed.
struct Local {
  std::shared_ptr<Region> region;
  LocalSlice slice;
};

// What a Python MemoryHandle is.
struct Registered : Local {
  static Registered Of(MemoryHandle handle);
  static Registered Of(Transport& transport, Buffer buffer, Access access,
                       const std::optional<DeviceFilter>& devices = {});

  std::string PackKey() const;
};

// What a Python RemoteSlice is.
struct Remote {
  Held<RemoteKey> key;
  RemoteSlice slice;
};

// What a Python RemoteKey is.
struct Key : Remote {
  // Needs no GIL.
  static Key Of(Driver& driver, RemoteKey key);
};

}  // namespace weft::python

#endif  // WEFT_PYTHON_REGION_H_
