#include "weft/transport/internal/session/open_handshake.h"

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::internal {

std::optional<OpenHandshake::Failure> OpenHandshake::OnFrame(
    const Frame& frame, std::string_view payload) {
  if (frame.type == FrameType::kHello && !hello_received_ &&
      frame.value == kHelloMagic && frame.length <= Frame::kMaxWhole) {
    return OnHello(payload);
  }
  if (frame.type == FrameType::kReady && hello_sent_ && !dialler_) {
    done_ = true;
    return std::nullopt;
  }
  return Failure{absl::UnavailableError("the peer does not speak Weft"),
                 /*tell_peer=*/false};
}

std::optional<OpenHandshake::Failure> OpenHandshake::OnHello(
    std::string_view payload) {
  const absl::StatusOr<Hello> hello = Hello::Decode(payload);
  if (!hello.ok()) return Failure{hello.status(), /*tell_peer=*/true};
  if (hello->invitation != own_.invitation) {
    return Failure{absl::PermissionDeniedError(
                       "the two sides do not hold each other's tickets"),
                   /*tell_peer=*/true};
  }
  peer_ = *hello;
  hello_received_ = true;
  if (!dialler_) own_.connection = peer_.connection;
  return std::nullopt;
}

std::optional<OpenHandshake::Step> OpenHandshake::Next() {
  if (!hello_sent_ && (dialler_ || hello_received_)) {
    hello_sent_ = true;
    return Step{{FrameType::kHello, 0, 0, kHelloMagic}, own_.Encode()};
  }
  if (dialler_ && hello_received_ && !done_) {
    done_ = true;
    return Step{{FrameType::kReady}, {}};
  }
  return std::nullopt;
}

}  // namespace weft::internal
