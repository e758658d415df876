#include "weft/transport/group_launch.h"

#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/group.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/deadline.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/group/group_lane.h"
#include "weft/transport/internal/group/group_wire.h"
#include "weft/transport/internal/group/launcher.h"
#include "weft/transport/internal/group/rendezvous.h"
#include "weft/transport/internal/host/address.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/listener.h"
#include "weft/transport/op.h"
#include "weft/transport/socket_address.h"
#include "weft/transport/task.h"
#include "weft/transport/worker.h"

namespace weft {
namespace {

using internal::AboutRank;
using internal::Annotate;
using internal::Deadline;
using internal::GroupStep;
using internal::HostAnswer;
using internal::Introduction;

Task<absl::StatusOr<HostAnswer>> CallAndJoin(Worker& worker, int host,
                                             std::string address,
                                             Introduction self,
                                             Deadline deadline) {
  absl::StatusOr<Endpoint> endpoint =
      co_await internal::CallHost(worker, host, address, deadline);
  if (!endpoint.ok()) co_return endpoint.status();
  co_return co_await internal::JoinRendezvous(*std::move(endpoint), host,
                                              address, self, deadline);
}

// The local address at which the other members best reach this one, which has
// reached `root` on `endpoint`. Empty if that tells nothing.
std::string HostThatReached(const Endpoint& endpoint, std::string_view root) {
  const backend::SocketAddress local = internal::LocalAddressOf(endpoint);
  if (local.is_wildcard() || internal::HasScope(local)) {
    return "";
  }
  // Members on other hosts may know the root by the same name. Here that leads
  // to any of this host's addresses, even a bridge's.
  const auto parsed = internal::ParseAddress(root);
  if (!parsed.ok()) return "";
  const auto host = internal::ResolveHost(parsed->host);
  return host.ok() && !host->own_name ? local.host() : "";
}

// One member's way into a group: it collects an endpoint to each of the others.
class Joiner {
 public:
  Joiner(Worker& worker, int rank, int size, const JoinOptions& options)
      : worker_(worker),
        options_(options),
        self_{.rank = rank, .size = size, .job_id = options.job_id},
        deadline_(options.timeout),
        status_(CheckArguments()) {
    if (status_.ok()) endpoints_.resize(size);
  }

  // Runs `connect`, which is one of the joiner's tasks, and meets the others.
  static Op<Group> Start(std::unique_ptr<Joiner> joiner,
                         Task<absl::Status> connect) {
    Worker& worker = joiner->worker_;
    if (!worker) return {};
    if (!joiner->status_.ok()) {
      return internal::FailedOp<Group>(*internal::ExecutorOf(worker),
                                       joiner->Explain(joiner->status_));
    }
    return internal::SpawnOn(*internal::ExecutorOf(worker), "Join",
                             Join(std::move(joiner), std::move(connect)));
  }

  // All meet at rank 0 first, so that all get one account of who is missing.
  // After that each hosts the ranks above it, and calls those below.
  Task<absl::Status> ByAddresses(std::vector<std::string> addresses) {
    if (!options_.host.empty()) {
      co_return absl::InvalidArgumentError(
          "JoinOptions::host has no use with a list of addresses");
    }
    absl::StatusOr<Listener> listener = worker_.Listen(addresses[self_.rank]);
    if (!listener.ok()) co_return CannotListen(listener.status());
    if (self_.rank == 0) co_return co_await HostHigherRanks(*listener);

    absl::StatusOr<HostAnswer> root = co_await Visit(0, addresses[0]);
    if (!root.ok()) co_return root.status();
    std::vector<Op<HostAnswer>> calls(self_.rank);
    for (int rank = 1; rank < self_.rank; ++rank) {
      calls[rank] = Visit(rank, addresses[rank]);
    }
    const absl::Status hosted = co_await HostHigherRanks(*listener);
    if (!hosted.ok()) co_return hosted;
    endpoints_[0] = std::move(root->host);
    for (int rank = 1; rank < self_.rank; ++rank) {
      absl::StatusOr<HostAnswer> reply = co_await std::move(calls[rank]);
      if (!reply.ok()) co_return reply.status();
      endpoints_[rank] = std::move(reply->host);
    }
    co_return absl::OkStatus();
  }

  Task<absl::Status> AtRoot(std::string root) {
    if (self_.rank == 0) {
      self_.tickets.resize(self_.size);
      absl::StatusOr<Listener> listener = worker_.Listen(root);
      if (!listener.ok()) co_return CannotListen(listener.status());
      co_return co_await HostHigherRanks(*listener);
    }
    absl::StatusOr<Endpoint> endpoint =
        co_await internal::CallHost(worker_, 0, root, deadline_);
    if (!endpoint.ok()) co_return endpoint.status();
    const absl::Status invited =
        InviteFrom(1, options_.host.empty() ? HostThatReached(*endpoint, root)
                                            : options_.host);
    if (!invited.ok()) co_return invited;
    absl::StatusOr<HostAnswer> reply = co_await internal::JoinRendezvous(
        *std::move(endpoint), 0, root, self_, deadline_);
    if (!reply.ok()) co_return reply.status();
    endpoints_[0] = std::move(reply->host);
    co_return co_await ConnectInvited(reply->tickets);
  }

  // A member that has failed still takes part, or the others would hang.
  std::string EntryForAllGather() {
    if (status_.ok()) status_ = InviteFrom(0, options_.host);
    return status_.ok() ? EncodeGroupMessage(GroupStep::kJoin, 0,
                                             EncodeIntroduction(self_))
                        : EncodeGroupFailure(GroupStep::kJoin, 0, status_);
  }

  Task<absl::Status> AfterAllGather(
      absl::StatusOr<std::vector<std::string>> all) {
    if (!all.ok()) co_return Annotate("the all-gather failed", all.status());
    if (!std::cmp_equal(all->size(), self_.size)) {
      co_return absl::InvalidArgumentError(absl::StrFormat(
          "the all-gather gave %d entries, but the world size is %d",
          all->size(), self_.size));
    }
    std::vector<std::string> tickets;
    for (int rank = 0; rank < self_.size; ++rank) {
      absl::StatusOr<std::string> ticket =
          TicketFrom(rank, std::move((*all)[rank]));
      if (!ticket.ok()) {
        co_return Annotate(absl::StrFormat("entry %d of the all-gather", rank),
                           ticket.status());
      }
      tickets.push_back(*std::move(ticket));
    }
    deadline_ = Deadline(options_.timeout);
    co_return co_await ConnectInvited(tickets);
  }

 private:
  static Task<absl::StatusOr<Group>> Join(std::unique_ptr<Joiner> joiner,
                                          Task<absl::Status> connect) {
    const absl::Status status = co_await std::move(connect);
    if (!status.ok()) co_return joiner->Explain(status);
    absl::StatusOr<Group> group = co_await Group::FromEndpoints(
        joiner->worker_, joiner->self_.rank, std::move(joiner->endpoints_),
        joiner->deadline_.left());
    if (!group.ok()) co_return joiner->Explain(group.status());
    co_return group;
  }

  absl::Status Explain(const absl::Status& status) const {
    return Annotate(
        absl::StrFormat("Join as rank %d of %d", self_.rank, self_.size),
        status);
  }

  absl::Status CheckArguments() const {
    if (!worker_) return internal::EmptyError();
    if (internal::ExecutorOf(worker_)->running()) {
      return absl::FailedPreconditionError(
          "it blocks, so it cannot be called from a callback or a task");
    }
    if (self_.size < 1 || self_.size > internal::kMaxGroupSize) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the world size must be from 1 to %d", internal::kMaxGroupSize));
    }
    if (self_.rank < 0 || self_.rank >= self_.size) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the rank must be from 0 to %d", self_.size - 1));
    }
    if (options_.timeout <= absl::ZeroDuration()) {
      return absl::InvalidArgumentError(
          "JoinOptions::timeout must be positive");
    }
    return absl::OkStatus();
  }

  absl::Status CannotListen(const absl::Status& status) const {
    if (!absl::IsUnavailable(status)) return status;
    return Annotate(
        absl::StrFormat("cannot listen (the address is another host's, or "
                        "another program or a duplicate rank %d has it)",
                        self_.rank),
        status);
  }

  Task<absl::Status> HostHigherRanks(Listener& listener) {
    absl::StatusOr<std::vector<Endpoint>> callers =
        co_await internal::HostRendezvous(worker_, listener, self_, deadline_);
    if (!callers.ok()) co_return callers.status();
    endpoints_ = *std::move(callers);
    co_return absl::OkStatus();
  }

  Op<HostAnswer> Visit(int rank, const std::string& address) {
    return Spawn(worker_,
                 CallAndJoin(worker_, rank, address, self_, deadline_));
  }

  // Makes an invitation for every other member from `first_rank` up.
  absl::Status InviteFrom(int first_rank, const std::string& host) {
    invitations_.resize(self_.size);
    self_.tickets.resize(self_.size);
    for (int rank = first_rank; rank < self_.size; ++rank) {
      if (rank == self_.rank) continue;
      absl::StatusOr<Invitation> invitation = worker_.Invite(host);
      if (!invitation.ok()) return invitation.status();
      self_.tickets[rank] = invitation->ticket();
      invitations_[rank] = *std::move(invitation);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> TicketFrom(int rank, std::string entry) const {
    if (entry.empty()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("it is empty: rank %d is missing", rank));
    }
    absl::StatusOr<Introduction> member =
        internal::DecodeJoin(std::move(entry));
    if (!member.ok()) return member.status();
    if (absl::Status status = CheckSameGroup(self_, *member); !status.ok()) {
      return status;
    }
    if (member->rank != rank) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "it is from rank %d: a duplicate rank, or entries out of order",
          member->rank));
    }
    return std::move(member->tickets[self_.rank]);
  }

  Task<absl::Status> ConnectInvited(const std::vector<std::string>& tickets) {
    std::vector<Op<Endpoint>> connects(self_.size);
    for (int rank = 0; rank < self_.size; ++rank) {
      if (!invitations_[rank]) continue;
      connects[rank] = invitations_[rank]
                           .Connect(tickets[rank])
                           .WithTimeout(deadline_.left());
    }
    for (int rank = 0; rank < self_.size; ++rank) {
      if (!connects[rank]) continue;
      absl::StatusOr<Endpoint> endpoint = co_await std::move(connects[rank]);
      if (!endpoint.ok())
        co_return AboutRank("connect", rank, endpoint.status());
      endpoints_[rank] = *std::move(endpoint);
    }
    co_return absl::OkStatus();
  }

  Worker& worker_;
  const JoinOptions options_;
  Introduction self_;
  Deadline deadline_;
  absl::Status status_;  // Of what came before the first task.
  std::vector<Invitation> invitations_;
  std::vector<Endpoint> endpoints_;
};

// Take keeps the reason of a join that was refused for being nested.
absl::StatusOr<Group> Finish(Op<Group> join) {
  join.WaitFor(absl::InfiniteDuration());
  return std::move(join).Take();
}

}  // namespace

Op<Group> internal::StartJoinByAddresses(
    Worker& worker, int rank, absl::Span<const std::string> addresses,
    const JoinOptions& options) {
  auto joiner = std::make_unique<Joiner>(
      worker, rank, static_cast<int>(addresses.size()), options);
  Task<absl::Status> connect =
      joiner->ByAddresses({addresses.begin(), addresses.end()});
  return Joiner::Start(std::move(joiner), std::move(connect));
}

Op<Group> internal::StartJoinAtRoot(Worker& worker, int rank, int size,
                                    std::string_view root,
                                    const JoinOptions& options) {
  auto joiner = std::make_unique<Joiner>(worker, rank, size, options);
  Task<absl::Status> connect = joiner->AtRoot(std::string(root));
  return Joiner::Start(std::move(joiner), std::move(connect));
}

internal::AllGatherJoin internal::StartJoinByAllGather(
    Worker& worker, int rank, int size, const JoinOptions& options) {
  auto joiner = std::make_unique<Joiner>(worker, rank, size, options);
  std::string mine = joiner->EntryForAllGather();
  return {std::move(mine),
          [joiner = std::move(joiner)](
              absl::StatusOr<std::vector<std::string>> all) mutable {
            Task<absl::Status> connect = joiner->AfterAllGather(std::move(all));
            return Joiner::Start(std::move(joiner), std::move(connect));
          }};
}

Op<Group> internal::StartJoinFromEnvironment(Worker& worker,
                                             const JoinOptions& options) {
  if (!worker) return {};
  const absl::StatusOr<Launch> launch = ReadLaunch(
      [](const char* name) { return std::getenv(name); }, options.host);
  if (!launch.ok()) {
    return FailedOp<Group>(*ExecutorOf(worker),
                           Annotate("JoinFromEnvironment", launch.status()));
  }
  JoinOptions launched = options;
  if (!options.job_id.empty() && !launch->job_id.empty()) {
    launched.job_id.push_back('/');
  }
  launched.job_id.append(launch->job_id);
  return StartJoinAtRoot(worker, launch->rank, launch->size, launch->root,
                         launched);
}

absl::StatusOr<Group> JoinByAddresses(Worker& worker, int rank,
                                      absl::Span<const std::string> addresses,
                                      const JoinOptions& options) {
  return Finish(
      internal::StartJoinByAddresses(worker, rank, addresses, options));
}

absl::StatusOr<Group> JoinAtRoot(Worker& worker, int rank, int size,
                                 std::string_view root,
                                 const JoinOptions& options) {
  return Finish(internal::StartJoinAtRoot(worker, rank, size, root, options));
}

absl::StatusOr<Group> JoinByAllGather(Worker& worker, int rank, int size,
                                      AllGatherFunction all_gather,
                                      const JoinOptions& options) {
  internal::AllGatherJoin join =
      internal::StartJoinByAllGather(worker, rank, size, options);
  return Finish(std::move(join.finish)(all_gather(join.mine)));
}

absl::StatusOr<Group> JoinFromEnvironment(Worker& worker,
                                          const JoinOptions& options) {
  return Finish(internal::StartJoinFromEnvironment(worker, options));
}

}  // namespace weft
