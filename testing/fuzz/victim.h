// A live endpoint, on the in-memory backend or on tcp over loopback, whose peer
// is a bare link that says whatever it is told to.

#ifndef WEFT_TESTING_FUZZ_VICTIM_H_
#define WEFT_TESTING_FUZZ_VICTIM_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "weft/testing/memory/memory.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/link.h"
#include "weft/transport/transport.h"

namespace weft::testing::fuzz {

// The header, and then the payload as it is.
std::string Encode(const internal::Frame& frame, std::string_view payload = {});

class Victim final : private backend::LinkEvents {
 public:
  static constexpr size_t kWindow = internal::kMinWindow;
  static constexpr uint64_t kPeerIncarnation = 1;

  // The link is up, and the peer has said nothing.
  explicit Victim(const MemoryOptions& options = {},
                  const char* backend = "memory");

  // What the peer says in a proper handshake, and the same played.
  static std::string Greeting(const std::string& backend);
  void Greet();
  // The peer sends `bytes`, and the victim progresses until it is idle.
  void Feed(std::string_view bytes, size_t piece = SIZE_MAX);

  Transport& transport() { return *transport_; }
  // Empty until a handshake has succeeded.
  Endpoint& endpoint() { return endpoint_; }
  // From now on the peer takes nothing off its link.
  void StopReading() { reading_ = false; }

 private:
  void OnConnected() override {}
  void OnBytes(std::span<const std::byte> /*bytes*/) override {}
  void OnProgress() override {}
  void OnFailure(absl::Status /*status*/) override {}
  void Settle();

  const ScopedMemoryOptions scope_;
  const TransportOptions options_;
  std::unique_ptr<Transport> transport_;
  Worker worker_;
  Listener listener_;
  Op<Endpoint> accept_;
  Endpoint endpoint_;

  std::unique_ptr<backend::Fabric> fabric_;
  std::unique_ptr<backend::Engine> engine_;
  std::unique_ptr<backend::Link> link_;
  bool reading_ = true;
};

}  // namespace weft::testing::fuzz

#endif  // WEFT_TESTING_FUZZ_VICTIM_H_
