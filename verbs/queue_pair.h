// A reliable-connected queue pair: its states, and posting to it.

#ifndef WEFT_VERBS_QUEUE_PAIR_H_
#define WEFT_VERBS_QUEUE_PAIR_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/options.h"
#include "weft/verbs/atomic_lease.h"
#include "weft/verbs/buffers.h"
#include "weft/verbs/completions.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {

// The arguments of ibv_modify_qp.
struct Transition {
  static Transition To(ibv_qp_state state, int mask = 0);

  ibv_qp_attr attributes = {};
  int mask = 0;
};

// The three that connect a queue pair with no connection manager. Depths and
// timers are left to fill in.
struct Transitions {
  Transition init;
  Transition receive;
  Transition send;
};
Transitions DirectTransitions(uint8_t port, uint16_t partition, unsigned access,
                              const ibv_ah_attr& path, uint32_t peer,
                              uint32_t peers_first_packet,
                              uint32_t own_first_packet);

class QueuePair {
 public:
  class Owner : public CompletionSink {
   public:
    // Part of a chain may have been taken, with no completion to come.
    virtual void OnPostFailed(int error) = 0;

   protected:
    ~Owner() = default;
  };

  static absl::StatusOr<std::unique_ptr<QueuePair>> Create(
      Completions& completions, AtomicLease& lease, const Port& port,
      const RdmaOptions& options, Owner& owner);
  QueuePair(const Port& port, const RdmaOptions& options, Owner& owner,
            const ibv_port_attr& port_attributes,
            std::shared_ptr<const Slab> page,
            std::unique_ptr<AtomicLease::Share> atomics,
            std::unique_ptr<Completions::Reservation> reservation, QpHandle qp);
  ~QueuePair();

  const Port& port() const { return port_; }
  const ibv_port_attr& port_attributes() const { return port_attributes_; }
  const DeviceLimits& limits() const { return port_.nic->limits(); }
  uint32_t number() const { return qp_->qp_num; }
  // For the ibv_wr_ calls, or null. Asking of a plain queue pair would read
  // past its end on some providers.
  ibv_qp_ex* extended() const {
    return limits().wr_calls ? ibv_qp_to_qp_ex(qp_.get()) : nullptr;
  }
  Completions::Reservation& reservation() { return *reservation_; }

  Terms terms() const;
  void set_peer_word(const ExposedWord& word) { peer_word_ = word; }
  // What both sides can do.
  uint8_t ReadDepth(const Terms& peer) const;

  // Allows the peer atomics only with a share of the lease.
  absl::Status Modify(Transition transition);
  // Goes to RTR and RTS. The caller gives the path and the packet numbers; this
  // adds the options, and what it agrees with `peer`.
  absl::Status Start(Transition receive, Transition send, const Terms& peer);
  // Makes the device let go of all buffers, and refuse the peer.
  void Halt();
  // Back to RESET, forgetting all posted work.
  absl::Status Reset();

  void Post(ibv_send_wr* chain) {
    ibv_send_wr* refused;
    if (const int error = ibv_post_send(qp_.get(), chain, &refused))
        [[unlikely]] {
      owner_.OnPostFailed(error);
    }
  }
  void Post(ibv_recv_wr* chain);
  // A signalled transfer, which the peer's device answers by itself once it has
  // all that was posted before. It writes a byte beside the peer's word, if
  // there is one. An empty write would not do: Soft-RoCE (Linux 6.12) then
  // refuses to repeat an earlier read whose answer was lost.
  void PostProbe(uint64_t id);
  // The same, answered only once earlier writes are in the peer's memory.
  void PostConfirmation(uint64_t id);
  // A signalled read of the first byte of the peer's `word`, which is dropped.
  void PostRead(uint64_t id, const ExposedWord& word);

 private:
  const Port port_;
  const RdmaOptions& options_;
  Owner& owner_;
  const ibv_port_attr port_attributes_;
  const std::shared_ptr<const Slab> page_;
  ExposedWord peer_word_;
  std::unique_ptr<AtomicLease::Share> atomics_;  // Until it halts.
  const std::unique_ptr<Completions::Reservation> reservation_;
  QpHandle qp_;
};

// Why a link ends, given its first failed completion.
absl::Status CompletionError(ibv_wc_status status);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_QUEUE_PAIR_H_
