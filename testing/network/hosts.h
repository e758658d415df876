// Several hosts on one machine: each is a peer in namespaces of its own, and a
// switch in the test's joins them. Nothing leads out. They need iproute2, and
// Capability::kNamespaces.

#ifndef WEFT_TESTING_NETWORK_HOSTS_H_
#define WEFT_TESTING_NETWORK_HOSTS_H_

#include <functional>
#include <string>
#include <vector>

#include "weft/testing/peer.h"

namespace weft::testing {

class Host {
 public:
  Host(int number, Party& test) : number_(number), test_(test) {}

  // From 1. The host's name is "node1", and so on.
  int number() const { return number_; }

  // Adds an interface on the switch, with an address such as "10.0.0.1/24".
  void Plug(const std::string& interface, const std::string& address);
  // Adds a live bridge at 172.17.0.1 that leads nowhere, as Docker does.
  void AddBridge();
  // Gives this host its own `path`, such as /etc/hosts.
  void Write(const std::string& path, const std::string& text);

  // All hosts call these together. The worker progresses meanwhile.
  void Sync() { Swap(""); }
  std::vector<std::string> Swap(const std::string& mine);

 private:
  int number_;
  Party& test_;
};

// Runs `function` on each of `count` hosts, with default options but for a
// backend that the configuration must name.
void OnHosts(int count, const std::function<void(Host&)>& function);

}  // namespace weft::testing

#endif  // WEFT_TESTING_NETWORK_HOSTS_H_
