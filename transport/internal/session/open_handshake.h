// The opening of a connection, as a state machine with no I/O.
//
//   dialler: Hello ->
//                  <-  Hello
//           (the two bring up the links that they have in common)
//            Ready ->             on the link that the dialler has chosen
//                  <-  Welcome    once the user has accepted
//
// A side is done only when it knows that both directions of that link work.

#ifndef WEFT_TRANSPORT_INTERNAL_SESSION_OPEN_HANDSHAKE_H_
#define WEFT_TRANSPORT_INTERNAL_SESSION_OPEN_HANDSHAKE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {

class OpenHandshake {
 public:
  struct Failure {
    absl::Status cause;
    bool tell_peer;  // False for a peer that would not understand.
  };

  // The dialler's `own.connection` becomes that of both sides.
  OpenHandshake(bool dialler, Hello own)
      : dialler_(dialler), own_(std::move(own)) {}
  void SetEnds(std::string local, std::string peer) {
    own_.local = std::move(local);
    own_.peer = std::move(peer);
  }
  void SetPorts(std::string ports) { own_.ports = std::move(ports); }
  // Frees both lists, once the connection is open.
  void ForgetPorts() {
    std::string().swap(own_.ports);
    std::string().swap(peer_.ports);
  }

  // For a dialler whose link has failed before the answer.
  void Restart() { hello_sent_ = false; }

  // Takes the peer's frames, but for those that bring links up.
  std::optional<Failure> OnFrame(const Frame& frame, std::string_view payload);
  // This side's Hello, once, when it is due.
  std::optional<std::string> TakeHello();
  // This side's last frame: the dialler's once greeted(), and the other side's
  // once heard_last().
  Frame TakeLast();

  bool dialler() const { return dialler_; }
  bool greeted() const { return hello_sent_ && hello_received_; }
  bool heard_last() const { return heard_last_; }

  const Hello& own() const { return own_; }
  // Each holds once greeted().
  const Hello& peer() const { return peer_; }
  uint64_t connection() const { return own_.connection; }
  bool shares_memory() const {
    return own_.domain != 0 && own_.domain == peer_.domain;
  }
  // Whether either side takes no link but its backend's.
  bool insisted() const {
    return own_.has(Hello::kInsists) || peer_.has(Hello::kInsists);
  }
  bool both_have_rdma() const {
    return own_.has(Hello::kRdma) && peer_.has(Hello::kRdma);
  }
  // For two on a socket: OK if they are to try for a link of their backend.
  absl::Status CommonBackend() const;

 private:
  std::optional<Failure> OnHello(std::string_view payload);

  const bool dialler_;
  bool hello_sent_ = false;
  bool hello_received_ = false;
  bool said_last_ = false;
  bool heard_last_ = false;
  Hello own_;
  Hello peer_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_SESSION_OPEN_HANDSHAKE_H_
