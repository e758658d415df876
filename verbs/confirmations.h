// Learns that transfers are in the peer's memory.
//
// An acknowledgement says only that the peer's NIC has a write, which may still
// be on its way over the bus. A read passes no write there, so the answer to
// one proves all that was posted before it. It has to read something: a NIC
// answers an empty one by itself.

#ifndef WEFT_VERBS_CONFIRMATIONS_H_
#define WEFT_VERBS_CONFIRMATIONS_H_

#include <infiniband/verbs.h>

#include <cstdint>

#include "weft/transport/internal/base/fifo.h"
#include "weft/verbs/completions.h"
#include "weft/verbs/queue_pair.h"

namespace weft::verbs {

// It puts itself between the queue pair and its owner, so that a link without
// one pays nothing.
class Confirmations final : private CompletionSink {
 public:
  class Owner : public QueuePair::Owner {
   public:
    // landed() has grown.
    virtual void OnLanded() = 0;

   protected:
    ~Owner() = default;
  };

  Confirmations(QueuePair& queue_pair, Owner& owner);

  // Asks about the first `count` transfers, which have been posted. Past the
  // budget of reads, it waits for one to end, and the next serves all who wait.
  void Request(uint64_t count);
  // The same where the last has posted nothing, and lends its place in the
  // queue. It does not wait.
  void RequestNow(uint64_t count);
  uint64_t landed() const { return landed_; }

 private:
  void OnCompletion(const ibv_wc& completion) override;
  void PostIfDue();
  void Post();

  QueuePair& queue_pair_;
  Owner& owner_;
  uint64_t requested_ = 0;
  uint64_t posted_ = 0;
  uint64_t landed_ = 0;
  internal::Fifo<uint64_t> reads_;  // What each that is in flight will prove.
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_CONFIRMATIONS_H_
