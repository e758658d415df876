// How members that start in any order find each other at one address: callers
// introduce themselves, and the host answers them all once all have come.

#ifndef WEFT_TRANSPORT_INTERNAL_GROUP_RENDEZVOUS_H_
#define WEFT_TRANSPORT_INTERNAL_GROUP_RENDEZVOUS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/base/deadline.h"
#include "weft/transport/internal/group/group_wire.h"
#include "weft/transport/listener.h"
#include "weft/transport/task.h"
#include "weft/transport/worker.h"

namespace weft::internal {

// Admits every rank above `self`'s, and gives the endpoints by rank. Each
// caller's answer holds the tickets that the others made for it.
Task<absl::StatusOr<std::vector<Endpoint>>> HostRendezvous(
    Worker& worker, Listener& listener, const Introduction& self,
    Deadline deadline);

struct HostAnswer {
  Endpoint host;
  std::vector<std::string> tickets;  // By the rank that made each.
};

// Dials the member of rank `host` until it listens.
Task<absl::StatusOr<Endpoint>> CallHost(Worker& worker, int host,
                                        std::string address, Deadline deadline);

// Introduces `self` on the endpoint from CallHost, and waits for the answer.
Task<absl::StatusOr<HostAnswer>> JoinRendezvous(Endpoint endpoint, int host,
                                                std::string address,
                                                Introduction self,
                                                Deadline deadline);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_GROUP_RENDEZVOUS_H_
