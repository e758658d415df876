#include "weft/transport/internal/connection/either_way.h"

#include <algorithm>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/clock.h"

namespace weft::internal {
namespace {

constexpr absl::Duration kLongestHeadStart = absl::Seconds(1);

}  // namespace

EitherWayOp::EitherWayOp(Executor& executor, bool dialler,
                         absl::Duration timeout, Way direct,
                         absl::AnyInvocable<Way()> start_socket)
    : OpState(executor, "Connect by invitation"),
      dialler_(dialler),
      direct_(std::move(direct)),
      start_socket_(std::move(start_socket)) {
  OpAccess::State(direct_)->Notify(&direct_watcher_);
  executor.timers().Start(deadline_, After(timeout));
  const absl::Duration head_start = std::min(timeout / 4, kLongestHeadStart);
  dialler ? executor.timers().Start(timer_, After(head_start)) : StartSocket();
}

void EitherWayOp::GiveUp() {
  Withdraw();
  Finish(absl::DeadlineExceededError(absl::StrFormat(
      "Connect by invitation: no answer within connect_timeout, directly or on "
      "a socket; has the peer called Connect, and is its worker "
      "progressing?%s%s",
      failure_.ok() ? "" : " One way failed: ", failure_.message())));
}

void EitherWayOp::StartSocket() {
  timer_.Stop();
  socket_ = std::exchange(start_socket_, nullptr)();
  OpAccess::State(socket_)->Notify(&socket_watcher_);
}

// The socket goes first: once that is done, its caller has been let in.
void EitherWayOp::Look() {
  for (Way* way : {&socket_, &direct_}) {
    if (!*way || !way->done()) continue;
    absl::StatusOr<Owner<Connection>> outcome = std::exchange(*way, {}).Take();
    if (outcome.ok() && way == &direct_ && !dialler_ && !(*outcome)->Admit()) {
      outcome = absl::UnavailableError("Connect: the peer has given up");
    }
    if (outcome.ok()) {
      Withdraw();
      Deliver(outcome->release());
      return Finish();
    }
    failure_.Update(outcome.status());
  }
  if (!direct_ && start_socket_ != nullptr && executor().alive()) StartSocket();
  if (direct_ || socket_) return;
  Withdraw();
  Finish(failure_);
}

void EitherWayOp::Withdraw() {
  deadline_.Stop();
  timer_.Stop();
  start_socket_ = nullptr;
  direct_ = {};
  socket_ = {};
  direct_watcher_.Unlink();
  socket_watcher_.Unlink();
}

}  // namespace weft::internal
