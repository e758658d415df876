// A link on one socket.
//
// Every send goes to the kernel during its call, from wherever its bytes are,
// and the link offers only the room that the socket has. Should the kernel take
// less, for lack of memory, the rest is copied. Large payloads are read
// straight into the places that the core names.

#ifndef WEFT_TCP_LINK_H_
#define WEFT_TCP_LINK_H_

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "weft/tcp/buffers.h"
#include "weft/tcp/poller.h"
#include "weft/tcp/probes.h"
#include "weft/transport/insight.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"

namespace weft::tcp {

class Link final : public backend::Link,
                   public internal::ListNode<>,
                   private Poller::Client {
 public:
  // A socket that is connected, or on its way to be.
  struct Socket {
    internal::Descriptor descriptor;
    backend::LinkEnds ends;
    std::string interface;
    bool dialler = false;
  };

  Link(const TransportOptions& options, Poller& poller, Buffers& buffers,
       Socket socket, backend::LinkEvents& events);
  ~Link() override;
  absl::Status Start();
  void Tick();

  bool SeemsDead() override;
  Ending ending() const override { return ending_; }
  bool Delivered(uint64_t spare) override;
  backend::LinkTraits traits() const override { return {.gathers = true}; }
  Description Describe() const override;
  backend::LinkEnds ends() const override { return socket_.ends; }

  std::span<std::byte> Reserve() override;
  size_t Borrowable(size_t staged, const backend::Loan& loan) override;
  void Send(size_t staged, const backend::Loan& loan) override;
  size_t Gatherable() override;
  size_t SendGathered(
      size_t staged, size_t at,
      std::span<const std::span<const std::byte>> pieces) override;

 private:
  enum class State : uint8_t { kConnecting, kAwaitingAnswer, kOpen, kEnded };
  // What one read came to.
  enum class Input : uint8_t { kNone, kAll, kMore };

  int fd() const { return socket_.descriptor.get(); }
  bool OnEvents(uint32_t events) override;
  void OnConnected();
  bool ReadAnswer();
  bool ReadSocket();
  Input ReadInto(std::span<const std::span<std::byte>> places, size_t more);
  void OnReadEnded(ssize_t result);

  void MeasureRoom();
  void AwaitRoom();
  // Returns how many bytes the socket took.
  size_t WriteSocket(std::span<iovec> vectors);
  size_t WriteOrKeep(std::span<iovec> vectors);
  void OnWritable();
  void Fail(const absl::Status& cause);

  const TransportOptions& options_;
  Poller& poller_;
  Buffers& buffers_;
  const Socket socket_;
  backend::LinkEvents& events_;

  State state_ = State::kConnecting;
  Ending ending_ = Ending::kLost;
  bool greeted_ = false;
  bool reserved_lately_ = false;
  bool awaits_room_ = false;
  size_t room_ = 0;      // What the socket is sure to take.
  size_t low_room_ = 0;  // Below this it is worth asking again.
  Silence silence_;
  std::string answer_;  // The listener's greeting, so far.
  // Why nothing more is sent. The core hears of it after the last bytes.
  absl::Status send_failure_;
  Buffer buffer_;                 // Reserved, or holding the backlog.
  std::span<std::byte> backlog_;  // What the socket has yet to take.
};

}  // namespace weft::tcp

#endif  // WEFT_TCP_LINK_H_
