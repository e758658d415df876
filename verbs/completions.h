// An engine's completion queues, which its queue pairs share.

#ifndef WEFT_VERBS_COMPLETIONS_H_
#define WEFT_VERBS_COMPLETIONS_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/fifo.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

// A wr_id is, from the top: a reservation's generation (24 bits) and slot (22),
// the kind of work (2) and a sequence number (16). The generation exposes the
// completions that Soft-RoCE leaves behind when a queue pair is destroyed.
enum class Work : uint64_t { kReceive, kSend, kTransfer, kConfirmation };
inline Work WorkOf(uint64_t id) { return static_cast<Work>(id >> 16 & 3); }
inline uint16_t SequenceOf(uint64_t id) { return static_cast<uint16_t>(id); }

class CompletionSink {
 public:
  virtual void OnCompletion(const ibv_wc& completion) = 0;

 protected:
  ~CompletionSink() = default;
};

class Completions {
  struct Queue;

 public:
  // Room for all the work of one queue pair, so that no queue can overrun. It
  // outlives the queue pair.
  class Reservation {
   public:
    Reservation(Completions& owner, Queue& queue, CompletionSink& sink);
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    ibv_cq* queue() const;
    uint64_t Id(Work work, uint16_t sequence = 0) const {
      return tag_ | static_cast<uint64_t>(work) << 16 | sequence;
    }
    // Sends its completions there from now on.
    void Redirect(CompletionSink& sink);
    // Disowns all the work that has been posted.
    void Renew();
    // Delivers this reservation's completions, and keeps the others' for Poll.
    void DeliverOwn();

   private:
    Completions& owner_;
    Queue& queue_;
    uint64_t tag_;
  };

  Completions();
  ~Completions();

  // Call it for each device in order. Gives a descriptor for OnReadable. If it
  // fails, the device must get no reservation.
  absl::StatusOr<int> AddNic(Nic& nic);
  absl::StatusOr<std::unique_ptr<Reservation>> Reserve(Nic& nic,
                                                       CompletionSink& sink);

  // Delivers a batch from each queue, and returns their number.
  int Poll();

  // Asks for the next completion of each queue to make a descriptor readable.
  // Those that came before it do not, so Poll afterwards.
  bool Arm();
  void OnReadable(const Nic& nic);

 private:
  struct Slot {
    uint64_t tag;
    CompletionSink* sink;
  };

  absl::StatusOr<Queue*> QueueWithRoom(Nic& nic);
  // Null if the work has been disowned.
  CompletionSink* SinkOf(uint64_t id) const;
  void Deliver(const ibv_wc& completion) const;
  // Empties `queue` into the backlog.
  void MoveToBacklog(Queue& queue);
  int DeliverBacklog();

  std::vector<CompletionChannel> channels_;  // By Nic::index.
  std::vector<std::unique_ptr<Queue>> queues_;
  std::vector<Slot> slots_;
  std::vector<size_t> free_slots_;
  internal::Fifo<ibv_wc> backlog_;
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_COMPLETIONS_H_
