// What the conformance suite runs on, and what it may expect there.
//
//   weft::testing::Configuration Mine() {
//     weft::testing::Configuration mine;
//     mine.options.backend = mine.backend = "mine";
//     return mine;
//   }
//   const bool registered = weft::testing::RegisterConfiguration("mine", Mine);
//
// Link that with your backend and @weft//testing/conformance:suite.

#ifndef WEFT_TESTING_CONFIGURATION_H_
#define WEFT_TESTING_CONFIGURATION_H_

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/testing/process.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"

namespace weft::testing {

// What a configuration may declare that it lacks.
enum class Capability {
  kRevocation,     // Contract rule 7, for a destroyed handle's key.
  kProcesses,      // Peers are processes, which can be stopped and killed.
  kSockets,        // A listener is a TCP port, which any program can dial.
  kPassiveTarget,  // The native path needs no progress from its target.
  kSparseMemory,   // Registration does not make pages resident.
  kNamespaces,     // A peer may enter Linux namespaces of its own.
  kRdmaDevice,     // The link is on a device. Only Weft's own tests ask.
  kIpv6,           // Its host has IPv6 on loopback.
  kBackoffLimit,   // Its kernel can limit a TCP socket's backoff.
  kStandIn,        // CUDA's driver is the stand-in, which a test can steer.
  kGpuDirect,      // The fabric reaches device memory, with no staging.
  kDmabuf,         // It also reaches a dma-buf of no known device.
  kCloseOnExec,    // The vendor library's descriptors are close-on-exec.
  kTidyLibrary,    // That library frees all that it takes for a link.
};

// The paths of device memory, for a peer that uses CUDA.
struct DevicePaths {
  Path registered = Path::kChecked;
  Path allocated = Path::kChecked;
  Path grant = Path::kChecked;
  bool ring = false;  // Whether a checked grant's key takes the device ring.
};

struct Configuration {
  std::string name;  // Set by RegisterConfiguration.
  TransportOptions options;
  std::string host = "127.0.0.1";  // Where listeners listen.

  // What every test asserts that it really ran on.
  std::string backend;
  bool rdma = false;
  size_t rails = 1;  // How many a busy endpoint comes to have.
  Path registered_path = Path::kChecked;
  Path allocated_path = Path::kChecked;
  Path read_only_path = Path::kChecked;
  Path grant_path = Path::kChecked;
  // How many pages that are neighbours only at the peer share a native
  // transfer.
  size_t gathered_pages = 1;
  // What a stale key gives on the native path: Unavailable where the fabric
  // gives no reason.
  absl::StatusCode native_denial = absl::StatusCode::kPermissionDenied;
  // If it is set, a test's Memory is a GPU's. Link a library that sets `gpus`.
  std::optional<DevicePaths> device;

  // The capabilities that are absent, each with the reason.
  std::map<Capability, std::string> lacks;

  // StartThread for a backend that cannot leave its process.
  std::unique_ptr<Activity> (*start_peer)(std::function<void()>) = StartProcess;
  // An emulated machine gets smaller counts and longer deadlines.
  bool emulated = false;
};

// Call it from the initialiser of a static. Returns true.
bool RegisterConfiguration(const std::string& name, Configuration (*make)());

// A registered one, for another to start from.
Configuration MakeConfiguration(const std::string& name);

// The one that WEFT_TEST_CONFIGURATION names, or the only one registered.
const Configuration& configuration();

// "capability: ..." if the configuration lacks it, and otherwise empty.
std::string WhyLacking(Capability capability);

// Whether the link needs the peer's progress to give a buffer back, as UCX's
// own TCP does. A cancel may then have to abort: see contract rule 5.
bool LinkCanStall();

// A count or size: `full` if WEFT_TEST_SCALE is "full" and otherwise `quick`,
// or a tenth of that on an emulated machine or on device memory.
size_t Scaled(size_t quick, size_t full);

// How long any one step may take before it counts as a hang.
absl::Duration Patience();

}  // namespace weft::testing

#endif  // WEFT_TESTING_CONFIGURATION_H_
