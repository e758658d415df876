// The ways to form a Group from what a cluster already has.
//
//   // mpirun -np 4 program,  srun -n 4 program,  or under torchrun:
//   absl::StatusOr<Group> group = JoinFromEnvironment(worker);
//
// Every member calls the same function, in any order. It drives the worker and
// blocks until this member is connected to all the others, so it gives
// FailedPrecondition in a callback or a task.
//
// A caller with a wrong job id or world size is refused with InvalidArgument,
// and one whose rank is taken with AlreadyExists; the others go on waiting for
// the rightful member. When the first member's timeout ends, all get
// DeadlineExceeded, naming the missing ranks and the refused callers.

#ifndef WEFT_TRANSPORT_GROUP_LAUNCH_H_
#define WEFT_TRANSPORT_GROUP_LAUNCH_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/transport/group.h"
#include "weft/transport/op.h"
#include "weft/transport/worker.h"

namespace weft {

struct JoinOptions {
  // The same for all members. It keeps another job's processes from joining by
  // accident; it is no password.
  std::string job_id = {};
  // A member whose root has stopped answering waits two seconds longer.
  absl::Duration timeout = absl::Seconds(60);
  // The local address at which peers reach this member, as for Worker::Invite.
  // By default, in JoinAtRoot, the one that reached the root.
  // InvalidArgument in JoinByAddresses, whose list says that.
  std::string host = {};
};

// Rank i listens at `addresses[i]` until the group has formed.
absl::StatusOr<Group> JoinByAddresses(Worker& worker, int rank,
                                      absl::Span<const std::string> addresses,
                                      const JoinOptions& options = {});

// Rank 0 listens at `root`, "host:port", and introduces the others.
absl::StatusOr<Group> JoinAtRoot(Worker& worker, int rank, int size,
                                 std::string_view root,
                                 const JoinOptions& options = {});

// Takes this member's bytes, and returns every member's, by rank. Their lengths
// differ.
using AllGatherFunction =
    absl::FunctionRef<absl::StatusOr<std::vector<std::string>>(
        std::string_view mine)>;

// Calls `all_gather` once, to swap invitations through MPI, etcd or any store.
// That call is not covered by the timeout. A wrong member fails all of them.
absl::StatusOr<Group> JoinByAllGather(Worker& worker, int rank, int size,
                                      AllGatherFunction all_gather,
                                      const JoinOptions& options = {});

// JoinAtRoot with the rank, size, job id and root that torchrun, Open MPI's
// or MPICH's mpirun, or srun put in the environment. WEFT_ROOT overrides the
// root, and mpirun on several hosts needs it. FailedPrecondition if there is no
// launcher; InvalidArgument, naming the variable, for a missing or bad value.
absl::StatusOr<Group> JoinFromEnvironment(Worker& worker,
                                          const JoinOptions& options = {});

namespace internal {

// The same, as operations.
Op<Group> StartJoinByAddresses(Worker& worker, int rank,
                               absl::Span<const std::string> addresses,
                               const JoinOptions& options);
Op<Group> StartJoinAtRoot(Worker& worker, int rank, int size,
                          std::string_view root, const JoinOptions& options);
Op<Group> StartJoinFromEnvironment(Worker& worker, const JoinOptions& options);

// JoinByAllGather, up to its all-gather. It has the worker's thread rule.
struct AllGatherJoin {
  std::string mine;
  absl::AnyInvocable<Op<Group>(absl::StatusOr<std::vector<std::string>>) &&>
      finish;
};
AllGatherJoin StartJoinByAllGather(Worker& worker, int rank, int size,
                                   const JoinOptions& options);

}  // namespace internal
}  // namespace weft

#endif  // WEFT_TRANSPORT_GROUP_LAUNCH_H_
