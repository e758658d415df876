// The parties to a test of a group.

#ifndef WEFT_TESTING_MEMBERS_H_
#define WEFT_TESTING_MEMBERS_H_

#include <deque>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "weft/testing/peer.h"
#include "weft/transport/group.h"
#include "weft/transport/group_launch.h"

namespace weft::testing {

// 16, or 4 on RDMA, where each member locks memory and may be emulated.
int FullGroupSize();

// The test, as member 0, and a peer for each of the others.
class Members {
 public:
  // Starts `function` in each peer.
  Members(int size, std::function<void(int member, Party& test)> function);

  Peer& operator[](int member) { return peers_[member - 1]; }
  // Meets every peer's Sync.
  void Sync();

  // JoinByAllGather through the side channels, for the test and for a peer.
  absl::StatusOr<Group> Join(int size, const JoinOptions& options = Options());
  static absl::StatusOr<Group> Join(Party& test, int rank, int size,
                                    const JoinOptions& options = Options());

  // For the configuration's host, with Patience().
  static JoinOptions Options();

 private:
  std::deque<Peer> peers_;
};

// Runs `function` as every member of a group, and then closes it.
void RunGroup(int size, const std::function<void(Group&)>& function);

// A port of the configuration's host that only a listener which names it can
// take, for members that must know an address before it listens.
class ReservedPort {
 public:
  ReservedPort();
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;
  ~ReservedPort();

  int port() const { return port_; }
  std::string address() const;

 private:
  int socket_;
  int port_ = 0;
};

}  // namespace weft::testing

#endif  // WEFT_TESTING_MEMBERS_H_
