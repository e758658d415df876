#include "weft/verbs/completions.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {
namespace {

constexpr int kSlotShift = 18;
constexpr uint64_t kGeneration = uint64_t{1} << 40;

uint64_t TagOf(uint64_t id) { return id >> kSlotShift << kSlotShift; }
size_t SlotOf(uint64_t id) { return id % kGeneration >> kSlotShift; }

using Batch = std::array<ibv_wc, 32>;

}  // namespace

struct Completions::Queue {
  std::span<const ibv_wc> Poll(Batch& batch) {
    const int count =
        ibv_poll_cq(cq.get(), static_cast<int>(batch.size()), batch.data());
    if (count >= 0) [[likely]] {
      return std::span(batch).first(count);
    }
    nic->set_failed();
    return {};
  }

  CqHandle cq;
  Nic* nic = nullptr;
  uint32_t capacity = 0;
  uint32_t reserved = 0;
  bool armed = false;
};

Completions::Reservation::Reservation(Completions& owner, Queue& queue,
                                      CompletionSink& sink)
    : owner_(owner), queue_(queue) {
  if (owner.free_slots_.empty()) {
    owner.free_slots_.push_back(owner.slots_.size());
    owner.slots_.push_back({owner.slots_.size() << kSlotShift, nullptr});
  }
  Slot& slot = owner.slots_[owner.free_slots_.back()];
  owner.free_slots_.pop_back();
  slot.sink = &sink;
  tag_ = slot.tag;
  queue.reserved += queue.nic->limits().completions();
}

Completions::Reservation::~Reservation() {
  Renew();
  owner_.slots_[SlotOf(tag_)].sink = nullptr;
  owner_.free_slots_.push_back(SlotOf(tag_));
  queue_.reserved -= queue_.nic->limits().completions();
  if (queue_.reserved == 0) {
    std::erase_if(owner_.queues_,
                  [&](const auto& queue) { return queue.get() == &queue_; });
  }
}

ibv_cq* Completions::Reservation::queue() const { return queue_.cq.get(); }

void Completions::Reservation::Redirect(CompletionSink& sink) {
  owner_.slots_[SlotOf(tag_)].sink = &sink;
}

void Completions::Reservation::Renew() {
  tag_ += kGeneration;
  owner_.slots_[SlotOf(tag_)].tag = tag_;
  // Stale completions must not take up room that will be promised again.
  owner_.MoveToBacklog(queue_);
}

void Completions::Reservation::DeliverOwn() {
  owner_.MoveToBacklog(queue_);
  for (size_t count = owner_.backlog_.size(); count > 0; --count) {
    const ibv_wc completion = owner_.backlog_.Pop();
    if (TagOf(completion.wr_id) == tag_) {
      owner_.Deliver(completion);
    } else {
      owner_.backlog_.Push(completion);
    }
  }
}

Completions::Completions() = default;
Completions::~Completions() = default;

absl::StatusOr<int> Completions::AddNic(Nic& nic) {
  const CompletionChannel& channel = channels_.emplace_back(
      OwnChannel<CompletionChannel>(ibv_create_comp_channel(nic.context())));
  if (channel == nullptr || !SetNonBlocking(channel->fd)) {
    return Cannot("create a completion channel on " + nic.name());
  }
  return channel->fd;
}

absl::StatusOr<std::unique_ptr<Completions::Reservation>> Completions::Reserve(
    Nic& nic, CompletionSink& sink) {
  const absl::StatusOr<Queue*> queue = QueueWithRoom(nic);
  if (!queue.ok()) return queue.status();
  return std::make_unique<Reservation>(*this, **queue, sink);
}

absl::StatusOr<Completions::Queue*> Completions::QueueWithRoom(Nic& nic) {
  const uint32_t needed = nic.limits().completions();
  // Every progress polls every queue, so each is four times the last. Devices
  // add one entry and then round up to a power of two.
  uint32_t capacity = 4095;
  for (const std::unique_ptr<Queue>& queue : queues_) {
    if (queue->nic != &nic) continue;
    if (queue->capacity - queue->reserved >= needed) return queue.get();
    capacity = std::max(capacity, 4 * queue->capacity + 3);
  }
  auto queue = std::make_unique<Queue>();
  queue->nic = &nic;
  queue->capacity = std::clamp(capacity, needed, nic.limits().max_completions);
  queue->cq.reset(ibv_create_cq(nic.context(),
                                static_cast<int>(queue->capacity), queue.get(),
                                channels_[nic.index()].get(), 0));
  if (queue->cq == nullptr) {
    return Cannot("create a completion queue on " + nic.name());
  }
  return queues_.emplace_back(std::move(queue)).get();
}

CompletionSink* Completions::SinkOf(uint64_t id) const {
  const size_t slot = SlotOf(id);
  return slot < slots_.size() && slots_[slot].tag == TagOf(id)
             ? slots_[slot].sink
             : nullptr;
}

void Completions::Deliver(const ibv_wc& completion) const {
  if (CompletionSink* sink = SinkOf(completion.wr_id)) {
    sink->OnCompletion(completion);
  }
}

int Completions::Poll() {
  int count = backlog_.empty() ? 0 : DeliverBacklog();
  Batch batch;
  for (const std::unique_ptr<Queue>& queue : queues_) {
    const std::span<const ibv_wc> polled = queue->Poll(batch);
    count += static_cast<int>(polled.size());
    for (const ibv_wc& completion : polled) Deliver(completion);
  }
  return count;
}

// This ends, because it posts nothing that could complete.
void Completions::MoveToBacklog(Queue& queue) {
  Batch batch;
  for (auto polled = queue.Poll(batch); !polled.empty();
       polled = queue.Poll(batch)) {
    for (const ibv_wc& completion : polled) {
      if (SinkOf(completion.wr_id) != nullptr) backlog_.Push(completion);
    }
  }
}

int Completions::DeliverBacklog() {
  int count = 0;
  for (; !backlog_.empty(); ++count) Deliver(backlog_.Pop());
  backlog_.Trim();
  return count;
}

bool Completions::Arm() {
  for (const std::unique_ptr<Queue>& queue : queues_) {
    if (queue->armed || queue->nic->failed()) continue;
    if (ibv_req_notify_cq(queue->cq.get(), /*solicited_only=*/0) != 0) {
      queue->nic->set_failed();
      return false;
    }
    queue->armed = true;
  }
  return true;
}

void Completions::OnReadable(const Nic& nic) {
  ibv_cq* cq;
  void* queue;
  if (ibv_get_cq_event(channels_[nic.index()].get(), &cq, &queue) != 0) return;
  ibv_ack_cq_events(cq, 1);
  static_cast<Queue*>(queue)->armed = false;
}

}  // namespace weft::verbs
