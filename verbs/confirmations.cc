#include "weft/verbs/confirmations.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>

#include "weft/verbs/completions.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/queue_pair.h"

namespace weft::verbs {

Confirmations::Confirmations(QueuePair& queue_pair, Owner& owner)
    : queue_pair_(queue_pair), owner_(owner) {
  queue_pair.reservation().Redirect(*this);
}

void Confirmations::Request(uint64_t count) {
  requested_ = std::max(requested_, count);
  PostIfDue();
}

void Confirmations::RequestNow(uint64_t count) {
  requested_ = count;
  Post();
}

void Confirmations::PostIfDue() {
  if (posted_ != requested_ && reads_.size() < kConfirmationBudget) Post();
}

void Confirmations::Post() {
  posted_ = requested_;
  reads_.Push(posted_);
  queue_pair_.PostConfirmation(
      queue_pair_.reservation().Id(Work::kConfirmation));
}

void Confirmations::OnCompletion(const ibv_wc& completion) {
  if (WorkOf(completion.wr_id) != Work::kConfirmation) {
    return owner_.OnCompletion(completion);
  }
  if (completion.status != IBV_WC_SUCCESS) {
    // The word goes only with the peer's link, so no user's access was refused.
    ibv_wc failure = completion;
    if (failure.status == IBV_WC_REM_ACCESS_ERR) {
      failure.status = IBV_WC_RETRY_EXC_ERR;
    }
    return owner_.OnCompletion(failure);
  }
  landed_ = reads_.Pop();
  PostIfDue();
  owner_.OnLanded();
}

}  // namespace weft::verbs
