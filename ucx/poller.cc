#include "weft/ucx/poller.h"

#include <utility>

#include "weft/ucx/library.h"
#include "weft/ucx/log.h"

namespace weft::ucx {
namespace {

// Other links may never run dry. This many polls take in more than a window.
constexpr int kMaxDrainingPolls = 64;

}  // namespace

int Poller::RunUcx() {
  const CallScope scope(log_);
  return static_cast<int>(lib().ucp_worker_progress(worker_.get()));
}

int Poller::Progress() {
  int events = RunUcx();
  if (due_.empty()) [[likely]] {
    return events;
  }
  if (std::exchange(draining_, false)) {
    for (int polls = 0; polls < kMaxDrainingPolls && RunUcx() > 0; ++polls) {
      ++events;
    }
  }
  while (Client* const client = due_.PopFront()) {
    client->Attend();
    ++events;
  }
  return events;
}

bool Poller::Arm() {
  // UCX arms reliably only once it has nothing left to do.
  if (Progress() > 0) return false;
  const CallScope scope(log_);
  const ucs_status_t status = lib().ucp_worker_arm(worker_.get());
  deaf_ = status != UCS_OK && status != UCS_ERR_BUSY;
  if (status != UCS_OK) return false;
  // Verbs promises an event only for completions that come after the arming,
  // and UCX does not look for one that came just before.
  return Progress() == 0;
}

void Poller::Tick() {
  for (Client* client = known_.front(); client != nullptr;
       client = known_.next(client)) {
    client->Tick();
  }
}

bool Poller::AnyWorksOnPort() const {
  for (const Client* client = known_.front(); client != nullptr;
       client = known_.next(client)) {
    if (client->WorksOnPort()) return true;
  }
  return false;
}

void Poller::Add(Client& client) {
  known_.PushBack(&client);
  ++clients_;
}

void Poller::Remove(Client& client) {
  if (client.internal::ListNode<Known>::linked()) --clients_;
  client.internal::ListNode<Due>::Unlink();
  client.internal::ListNode<Known>::Unlink();
}

void Poller::Schedule(Client& client) {
  if (!client.internal::ListNode<Due>::linked()) due_.PushBack(&client);
}

}  // namespace weft::ucx
