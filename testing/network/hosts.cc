#include "weft/testing/network/hosts.h"

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <deque>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/testing/harness.h"
#include "weft/testing/network/other_host.h"

namespace weft::testing {
namespace {

constexpr char kDone[] = "(done)";
// Writable, and of one host alone.
constexpr char kScratch[] = "/dev/shm";

void BecomeTheSwitch() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  ASSERT_EQ(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET), 0);
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << "0 " << user << " 1";
  std::ofstream("/proc/self/gid_map") << "0 " << group << " 1";
  ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  Shell("ip link add switch up type bridge");
}

void BecomeAHost(int number) {
  ASSERT_EQ(unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS),
            0);
  // UCX finds its interfaces there.
  ASSERT_EQ(mount("sysfs", "/sys", "sysfs", MS_RDONLY, nullptr), 0);
  if (access("/sys/class/infiniband", F_OK) == 0) {
    ASSERT_EQ(mount("tmpfs", "/sys/class/infiniband", "tmpfs", 0, nullptr), 0);
  }
  ASSERT_EQ(mount("tmpfs", kScratch, "tmpfs", 0, nullptr), 0);
  const std::string name = absl::StrCat("node", number);
  ASSERT_EQ(sethostname(name.data(), name.size()), 0);
  Shell("ip link set lo up");
  options() = {.backend = configuration().backend == "tcp"
                              ? "auto"
                              : configuration().backend};
}

}  // namespace

void Host::Plug(const std::string& interface, const std::string& address) {
  const std::string port = absl::StrCat(interface, "of", number_);
  const bool ipv6 = address.find(':') != std::string::npos;
  Shell(absl::StrCat(
      "ip link add ", interface, " type veth peer name ", port, " netns ",
      getppid(), " && nsenter --net=/proc/", getppid(), "/ns/net ip link set ",
      port, " master switch up && ip address add ", address, " dev ", interface,
      ipv6 ? " nodad" : "", " && ip link set ", interface, " up",
      // The kernel reports a carrier up to a second late, unless it is asked.
      " && ip link show ", interface, " && nsenter --net=/proc/", getppid(),
      "/ns/net sh -c 'ip link show ", port, " && ip link show switch'"));
}

void Host::AddBridge() {
  Shell(
      "ip link add docker0 up type bridge && "
      "ip address add 172.17.0.1/16 dev docker0 && "
      "ip link add inside up type veth peer name outside && "
      "ip link set outside master docker0 up && "
      "ip link show outside && ip link show docker0");
}

void Host::Write(const std::string& path, const std::string& text) {
  const std::string own = kScratch + path.substr(path.rfind('/'));
  std::ofstream(own) << text;
  ASSERT_EQ(mount(own.c_str(), path.c_str(), nullptr, MS_BIND, nullptr), 0);
}

std::vector<std::string> Host::Swap(const std::string& mine) {
  test_.Tell(mine);
  std::vector<std::string> all(std::stoi(test_.Hear()));
  for (std::string& one : all) one = test_.Hear();
  return all;
}

void OnHosts(int count, const std::function<void(Host&)>& function) {
  BecomeTheSwitch();
  std::deque<Peer> peers;
  for (int number = 1; number <= count; ++number) {
    peers.emplace_back(kUnconnected, [&function, number](Party& test) {
      BecomeAHost(number);
      Host host(number, test);
      function(host);
      host.Swap(kDone);
    });
  }
  for (bool done = false; !done;) {
    std::vector<std::string> all;
    all.reserve(count);
    for (Peer& peer : peers) all.push_back(peer.Hear());
    done = all[0] == kDone;
    for (Peer& peer : peers) {
      peer.Tell(std::to_string(count));
      for (const std::string& one : all) peer.Tell(one);
    }
  }
}

}  // namespace weft::testing
