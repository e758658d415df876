// What stands behind an Endpoint: the life of a link from handshake to end, and
// the routing of its frames to the parts that handle them.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_CONNECTION_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_CONNECTION_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/async/timers.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/internal/loop/event_loop.h"
#include "weft/transport/internal/rma/key_state.h"
#include "weft/transport/internal/rma/one_sided.h"
#include "weft/transport/internal/rma/responder.h"
#include "weft/transport/internal/session/close_handshake.h"
#include "weft/transport/internal/session/lane_receiver.h"
#include "weft/transport/internal/session/lane_sender.h"
#include "weft/transport/internal/session/session.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/internal/wire/frame_parser.h"
#include "weft/transport/internal/wire/frame_writer.h"
#include "weft/transport/link.h"
#include "weft/transport/op.h"

namespace weft::internal {

class Connection final : public Session, private backend::LinkEvents {
 public:
  struct Opening {
    bool dialler = false;
    std::string peer;
    uint64_t invitation = 0;  // Both sides must give the same.
  };
  using LinkFactory =
      absl::FunctionRef<absl::StatusOr<std::unique_ptr<backend::Link>>(
          backend::LinkEvents&)>;

  // Done when the dialler's Hello, the other side's, and a Ready have crossed,
  // so that both directions are known to work.
  static Op<Endpoint> Open(EventLoop& loop, Opening opening,
                           LinkFactory make_link);

  LaneSender& sender(Lane lane) { return senders_[lane]; }
  LaneReceiver& receiver(Lane lane) { return receivers_[lane]; }
  OneSided& one_sided() { return one_sided_; }
  Responder& responder() { return responder_; }
  List<KeyState>& keys() { return keys_; }
  const Hello& peer() const { return peer_; }
  uint64_t id() const { return id_; }

  // Follows each call that may have framed something, or failed the session.
  void AfterCall() {
    if (writer_.holds_buffer() || failed()) SendOrFail();
  }

  Op<void> Close();
  Op<void> WhenClosed();
  void Abort(std::string_view why) override;

 private:
  class OpenOp;
  enum class Phase : uint8_t {
    kLinking,    // The backend is connecting.
    kGreeting,   // The handshake.
    kOpen,       // Closing included.
    kRejecting,  // Failed, and giving the peer a moment to hear why.
    kOver,
  };

  Connection(EventLoop& loop, Opening opening);
  ~Connection() override = default;

  void OnConnected() override;
  void OnBytes(std::span<const std::byte> bytes) override;
  void OnProgress() override { Activate(); }
  void OnFailure(absl::Status status) override;
  void OnFrame(const Frame& frame, std::span<const std::byte> payload);
  void OnControl(const Frame& frame, std::span<const std::byte> payload);
  void OnHello(const Frame& frame, std::string_view payload);

  void Pump() override;
  void SendPacked() override { writer_.Flush(); }
  void Tick() override;
  void Shutdown() override { Abort("its worker was destroyed"); }

  void SendOrFail();
  void PumpInFull();
  void Greet();
  void PumpSources();
  void PumpClose();
  void PumpFailure();
  void StartTimer(absl::Duration timeout);
  void OnTimeout();
  // Cuts the link. Operations end with `error`, which is OK for a clean close.
  void End(const absl::Status& error);
  bool SendersIdle() const;
  bool ReceiversIdle() const;
  bool Drained() const;
  absl::Status CloseResult() const;
  Op<void> Await(const char* name, List<SessionOp>& list,
                 const absl::Status& result);
  uint64_t LaneBytesSent() const;
  uint64_t LaneBytesReceived() const;

  Phase phase_ = Phase::kLinking;
  bool opened_ = false;  // Whether Connect or Accept has ended OK.
  bool link_failed_ = false;
  uint8_t turn_ = 0;
  uint64_t epoch_ = 0;
  uint64_t pumps_ = 0;  // Since the last tick.

  FrameWriter writer_;
  OneSided one_sided_;
  std::array<LaneSender, kLaneCount> senders_;
  std::array<LaneReceiver, kLaneCount> receivers_;
  Responder responder_;
  FrameParser parser_;
  List<KeyState> keys_;
  MethodTimer<Connection, &Connection::OnTimeout> timer_{*this};

  // Opening.
  const bool dialler_;
  const uint64_t invitation_;
  uint64_t id_ = 0;
  bool hello_sent_ = false;
  bool hello_received_ = false;
  Hello peer_;
  List<SessionOp> opening_;

  // Closing.
  bool closing_ = false;  // Whether the user has closed or aborted.
  bool dropped_ = false;  // Whether the peer's Close stranded queued output.
  CloseHandshake close_;
  Op<void> close_flush_;
  List<SessionOp> closers_;
  List<SessionOp> watchers_;
  absl::Status outcome_;       // For WhenClosed.
  absl::Status close_result_;  // For Close.
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_CONNECTION_H_
