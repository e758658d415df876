// Turns an operation's arguments into memory, and keeps that for it.

#ifndef WEFT_PYTHON_HOLDINGS_H_
#define WEFT_PYTHON_HOLDINGS_H_

#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "weft/python/buffer.h"
#include "weft/python/driver.h"
#include "weft/python/interpreter.h"
#include "weft/python/region.h"
#include "weft/transport/bytes.h"
#include "weft/transport/slice.h"

namespace weft::python {

// Needs the GIL, but for Unclaim and Uses.
class Holdings {
 public:
  using Regions = absl::InlinedVector<std::shared_ptr<Region>, 1>;

  explicit Holdings(Driver& driver) : driver_(&driver) {}
  // Keeps the endpoint, listener or group that the operation is of.
  template <class T>
  explicit Holdings(const Held<T>& owner)
      : driver_(owner.driver), owner_(owner.value) {}
  Holdings(Holdings&&) = default;

  Driver& driver() const { return *driver_; }

  // Each takes registered memory, or any buffer.

  // What is not registered is, until the operation ends.
  LocalSlice Slice(nb::handle data);
  std::vector<LocalSlice> Slices(const nb::list& items);
  // Likewise, but only on a GPU.
  std::variant<LocalSlice, Bytes> Source(nb::handle data);
  std::variant<LocalSlice, MutableBytes> Target(nb::handle data);
  // These raise for memory that the CPU cannot touch.
  Bytes HostSource(nb::handle data);
  MutableBytes HostTarget(nb::handle data);

  RemoteSlice AtPeer(nb::handle remote);
  // Takes a pair of local and remote memory.
  Piece PieceOf(nb::handle pair);

  // Keeps something alive, and no more.
  void Keep(std::shared_ptr<void> other) {
    if (others_.empty() || others_.back() != other)
      others_.push_back(std::move(other));
  }

  // From Claim to Unclaim, its regions are not freed. No Python code may run
  // between Claim and the start of the operation, as that could close one.
  void Claim();
  void Unclaim();
  bool Uses(const Region& region) const;

  const Regions& regions() const { return regions_; }
  std::shared_ptr<void> TakeOwner() { return std::move(owner_); }

 private:
  LocalSlice Keep(const Local& local);
  LocalSlice Register(Buffer buffer);
  LocalSlice KeepOnHost(const Local& local);
  const Buffer& KeepOnHost(Buffer buffer);

  Driver* driver_;
  std::shared_ptr<void> owner_;
  absl::InlinedVector<std::shared_ptr<void>, 1> others_;
  Regions regions_;
  absl::InlinedVector<Buffer, 1> buffers_;
};

}  // namespace weft::python

#endif  // WEFT_PYTHON_HOLDINGS_H_
