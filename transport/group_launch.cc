#include "weft/transport/group_launch.h"

#include <cstdlib>
#include <string>
#include <string_view>
#include <type_traits>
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
        deadline_(options.timeout) {}

  // Checks the arguments, connects by `method`, and meets the others.
  template <class Method, class Argument>
  absl::StatusOr<Group> Join(Method method, Argument argument) {
    absl::Status status = CheckArguments();
    if (status.ok()) {
      endpoints_.resize(self_.size);
      status = (this->*method)(argument);
    } else if constexpr (std::is_same_v<Argument, AllGatherFunction>) {
      // The others wait in theirs, which has no timeout.
      argument(EncodeGroupFailure(GroupStep::kJoin, 0, status)).IgnoreError();
    }
    if (status.ok()) {
      absl::StatusOr<Group> group =
          Group::FromEndpoints(worker_, self_.rank, std::move(endpoints_),
                               deadline_.left())
              .Wait();
      if (group.ok()) return group;
      status = group.status();
    }
    return Annotate(
        absl::StrFormat("Join as rank %d of %d", self_.rank, self_.size),
        status);
  }

  // All meet at rank 0 first, so that all get one account of who is missing.
  // After that each hosts the ranks above it, and calls those below.
  absl::Status ByAddresses(absl::Span<const std::string> addresses) {
    if (!options_.host.empty()) {
      return absl::InvalidArgumentError(
          "JoinOptions::host has no use with a list of addresses");
    }
    absl::StatusOr<Listener> listener = worker_.Listen(addresses[self_.rank]);
    if (!listener.ok()) return CannotListen(listener.status());
    if (self_.rank == 0) return HostHigherRanks(*listener);

    absl::StatusOr<HostAnswer> root = Visit(0, addresses[0]).Wait();
    if (!root.ok()) return root.status();
    std::vector<Op<HostAnswer>> calls(self_.rank);
    for (int rank = 1; rank < self_.rank; ++rank) {
      calls[rank] = Visit(rank, addresses[rank]);
    }
    if (absl::Status status = HostHigherRanks(*listener); !status.ok()) {
      return status;
    }
    endpoints_[0] = std::move(root->host);
    for (int rank = 1; rank < self_.rank; ++rank) {
      absl::StatusOr<HostAnswer> reply = std::move(calls[rank]).Wait();
      if (!reply.ok()) return reply.status();
      endpoints_[rank] = std::move(reply->host);
    }
    return absl::OkStatus();
  }

  absl::Status AtRoot(std::string_view root) {
    if (self_.rank == 0) {
      self_.tickets.resize(self_.size);
      absl::StatusOr<Listener> listener = worker_.Listen(root);
      if (!listener.ok()) return CannotListen(listener.status());
      return HostHigherRanks(*listener);
    }
    absl::StatusOr<Endpoint> endpoint =
        Spawn(worker_,
              internal::CallHost(worker_, 0, std::string(root), deadline_))
            .Wait();
    if (!endpoint.ok()) return endpoint.status();
    absl::Status invited =
        InviteFrom(1, options_.host.empty() ? HostThatReached(*endpoint, root)
                                            : options_.host);
    if (!invited.ok()) return invited;
    absl::StatusOr<HostAnswer> reply =
        Spawn(worker_,
              internal::JoinRendezvous(*std::move(endpoint), 0,
                                       std::string(root), self_, deadline_))
            .Wait();
    if (!reply.ok()) return reply.status();
    endpoints_[0] = std::move(reply->host);
    return ConnectInvited(reply->tickets);
  }

  absl::Status ByAllGather(AllGatherFunction all_gather) {
    // A member that has failed still takes part, or the others would hang.
    absl::Status invited = InviteFrom(0, options_.host);
    absl::StatusOr<std::vector<std::string>> all = all_gather(
        invited.ok()
            ? EncodeGroupMessage(GroupStep::kJoin, 0, EncodeIntroduction(self_))
            : EncodeGroupFailure(GroupStep::kJoin, 0, invited));
    if (!invited.ok()) return invited;
    if (!all.ok()) return Annotate("the all-gather failed", all.status());
    if (!std::cmp_equal(all->size(), self_.size)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the all-gather gave %d entries, but the world size is %d",
          all->size(), self_.size));
    }
    std::vector<std::string> tickets;
    for (int rank = 0; rank < self_.size; ++rank) {
      absl::StatusOr<std::string> ticket =
          TicketFrom(rank, std::move((*all)[rank]));
      if (!ticket.ok()) {
        return Annotate(absl::StrFormat("entry %d of the all-gather", rank),
                        ticket.status());
      }
      tickets.push_back(*std::move(ticket));
    }
    deadline_ = Deadline(options_.timeout);
    return ConnectInvited(tickets);
  }

 private:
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

  absl::Status HostHigherRanks(Listener& listener) {
    absl::StatusOr<std::vector<Endpoint>> callers =
        internal::HostRendezvous(worker_, listener, self_, deadline_);
    if (!callers.ok()) return callers.status();
    endpoints_ = *std::move(callers);
    return absl::OkStatus();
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

  absl::Status ConnectInvited(const std::vector<std::string>& tickets) {
    std::vector<Op<Endpoint>> connects(self_.size);
    for (int rank = 0; rank < self_.size; ++rank) {
      if (!invitations_[rank]) continue;
      connects[rank] = invitations_[rank]
                           .Connect(tickets[rank])
                           .WithTimeout(deadline_.left());
    }
    for (int rank = 0; rank < self_.size; ++rank) {
      if (!connects[rank]) continue;
      absl::StatusOr<Endpoint> endpoint = std::move(connects[rank]).Wait();
      if (!endpoint.ok()) return AboutRank("connect", rank, endpoint.status());
      endpoints_[rank] = *std::move(endpoint);
    }
    return absl::OkStatus();
  }

  Worker& worker_;
  const JoinOptions& options_;
  Introduction self_;
  Deadline deadline_;
  std::vector<Invitation> invitations_;
  std::vector<Endpoint> endpoints_;
};

}  // namespace

absl::StatusOr<Group> JoinByAddresses(Worker& worker, int rank,
                                      absl::Span<const std::string> addresses,
                                      const JoinOptions& options) {
  return Joiner(worker, rank, static_cast<int>(addresses.size()), options)
      .Join(&Joiner::ByAddresses, addresses);
}

absl::StatusOr<Group> JoinAtRoot(Worker& worker, int rank, int size,
                                 std::string_view root,
                                 const JoinOptions& options) {
  return Joiner(worker, rank, size, options).Join(&Joiner::AtRoot, root);
}

absl::StatusOr<Group> JoinByAllGather(Worker& worker, int rank, int size,
                                      AllGatherFunction all_gather,
                                      const JoinOptions& options) {
  return Joiner(worker, rank, size, options)
      .Join(&Joiner::ByAllGather, all_gather);
}

absl::StatusOr<Group> JoinFromEnvironment(Worker& worker,
                                          const JoinOptions& options) {
  const absl::StatusOr<internal::Launch> launch = internal::ReadLaunch(
      [](const char* name) { return std::getenv(name); }, options.host);
  if (!launch.ok()) return Annotate("JoinFromEnvironment", launch.status());
  JoinOptions launched = options;
  if (!options.job_id.empty() && !launch->job_id.empty()) {
    launched.job_id.push_back('/');
  }
  launched.job_id.append(launch->job_id);
  return JoinAtRoot(worker, launch->rank, launch->size, launch->root, launched);
}

}  // namespace weft
