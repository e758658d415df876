// Weft's socket, as other versions see it, and with many callers.

#include <sys/resource.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "weft/testing/harness.h"
#include "weft/testing/plain_socket.h"

namespace weft::testing {
namespace {

using namespace std::string_literals;

// From docs/formats.md, and not with Weft's own code.
std::string Little(uint64_t value, size_t size) {
  return {reinterpret_cast<const char*>(&value), size};
}
std::string Text(const std::string& text) {
  return Little(text.size(), 4) + text;
}
std::string Frame(uint8_t type, uint8_t detail, uint64_t value,
                  const std::string& payload = "") {
  return Little(type, 1) + Little(detail, 3) + Little(payload.size(), 4) +
         Little(value, 8) + payload;
}

WEFT_TEST(Socket, IgnoresWhatALaterVersionAdds) {
  options().backend = "tcp";
  Node::Current().transport = Must(CreateTransport(options()));
  Listener listener = Listen();
  Op<Endpoint> accept = listener.Accept();
  const PlainSocket later = PlainSocket::Dial(listener.address());
  constexpr uint64_t kConnection = 77;
  constexpr uint64_t kUnknownFeatures = ~uint64_t{7};
  const std::string hello =
      Little(2, 2) + Little(9, 2) + Little(1, 8) + Little(kConnection, 8) +
      Little(0, 8) + Little(kMiB, 8) + Little(kMiB, 8) +
      Little(kUnknownFeatures, 8) + Little(0, 8) + Text("a later backend") +
      Text("") + Text("") + std::string(1000, '+');
  const std::string optional = Frame(200, 0, 0, std::string(100'000, '?'));
  later.Send("WEFTSOCK" + Frame(1, 0, 0x4552495754464557, hello));
  std::string heard;
  ProgressUntil([&] { return !(heard += later.Receive()).empty(); });
  EXPECT_TRUE(heard.starts_with("WEFTOPEN"));

  later.Send(optional + Frame(17, /*a later kind of link*/ 9, 0, "ticket") +
             Frame(2, 0, kConnection) + optional.substr(0, 100));
  Endpoint endpoint = Must(std::move(accept));
  later.Send(optional.substr(100) + optional + Frame(5, 0, 0, "bytes"));
  std::string received(5, '\0');
  ASSERT_OK(endpoint.StreamRecvAll(received));
  EXPECT_EQ(received, "bytes");

  later.Send(Frame(127, 0, 0));
  EXPECT_ERROR(endpoint.WhenClosed(), kUnavailable, "a frame of type 127");
}

// Weft 0.1 calls through UCX, which starts with a length and a status.
WEFT_TEST(Socket, HangsUpOnAnOlderCallerThoughNobodyAccepts) {
  options().connect_timeout = 3 * Patience();
  const Listener listener = Listen();
  const PlainSocket older = PlainSocket::Dial(listener.address());
  older.Send(Little(40, 8) + std::string(41, '\0'));
  ProgressUntil([&] { return older.Dropped(); });
  EXPECT_EQ(older.Receive(), "");
}

// Its listener takes the first bytes for a length. It aborts on a small one, or
// once 2 KiB have come, and otherwise waits.
WEFT_TEST(Socket, HarmsNoOlderListenerAndSaysThatItMayBeOne) {
  options().connect_timeout = absl::Milliseconds(200);
  const PlainSocket older = PlainSocket::Listen("127.0.0.1:0");
  EXPECT_ERROR(worker().Connect(older.address()), kDeadlineExceeded, "older");
  const std::string heard = older.Accept().Receive();
  EXPECT_TRUE(heard.starts_with("WEFTSOCK"));
  EXPECT_LT(heard.size(), 1000u);
}

size_t ResidentKibibytes() {
  std::ifstream status("/proc/self/status");
  size_t total = 0;
  for (std::string word; status >> word;) {
    size_t size = 0;
    if (word == "RssAnon:" || word == "RssShmem:") status >> size;
    total += size;
  }
  return total;
}

// As many of `wish` callers as the hard limit on descriptors allows.
size_t CallersThatFit(size_t wish, size_t descriptors_each) {
  rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  return std::min<size_t>(wish, (limit.rlim_max - 200) / descriptors_each);
}

void HoldCallers(size_t count) {
  options().ucx.shared_memory = true;
  options().connect_timeout = Patience();
  const auto talk = [count](Party& other, Listener listener) {
    const std::string address = listener ? "" : other.Hear();
    worker();
    const size_t before = ResidentKibibytes();
    std::vector<Endpoint> all;
    while (all.size() < count) {
      std::vector<Op<Endpoint>> wave(std::min<size_t>(count - all.size(), 250));
      for (Op<Endpoint>& op : wave) {
        op = listener ? listener.Accept() : worker().Connect(address);
      }
      for (Op<Endpoint>& op : wave) all.push_back(Must(std::move(op)));
    }
    for (Endpoint& endpoint : all) ASSERT_OK(endpoint.Send("hello"s));
    for (Endpoint& endpoint : all) {
      ASSERT_EQ(Must(endpoint.Recv()).bytes, "hello");
    }
    other.Sync();
    EXPECT_LE(ResidentKibibytes() - before, 32 * count);
    other.Sync();
  };
  Peer peer(kUnconnected, [&](Party& test) { talk(test, {}); });
  Listener listener = Listen();
  peer.Tell(listener.address());
  talk(peer, std::move(listener));
}

WEFT_TEST(Crowd, Rule10_OneWorkerHoldsThousandsOfIdleCallers) {
  // Over its own TCP, UCX adds descriptors to each.
  HoldCallers(configuration().backend == "ucx" ? CallersThatFit(1500, 4)
                                               : CallersThatFit(10'000, 1));
}

}  // namespace
}  // namespace weft::testing
