// A server gets a client's memory, checks it, and puts an answer back.
//
//   rma --listen=10.0.0.1:4711     rma --connect=10.0.0.1:4711

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "weft/examples/flags.h"
#include "weft/tools/pattern.h"
#include "weft/weft.h"

namespace weft::examples {
namespace {

using tools::CheckPattern;
using tools::FillPattern;

constexpr uint64_t kQuestion = 1;
constexpr uint64_t kAnswer = 2;

void Serve(Transport& transport, Endpoint client) {
  uint32_t key_size = 0;
  OrExit(client.StreamRecvAll({&key_size, sizeof(key_size)}).Wait());
  std::string packed(std::min(key_size, 4096U), '\0');
  OrExit(client.StreamRecvAll(packed).Wait());
  const RemoteKey key = OrExit(client.UnpackKey(packed));
  const MemoryHandle copy =
      OrExit(transport.Allocate(key.size(), Access::kLocal));
  FillPattern(copy.bytes(), 0);  // So that page faults are not timed.

  absl::Time start = absl::Now();
  OrExit(client.Get(copy.slice(), key.slice()).Wait());
  const std::string get_speed = Speed(key.size(), absl::Now() - start);
  OrExit(CheckPattern(copy.bytes(), kQuestion));

  FillPattern(copy.bytes(), kAnswer);
  start = absl::Now();
  OrExit(client.Put(copy.slice(), key.slice()).Wait());
  const std::string put_speed = Speed(key.size(), absl::Now() - start);
  OrExit(client.StreamSend(std::string("done")).Wait());
  OrExit(client.Close().Wait());
  absl::PrintF("path: %s\nverified %d bytes; get %s, put %s\n",
               PathName(key.path()), key.size(), get_speed, put_speed);
}

void Ask(Transport& transport, Endpoint server, size_t size) {
  std::vector<std::byte> buffer(size);
  FillPattern(buffer, kQuestion);
  const MemoryHandle handle =
      OrExit(transport.Register(buffer, Access::kReadWrite));
  const std::string packed = handle.PackKey();
  const auto key_size = static_cast<uint32_t>(packed.size());
  OrExit(server.StreamSend(Bytes(&key_size, sizeof(key_size))).Wait());
  OrExit(server.StreamSend(packed).Wait());

  // What is sent after a put arrives after it, so the answer is here by then.
  std::string done(4, '\0');
  OrExit(server.StreamRecvAll(done).Wait());
  OrExit(CheckPattern(buffer, kAnswer));
  OrExit(server.Close().Wait());
  absl::PrintF("verified %d bytes\n", size);
}

void Run(const Flags& flags) {
  const auto transport = OrExit(CreateTransport(flags.options));
  Worker worker = OrExit(transport->CreateWorker());
  Listener listener;
  if (flags.connect.empty()) listener = Announce(worker, flags.listen);
  absl::PrintF("backend: %s; %s\n", transport->backend(), transport->reason());
  listener ? Serve(*transport, OrExit(listener.Accept().Wait()))
           : Ask(*transport, OrExit(worker.Connect(flags.connect).Wait()),
                 flags.size);
}

}  // namespace
}  // namespace weft::examples

int main(int argc, char** argv) {
  weft::examples::Run(weft::examples::ParseFlags(
      argc, argv, "Gets a client's memory, checks it, and puts an answer."));
}
