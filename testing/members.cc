#include "weft/testing/members.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/testing/checks.h"
#include "weft/testing/configuration.h"
#include "weft/testing/node.h"
#include "weft/testing/peer.h"
#include "weft/transport/group.h"
#include "weft/transport/group_launch.h"

namespace weft::testing {

int FullGroupSize() { return configuration().rdma ? 4 : 16; }

Members::Members(int size, std::function<void(int, Party&)> function) {
  for (int member = 1; member < size; ++member) {
    peers_.emplace_back(kUnconnected, [function, member](Party& test) {
      function(member, test);
    });
  }
}

void Members::Sync() {
  for (Peer& peer : peers_) peer.Sync();
}

absl::StatusOr<Group> Members::Join(int size, const JoinOptions& options) {
  const auto all_gather = [&](std::string_view mine) {
    std::vector<std::string> all = {std::string(mine)};
    for (Peer& peer : peers_) all.push_back(peer.HearIdle());
    for (Peer& peer : peers_) {
      peer.Tell(std::to_string(all.size()));
      for (const std::string& entry : all) peer.Tell(entry);
    }
    return all;
  };
  return JoinByAllGather(worker(), 0, size, all_gather, options);
}

absl::StatusOr<Group> Members::Join(Party& test, int rank, int size,
                                    const JoinOptions& options) {
  const auto all_gather = [&](std::string_view mine) {
    test.Tell(mine);
    std::vector<std::string> all(std::stoul(test.HearIdle()));
    for (std::string& entry : all) entry = test.HearIdle();
    return all;
  };
  return JoinByAllGather(worker(), rank, size, all_gather, options);
}

JoinOptions Members::Options() {
  return {
      .job_id = "test", .timeout = Patience(), .host = configuration().host};
}

void RunGroup(int size, const std::function<void(Group&)>& function) {
  const auto run = [&](Group group) {
    function(group);
    ASSERT_OK(group.Barrier(Patience()));
    for (const absl::Status& closed : Must(group.Close())) EXPECT_OK(closed);
  };
  Members members(size, [&](int rank, Party& test) {
    run(Must(Members::Join(test, rank, size)));
  });
  run(Must(members.Join(size)));
}

// A bound socket that does not listen keeps the kernel from picking the port,
// and with SO_REUSEADDR lets a listener bind it too.
ReservedPort::ReservedPort()
    : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  auto* any = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  const int on = 1;
  if (inet_pton(AF_INET, configuration().host.c_str(), &address.sin_addr) < 1 ||
      bind(socket_, any, size) != 0 || getsockname(socket_, any, &size) != 0 ||
      setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0) {
    Fail("Cannot reserve a port");
  }
  port_ = ntohs(address.sin_port);
}

ReservedPort::~ReservedPort() { close(socket_); }

std::string ReservedPort::address() const {
  return configuration().host + ":" + std::to_string(port_);
}

}  // namespace weft::testing
