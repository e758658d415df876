#include "weft/testing/fuzz/victim.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/transport/internal/host/address.h"

namespace weft::testing::fuzz {

using internal::Frame;
using internal::FrameType;

std::string Encode(const Frame& frame, std::string_view payload) {
  std::string bytes(Frame::kSize, '\0');
  frame.Store(reinterpret_cast<std::byte*>(bytes.data()));
  return bytes.append(payload);
}

namespace {

// A closed socket holds its port for a minute, so the host keeps changing.
std::string FreshAddress() {
  static uint16_t count = 0;
  ++count;
  return absl::StrCat("127.1.", count >> 8, ".", count & 0xff, ":0");
}

}  // namespace

Victim::Victim(const MemoryOptions& options, const char* backend)
    : scope_(options),
      options_{.backend = backend, .window = kWindow},
      transport_(CreateTransport(options_).value()),
      worker_(transport_->CreateWorker().value()),
      listener_(worker_.Listen(FreshAddress()).value()),
      accept_(listener_.Accept()) {
  for (const backend::Backend& linked : backend::RegisteredBackends()) {
    if (linked.name == backend) fabric_ = linked.create(options_).value();
  }
  engine_ = fabric_->CreateEngine().value();
  const auto address = internal::NumericAddress(listener_.address());
  link_ = engine_->Connect(address.value(), *this).value();
  Settle();
}

std::string Victim::Greeting(const std::string& backend) {
  const std::string hello =
      internal::Hello{kPeerIncarnation, 1, 0, kWindow, 1 << 20, 0, 0, backend}
          .Encode();
  return Encode({FrameType::kHello, 0, static_cast<uint32_t>(hello.size()),
                 internal::kHelloMagic},
                hello) +
         Encode({FrameType::kReady, 0, 0, 1});
}

void Victim::Greet() { Feed(Greeting(options_.backend)); }

void Victim::Feed(std::string_view bytes, size_t piece) {
  while (!bytes.empty()) {
    const std::span<std::byte> buffer = link_->Reserve();
    if (buffer.empty()) return;  // The victim has hung up.
    const size_t size = bytes.copy(reinterpret_cast<char*>(buffer.data()),
                                   std::min(buffer.size(), piece));
    link_->Send(size, {});
    bytes.remove_prefix(size);
    Settle();
  }
}

void Victim::Settle() {
  while (worker_.Progress() +
             (reading_ ? engine_->Progress(/*clock_moved=*/true) : 0) >
         0) {
  }
  if (accept_ && accept_.done()) endpoint_ = std::move(accept_).Take().value();
}

}  // namespace weft::testing::fuzz
