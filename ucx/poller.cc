#include "weft/ucx/poller.h"

#include <cstddef>

#include "weft/ucx/library.h"
#include "weft/ucx/shims.h"

namespace weft::ucx {
namespace {

// Some tens of microseconds, which makes the worker's share about 1%.
constexpr size_t kWorkBetweenWorkerPolls = 2048;

}  // namespace

int Poller::Progress(bool clock_moved) {
  if (awake_.empty()) return PollWorker();

  // The worker goes first, so that bytes from a ring reach the user at once.
  int events = WorkerIsDue(clock_moved) ? PollWorker() : 0;
  for (Client* client = awake_.front(); client != nullptr;
       client = awake_.next(client)) {
    const size_t work = client->PollRing();
    work_since_worker_ += 1 + work;
    if (work > 0) {
      NoteRingUse(*client);
      ++events;
    }
  }
  return events;
}

// The clock serves a user who calls Progress too rarely for the count to.
bool Poller::WorkerIsDue(bool clock_moved) {
  if (clock_moved) {
    StartPeriod();
    return true;
  }
  return work_since_worker_ >= kWorkBetweenWorkerPolls || !due_.empty() ||
         Recent(worker_active_in_) || !Recent(rings_active_in_);
}

void Poller::StartPeriod() {
  ++period_;
  // A lone ring slows no other, and answers sooner if it stays awake.
  if (awake_.next(awake_.front()) == nullptr) return;
  for (Client* client = awake_.front(); client != nullptr;) {
    Client* const next = awake_.next(client);
    if (!Recent(client->active_in_) && client->SleepRing()) {
      client->internal::ListNode<Awake>::Unlink();
    }
    client = next;
  }
}

int Poller::RunUcx() {
  const ShimScope scope(ShimScope::kSending, &probes_);
  return static_cast<int>(lib().ucp_worker_progress(worker_.get()));
}

int Poller::PollWorker() {
  int events = RunUcx();
  // One event tends to bring another.
  work_since_worker_ = events > 0 ? kWorkBetweenWorkerPolls : 0;
  while (Client* const client = due_.PopFront()) {
    client->Attend();
    ++events;
  }
  return events;
}

bool Poller::Arm() {
  // UCX arms reliably only once it has nothing left to do.
  if (PollWorker() > 0) return false;
  while (Client* const client = awake_.front()) {
    if (!client->SleepRing()) return false;
    awake_.PopFront();
  }
  if (lib().ucp_worker_arm(worker_.get()) != UCS_OK) return false;
  // Verbs promises an event only for completions that come after the arming,
  // and UCX does not look for one that came just before.
  return PollWorker() == 0;
}

void Poller::Tick() {
  for (Client* client = known_.front(); client != nullptr;
       client = known_.next(client)) {
    client->Tick();
  }
}

void Poller::Remove(Client& client) {
  client.internal::ListNode<Due>::Unlink();
  client.internal::ListNode<Awake>::Unlink();
  client.internal::ListNode<Known>::Unlink();
}

void Poller::Schedule(Client& client) {
  if (!client.internal::ListNode<Due>::linked()) due_.PushBack(&client);
}

}  // namespace weft::ucx
