#include "weft/transport/internal/session/open_handshake.h"

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/text.h"

namespace weft::internal {

std::optional<OpenHandshake::Failure> OpenHandshake::OnFrame(
    const Frame& frame, std::string_view payload) {
  if (frame.type == FrameType::kHello && !hello_received_ &&
      frame.value == kHelloMagic) {
    return OnHello(payload);
  }
  if (!heard_last_ && frame.value == own_.connection &&
      (dialler_ ? frame.type == FrameType::kWelcome && said_last_
                : frame.type == FrameType::kReady && greeted())) {
    heard_last_ = true;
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

std::optional<std::string> OpenHandshake::TakeHello() {
  if (hello_sent_ || !(dialler_ || hello_received_)) return std::nullopt;
  hello_sent_ = true;
  return own_.Encode();
}

Frame OpenHandshake::TakeLast() {
  said_last_ = true;
  return {dialler_ ? FrameType::kReady : FrameType::kWelcome, 0, 0,
          own_.connection};
}

// The messages go to both sides.
absl::Status OpenHandshake::CommonBackend() const {
  if (own_.backend != peer_.backend) {
    const Hello& caller = dialler_ ? own_ : peer_;
    const Hello& listener = dialler_ ? peer_ : own_;
    return absl::UnavailableError(
        absl::StrFormat("the caller's backend is %s and the listener's %s",
                        Quote(caller.backend), Quote(listener.backend)));
  }
  if (both_have_rdma() || insisted() || own_.has(Hello::kPrefers) ||
      peer_.has(Hello::kPrefers)) {
    return absl::OkStatus();
  }
  return absl::UnavailableError("the two sides do not both have RDMA");
}

}  // namespace weft::internal
