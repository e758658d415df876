// The opening of a connection, as a state machine with no I/O.
//
//   dialler: Hello ->
//                  <-  Hello
//            Ready ->
//
// A side is done only when it knows that both directions work.

#ifndef WEFT_TRANSPORT_INTERNAL_SESSION_OPEN_HANDSHAKE_H_
#define WEFT_TRANSPORT_INTERNAL_SESSION_OPEN_HANDSHAKE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {

class OpenHandshake {
 public:
  struct Step {
    Frame frame;
    std::string payload;
  };
  struct Failure {
    absl::Status cause;
    bool tell_peer;  // False for a peer that would not understand.
  };

  // The dialler's `own.connection` becomes that of both sides.
  OpenHandshake(bool dialler, const Hello& own)
      : dialler_(dialler), own_(own) {}

  // Takes the peer's frames until done(), or until one fails.
  std::optional<Failure> OnFrame(const Frame& frame, std::string_view payload);
  // The frame that is due, if any.
  std::optional<Step> Next();

  bool done() const { return done_; }
  // Each holds once the handshake is done.
  const Hello& peer() const { return peer_; }
  uint64_t connection() const { return own_.connection; }

 private:
  std::optional<Failure> OnHello(std::string_view payload);

  const bool dialler_;
  bool hello_sent_ = false;
  bool hello_received_ = false;
  bool done_ = false;
  Hello own_;
  Hello peer_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_SESSION_OPEN_HANDSHAKE_H_
