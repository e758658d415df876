// rma.cc as coroutines: the server runs a task for each connection, all on one
// thread. Either side can be paired with rma.
//
//   rma_coroutine --listen=10.0.0.1:4711 --connections=4
//   rma_coroutine --connect=10.0.0.1:4711 --connections=4 --poll

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "weft/examples/flags.h"
#include "weft/tools/pattern.h"
#include "weft/weft.h"

ABSL_FLAG(uint16_t, connections, 1, "How many to serve, or to make.");
ABSL_FLAG(bool, poll, false, "Poll without pause, and never sleep.");

// A failure ends one connection's task, and the others go on.
#define CO_RETURN_IF_ERROR(expression)                  \
  do {                                                  \
    const absl::Status& checked_status = (expression);  \
    if (!checked_status.ok()) co_return checked_status; \
  } while (false)

namespace weft::examples {
namespace {

using tools::CheckPattern;
using tools::FillPattern;

constexpr uint64_t kQuestion = 1;
constexpr uint64_t kAnswer = 2;

Task<absl::StatusOr<RemoteKey>> ReceiveKey(Endpoint& client) {
  uint32_t size = 0;
  const MutableBytes size_bytes(&size, sizeof(size));
  CO_RETURN_IF_ERROR(co_await client.StreamRecvAll(size_bytes));
  std::string packed(std::min(size, 4096U), '\0');
  CO_RETURN_IF_ERROR(co_await client.StreamRecvAll(packed));
  co_return client.UnpackKey(packed);
}

Task<absl::Status> Serve(Transport& transport, Endpoint client) {
  const absl::StatusOr<RemoteKey> key = co_await ReceiveKey(client);
  CO_RETURN_IF_ERROR(key.status());
  const absl::StatusOr<MemoryHandle> copy =
      transport.Allocate(key->size(), Access::kLocal);
  CO_RETURN_IF_ERROR(copy.status());
  FillPattern(copy->bytes(), 0);  // So that page faults are not timed.

  absl::Time start = absl::Now();
  CO_RETURN_IF_ERROR(co_await client.Get(copy->slice(), key->slice()));
  const std::string get_speed = Speed(key->size(), absl::Now() - start);
  CO_RETURN_IF_ERROR(CheckPattern(copy->bytes(), kQuestion));

  FillPattern(copy->bytes(), kAnswer);
  start = absl::Now();
  CO_RETURN_IF_ERROR(co_await client.Put(copy->slice(), key->slice()));
  const std::string put_speed = Speed(key->size(), absl::Now() - start);
  CO_RETURN_IF_ERROR(co_await client.StreamSend(std::string("done")));
  absl::PrintF("path: %s\nverified %d bytes; get %s, put %s\n",
               PathName(key->path()), key->size(), get_speed, put_speed);
  co_return co_await client.Close();
}

Task<absl::Status> Ask(Transport& transport, Endpoint server, size_t size) {
  std::vector<std::byte> buffer(size);
  FillPattern(buffer, kQuestion);
  const absl::StatusOr<MemoryHandle> handle =
      transport.Register(buffer, Access::kReadWrite);
  CO_RETURN_IF_ERROR(handle.status());
  const std::string packed = handle->PackKey();
  const auto key_size = static_cast<uint32_t>(packed.size());
  const Bytes size_bytes(&key_size, sizeof(key_size));
  CO_RETURN_IF_ERROR(co_await server.StreamSend(size_bytes));
  CO_RETURN_IF_ERROR(co_await server.StreamSend(packed));

  // What is sent after a put arrives after it, so the answer is here by then.
  std::string done(4, '\0');
  CO_RETURN_IF_ERROR(co_await server.StreamRecvAll(done));
  CO_RETURN_IF_ERROR(CheckPattern(buffer, kAnswer));
  absl::PrintF("verified %d bytes\n", size);
  co_return co_await server.Close();
}

Task<absl::Status> RunConnections(Transport& transport, Worker& worker,
                                  const Flags& flags) {
  Listener listener;
  if (flags.connect.empty()) listener = Announce(worker, flags.listen);
  absl::PrintF("backend: %s; %s\n", transport.backend(), transport.reason());

  Scope tasks(worker);
  for (int i = 0; i < absl::GetFlag(FLAGS_connections); ++i) {
    Op<Endpoint> next =
        listener ? listener.Accept() : worker.Connect(flags.connect);
    absl::StatusOr<Endpoint> peer = co_await std::move(next);
    CO_RETURN_IF_ERROR(peer.status());
    tasks.Add(
        Spawn(worker, listener ? Serve(transport, *std::move(peer))
                               : Ask(transport, *std::move(peer), flags.size)));
  }
  co_return co_await tasks.Join();
}

void Run(const Flags& flags) {
  const auto transport = OrExit(CreateTransport(flags.options));
  Worker worker = OrExit(transport->CreateWorker());
  Op<void> all = Spawn(worker, RunConnections(*transport, worker, flags));
  if (absl::GetFlag(FLAGS_poll)) {
    while (!all.done()) worker.Progress();
  } else {
    while (!all.done()) worker.WaitForEvents();
  }
  OrExit(std::move(all).Take());
}

}  // namespace
}  // namespace weft::examples

int main(int argc, char** argv) {
  weft::examples::Run(weft::examples::ParseFlags(
      argc, argv, "The rma example, with a coroutine for each connection."));
}
