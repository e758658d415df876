#include "weft/transport/internal/group/rendezvous.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/base/deadline.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/group/group_lane.h"
#include "weft/transport/internal/group/group_wire.h"
#include "weft/transport/listener.h"
#include "weft/transport/message.h"
#include "weft/transport/op.h"
#include "weft/transport/scope.h"
#include "weft/transport/task.h"
#include "weft/transport/when_any.h"
#include "weft/transport/worker.h"

namespace weft::internal {
namespace {

// Only the host knows who is missing. It gives up when its least patient caller
// would, and callers wait this much longer for its account.
constexpr absl::Duration kAnswerTime = absl::Seconds(2);
// How long the host tries to deliver bad news.
constexpr absl::Duration kRefusalTime = absl::Milliseconds(500);

constexpr absl::Duration kFirstRedial = absl::Milliseconds(10);
constexpr absl::Duration kLongestRedial = absl::Milliseconds(250);

constexpr size_t kMaxRanksNamed = 16;
constexpr size_t kMaxRefusalsNamed = 4;

Task<absl::Status> Refuse(Endpoint caller, absl::Status why) {
  SendOnGroupLane(caller, EncodeGroupFailure(GroupStep::kJoin, 0, why), {})
      .Detach();
  co_return co_await caller.Close().WithTimeout(kRefusalTime);
}

class RendezvousHost {
 public:
  RendezvousHost(Worker& worker, const Introduction& self, Deadline deadline)
      : worker_(worker),
        self_(self),
        deadline_(deadline),
        endpoints_(self.size),
        tickets_(self.size),
        missing_(self.size - self.rank - 1),
        interviews_(worker) {}

  Task<absl::StatusOr<std::vector<Endpoint>>> Run(Listener& listener) {
    Op<void> accepting = Spawn(worker_, AcceptAll(listener));
    while (missing_ > 0 && !accepting.done() && !deadline_.passed()) {
      pause_ = worker_.Sleep(deadline_.left());
      (co_await WhenAny(accepting, pause_)).IgnoreError();
    }
    open_ = false;
    if (missing_ > 0) {
      const absl::Status why =
          accepting.done() ? std::move(accepting).Take() : TimeoutError();
      co_return co_await Dismiss(why);
    }
    for (int rank = self_.rank + 1; rank < self_.size; ++rank) Answer(rank);
    co_return std::move(endpoints_);
  }

 private:
  Task<absl::Status> AcceptAll(Listener& listener) {
    for (;;) {
      absl::StatusOr<Endpoint> caller = co_await listener.Accept();
      if (!caller.ok()) co_return caller.status();
      interviews_.Add(Spawn(worker_, Interview(*std::move(caller))));
    }
  }

  Task<absl::Status> Interview(Endpoint caller) {
    absl::StatusOr<Message> message = co_await RecvOnGroupLane(caller);
    if (!message.ok() || !open_) co_return message.status();
    absl::StatusOr<Introduction> member = DecodeJoin(std::move(message->bytes));
    const absl::Status objection = member.ok() ? Vet(*member) : member.status();
    if (objection.ok()) {
      Admit(std::move(caller), *std::move(member));
      co_return absl::OkStatus();
    }
    if (refusals_.size() < kMaxRefusalsNamed) {
      refusals_.push_back(absl::StrFormat(
          "; refused %s: %s", caller.description().peer, objection.message()));
    }
    co_return co_await Refuse(std::move(caller), objection);
  }

  absl::Status Vet(const Introduction& member) const {
    absl::Status status = CheckSameGroup(self_, member);
    if (!status.ok()) return status;
    if (member.rank <= self_.rank) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "rank %d has reached rank %d: their lists of addresses differ",
          member.rank, self_.rank));
    }
    // A member that died while it waited may be started again.
    if (const Endpoint& holder = endpoints_[member.rank];
        holder && holder.status().ok()) {
      return absl::AlreadyExistsError(
          absl::StrFormat("duplicate rank %d: it has already joined from %s",
                          member.rank, holder.description().peer));
    }
    return absl::OkStatus();
  }

  void Admit(Endpoint caller, Introduction member) {
    if (!endpoints_[member.rank]) --missing_;
    endpoints_[member.rank] = std::move(caller);
    tickets_[member.rank] = std::move(member.tickets);
    deadline_.Shorten(member.patience);
    pause_.Cancel();
  }

  void Answer(int rank) {
    Introduction answer = self_;
    for (size_t maker = 0; maker < answer.tickets.size(); ++maker) {
      if (tickets_[maker].empty()) continue;
      answer.tickets[maker] = std::move(tickets_[maker][rank]);
    }
    // A failure shows in the endpoint, when the group meets.
    SendOnGroupLane(
        endpoints_[rank],
        EncodeGroupMessage(GroupStep::kJoin, 0, EncodeIntroduction(answer)), {})
        .Detach();
  }

  absl::Status TimeoutError() const {
    std::vector<int> absent;
    for (int rank = self_.rank + 1; rank < self_.size; ++rank) {
      if (endpoints_[rank] || absent.size() == kMaxRanksNamed) continue;
      absent.push_back(rank);
    }
    return absl::DeadlineExceededError(
        absl::StrFormat("timed out with %d of %d members missing: rank %s%s%s",
                        missing_, self_.size, absl::StrJoin(absent, ", "),
                        std::cmp_less(absent.size(), missing_) ? ", ..." : "",
                        absl::StrJoin(refusals_, "")));
  }

  Task<absl::Status> Dismiss(absl::Status why) {
    Scope farewells(worker_);
    for (Endpoint& member : endpoints_) {
      if (member) farewells.Add(Spawn(worker_, Refuse(std::move(member), why)));
    }
    (co_await farewells.Join()).IgnoreError();
    co_return why;
  }

  Worker& worker_;
  const Introduction& self_;
  Deadline deadline_;
  std::vector<Endpoint> endpoints_;
  std::vector<std::vector<std::string>> tickets_;  // By maker, then by reader.
  std::vector<std::string> refusals_;
  int missing_;
  bool open_ = true;
  Op<void> pause_;    // Until the deadline, or the next member.
  Scope interviews_;  // Last: its tasks use the rest.
};

std::string Calling(int host, const std::string& address) {
  return absl::StrFormat("calling rank %d at %s", host, Quote(address));
}

Task<absl::StatusOr<Endpoint>> Dial(Worker& worker, const std::string& address,
                                    Deadline deadline) {
  absl::Status cause;
  for (absl::Duration pause = kFirstRedial;;
       pause = std::min(2 * pause, kLongestRedial)) {
    absl::StatusOr<Endpoint> host =
        co_await worker.Connect(address).WithTimeout(deadline.left());
    if (!absl::IsUnavailable(host.status()) &&
        !absl::IsDeadlineExceeded(host.status())) {
      co_return host;
    }
    // A late listener's refusal says more than its absence did.
    if (cause.ok() || absl::IsUnavailable(host.status())) cause = host.status();
    (co_await worker.Sleep(std::min(pause, deadline.left()))).IgnoreError();
    if (deadline.passed()) {
      co_return absl::DeadlineExceededError(absl::StrFormat(
          "timed out while it is missing: %s", cause.message()));
    }
  }
}

Task<absl::StatusOr<Introduction>> Introduce(Endpoint& host, Introduction self,
                                             Deadline deadline) {
  self.patience = deadline.left();
  SendOnGroupLane(
      host, EncodeGroupMessage(GroupStep::kJoin, 0, EncodeIntroduction(self)),
      {})
      .Detach();
  absl::StatusOr<Message> message =
      co_await RecvOnGroupLane(host).WithTimeout(self.patience + kAnswerTime);
  if (!message.ok()) co_return Annotate("no answer", message.status());
  absl::StatusOr<Introduction> answer = DecodeJoin(std::move(message->bytes));
  if (!answer.ok()) co_return answer;
  const absl::Status status = CheckSameGroup(self, *answer);
  if (!status.ok()) co_return status;
  co_return answer;
}

}  // namespace

Task<absl::StatusOr<std::vector<Endpoint>>> HostRendezvous(
    Worker& worker, Listener& listener, const Introduction& self,
    Deadline deadline) {
  RendezvousHost host(worker, self, deadline);
  co_return co_await host.Run(listener);
}

Task<absl::StatusOr<Endpoint>> CallHost(Worker& worker, int host,
                                        std::string address,
                                        Deadline deadline) {
  absl::StatusOr<Endpoint> endpoint = co_await Dial(worker, address, deadline);
  if (endpoint.ok()) co_return endpoint;
  co_return Annotate(Calling(host, address), endpoint.status());
}

Task<absl::StatusOr<HostAnswer>> JoinRendezvous(Endpoint endpoint, int host,
                                                std::string address,
                                                Introduction self,
                                                Deadline deadline) {
  absl::StatusOr<Introduction> answer =
      co_await Introduce(endpoint, std::move(self), deadline);
  if (!answer.ok()) co_return Annotate(Calling(host, address), answer.status());
  HostAnswer reply = {std::move(endpoint), std::move(answer->tickets)};
  co_return reply;
}

}  // namespace weft::internal
