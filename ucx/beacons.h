// Words that peers read through the NIC, with no help from this process. Each
// link on RDMA has one, which counts the bytes that it has received. That a
// read succeeds is the link's sign of life.

#ifndef WEFT_UCX_BEACONS_H_
#define WEFT_UCX_BEACONS_H_

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/host/pages.h"
#include "weft/ucx/context.h"
#include "weft/ucx/region.h"

namespace weft::ucx {

struct Beacon {
  uint64_t* count = nullptr;
  const Registration* region = nullptr;

  // As Greeting::beacon.
  std::string PackKey() const;
};

// One UCX worker's.
class Beacons {
 public:
  explicit Beacons(const Context& context) : context_(context) {}

  // Its count is zero.
  absl::StatusOr<Beacon> Take();
  void Give(Beacon beacon) { free_.push_back(beacon); }

 private:
  // It holds nothing else, since a fork may leave it out of the child.
  struct Page {
    explicit Page(const Context& context) : region(context) {}

    internal::PrivatePages memory;
    Registration region;
  };

  absl::Status AddPage();

  const Context& context_;
  std::deque<Page> pages_;
  std::vector<Beacon> free_;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_BEACONS_H_
