#include "weft/testing/network/other_host.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "weft/testing/checks.h"

namespace weft::testing {
namespace {

std::array<int, 2> SocketPair() {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    Fail("Cannot make the side channel");
  }
  return ends;
}

// Where the messages of one side go, each in a file with its number.
std::string Mailbox(bool server) {
  return absl::StrCat(
      ::testing::TempDir(),
      ::testing::UnitTest::GetInstance()->current_test_info()->name(),
      server ? ".server." : ".client.");
}

void Relay(const std::stop_token& stop, int socket) {
  const std::string ours = Mailbox(OnServer());
  const std::string theirs = Mailbox(!OnServer());
  int sent = 0;
  int received = 0;
  for (bool last = false; !last;) {
    last = stop.stop_requested();
    for (pollfd ready = {socket, POLLIN, 0}; poll(&ready, 1, 10) > 0;) {
      std::array<char, 4096> text;
      const ssize_t size = recv(socket, text.data(), text.size(), 0);
      if (size <= 0) break;
      std::ofstream(ours + "draft").write(text.data(), size);
      std::rename((ours + "draft").c_str(), absl::StrCat(ours, sent++).c_str());
    }
    std::ifstream file(absl::StrCat(theirs, received));
    const std::string text(std::istreambuf_iterator<char>(file), {});
    // A guest writes a file out at its last close, so one stays empty for as
    // long as a Shell that inherited the draft runs. No message is empty.
    if (!text.empty()) {
      send(socket, text.data(), text.size(), MSG_NOSIGNAL);
      ++received;
    }
  }
  close(socket);
}

}  // namespace

bool OnServer() {
  const char* role = std::getenv("WEFT_TEST_ROLE");
  return role != nullptr && std::string_view(role) == "server";
}

OtherHost::OtherHost() : OtherHost(SocketPair()) {}

OtherHost::OtherHost(std::array<int, 2> sockets)
    : Party(sockets[0], OnServer()), relay_(Relay, sockets[1]) {}

std::string Shell(const std::string& command, Location at) {
  const std::string script =
      "exec 2>&1; PATH=$PATH:/usr/sbin WIRE=$WEFT_GUEST_INTERFACE; " + command;
  FILE* pipe = popen(script.c_str(), "re");
  if (pipe == nullptr) Fail("Cannot start a shell", at);
  std::string output;
  for (int c; (c = std::fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  if (pclose(pipe) != 0) Fail(command + " failed: " + output, at);
  return output;
}

}  // namespace weft::testing
