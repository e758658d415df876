#include "weft/testing/fuzz/victim.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "weft/transport/internal/host/address.h"

namespace weft::testing::fuzz {

using internal::Frame;
using internal::FrameType;

std::string Encode(const Frame& frame, std::string_view payload) {
  std::string bytes(Frame::kSize, '\0');
  frame.Store(reinterpret_cast<std::byte*>(bytes.data()));
  return bytes.append(payload);
}

Victim::Victim(const MemoryOptions& options)
    : scope_(options),
      transport_(CreateTransport(options_).value()),
      worker_(transport_->CreateWorker().value()),
      listener_(worker_.Listen("127.0.0.1:0").value()),
      accept_(listener_.Accept()) {
  for (const backend::Backend& backend : backend::RegisteredBackends()) {
    if (backend.name == "memory") fabric_ = backend.create(options_).value();
  }
  engine_ = fabric_->CreateEngine().value();
  const auto address = internal::ResolveAddress(listener_.address(), "memory");
  link_ = engine_->Connect(address.value(), *this).value();
  Settle();
}

void Victim::Greet() {
  const std::string hello =
      internal::Hello{kPeerIncarnation, 1, 0, kWindow, 1 << 20}.Encode();
  Feed(Encode({FrameType::kHello, 0, static_cast<uint32_t>(hello.size()),
               internal::kHelloMagic},
              hello));
  Feed(Encode({FrameType::kReady}));
}

void Victim::Feed(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::span<std::byte> buffer = link_->Reserve();
    if (buffer.empty()) return;  // The victim has hung up.
    const size_t size =
        bytes.copy(reinterpret_cast<char*>(buffer.data()), buffer.size());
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
