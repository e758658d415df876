// A server that keeps one file, and a client that reads and writes it.
//
//   block_store --listen=10.0.0.1:4711 --file=store --size=1G
//   block_store --connect=10.0.0.1:4711 --write <original
//   block_store --connect=10.0.0.1:4711 >copy
//
// Reads are gets from a read-only mapping of the file: the server's own code
// never sees them. A write asks for a buffer, which is granted to that client
// for that request alone:
//
//   client                           server
//   Extent                    ->
//                             <-     the key of a grant
//   Put, with a notification  ->     revokes, and writes the file
//                             <-     an empty message
//
// Every request can be repeated, so a client that loses the server just dials
// again. What was acknowledged survives a restart, though not a power cut.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/examples/flags.h"
#include "weft/tools/command_line.h"
#include "weft/weft.h"

ABSL_FLAG(std::string, file, "",
          "Server: the file. If it is new or empty, it gets --size bytes.");
ABSL_FLAG(uint32_t, threads, 2, "Server: how many threads serve clients.");
ABSL_FLAG(bool, write, false,
          "Client: copy standard input in, not the file to standard output.");
ABSL_FLAG(absl::Duration, deadline, absl::Seconds(10), "For each step.");

namespace weft::examples {
namespace {

constexpr size_t kBlockSize = 128 << 10;
constexpr size_t kWriteBuffers = 32;

struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

absl::Duration Deadline() { return absl::GetFlag(FLAGS_deadline); }

absl::Status CheckCall(bool ok, const char* what) {
  return ok ? absl::OkStatus() : absl::ErrnoToStatus(errno, what);
}

// ---- The server ----

// All threads share it: handles and pools are thread-safe. It lasts as long as
// the process does.
struct Store {
  int fd = -1;
  MemoryHandle mapping;
  MemoryPool buffers;
};

Store OpenStore(Transport& transport, const std::string& path, off_t new_size) {
  const int fd = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  OrExit(CheckCall(fd >= 0, "cannot open --file"));
  off_t size = lseek(fd, 0, SEEK_END);
  if (size == 0) {
    size = new_size;
    OrExit(CheckCall(ftruncate(fd, size) == 0, "cannot grow --file"));
  }
  const void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, 0);
  OrExit(CheckCall(data != MAP_FAILED, "cannot map --file"));
  return {fd,
          OrExit(transport.RegisterReadOnly(Bytes(data, size), Access::kRead)),
          OrExit(MemoryPool::Create(transport, kWriteBuffers * kBlockSize,
                                    Access::kLocal))};
}

Task<absl::Status> TakeWrite(Store& store, Endpoint& client, Extent extent) {
  if (extent.size > kBlockSize || extent.offset > store.mapping.size() ||
      extent.size > store.mapping.size() - extent.offset) {
    co_return absl::InvalidArgumentError("a write is out of bounds");
  }
  const absl::StatusOr<PoolBuffer> buffer = store.buffers.Allocate(extent.size);
  if (!buffer.ok()) co_return buffer.status();
  // Declared after the buffer, so on every way out, a timeout included, it is
  // revoked before the buffer goes back to the pool.
  absl::StatusOr<Grant> grant =
      co_await client.GrantAccess(buffer->slice(), Access::kWrite);
  if (!grant.ok()) co_return grant.status();

  absl::Status status = co_await client.Send(grant->PackKey());
  if (status.ok()) status = (co_await client.RecvInto(MutableBytes())).status();
  if (status.ok()) status = co_await grant->Revoke();
  if (!status.ok()) co_return status;

  // The mapping shares the kernel's cache with this, so later gets see it.
  const ssize_t written = pwrite(store.fd, buffer->bytes().data(), extent.size,
                                 static_cast<off_t>(extent.offset));
  if (written != static_cast<ssize_t>(extent.size)) {
    co_return absl::DataLossError("cannot write the file");
  }
  co_return co_await client.Send(Bytes());
}

// A client that stalls suspends only its own task. The deadline keeps it from
// holding a buffer for ever.
Task<absl::Status> Attend(Store& store, Worker& worker,
                          ConnectionRequest request) {
  absl::StatusOr<Endpoint> client = co_await std::move(request).Accept(worker);
  if (!client.ok()) co_return client.status();
  absl::Status status = co_await client->Send(store.mapping.PackKey());
  while (status.ok()) {
    Extent extent;
    const MutableBytes into(&extent, sizeof(extent));
    status = (co_await client->RecvInto(into)).status();
    if (absl::IsOutOfRange(status)) co_return co_await client->Close();
    if (!status.ok()) break;
    Op<void> write = Spawn(worker, TakeWrite(store, *client, extent));
    status = co_await std::move(write).WithTimeout(Deadline());
  }
  co_return status;
}

void LogFailure(const absl::Status& status) {
  if (status.ok()) return;
  absl::FPrintF(stderr, "dropped a client: %s\n", status.ToString());
}

// This thread only listens, and deals the callers out to the others.
[[noreturn]] void Serve(Transport& transport, const Flags& flags) {
  const std::string path = absl::GetFlag(FLAGS_file);
  const uint32_t count = absl::GetFlag(FLAGS_threads);
  if (path.empty() || flags.size == 0 || count == 0 || count > 256) {
    tools::ExitWithUsage(
        "a server needs --file, a --size, and 1 to 256 threads");
  }
  Store store = OpenStore(transport, path, static_cast<off_t>(flags.size));
  std::vector<WorkerThread> threads(count);
  for (WorkerThread& thread : threads) {
    thread = OrExit(WorkerThread::Start(OrExit(transport.CreateWorker())));
  }
  Worker doorman = OrExit(transport.CreateWorker());
  Listener listener = Announce(doorman, flags.listen);
  for (size_t turn = 0;; ++turn) {
    ConnectionRequest request = OrExit(listener.NextRequest().Wait());
    threads[turn % count].Post([&store, request = std::move(request)](
                                   Worker& worker) mutable {
      Spawn(worker, Attend(store, worker, std::move(request))).Then(LogFailure);
    });
  }
}

// ---- The client ----

class Client {
 public:
  Client(Transport& transport, std::string address)
      : address_(std::move(address)),
        blocks_(OrExit(transport.Allocate(2 * kBlockSize, Access::kLocal))),
        worker_(OrExit(transport.CreateWorker())) {
    OrExit(Connect());
  }

  // Gets the next block while it writes out this one.
  void Read() {
    const size_t size = file_.size();
    const auto block = [&](size_t offset) {
      return blocks_.slice(offset % blocks_.size(),
                           std::min(kBlockSize, size - offset));
    };
    const auto get = [&](size_t offset) {
      return server_.Get(block(offset),
                         file_.slice(offset, block(offset).size()));
    };
    Op<void> next;
    for (size_t offset = 0; offset < size; offset += kBlockSize) {
      // A get that misses its deadline is cancelled, so its block is ours
      // again.
      Persist([&] {
        if (!next) next = get(offset);
        return std::move(next).Wait(Deadline());
      });
      if (size - offset > kBlockSize) next = get(offset + kBlockSize);
      const Bytes bytes = block(offset).const_bytes();
      std::fwrite(bytes.data(), 1, bytes.size(), stdout);
      OrExit(CheckCall(std::fflush(stdout) == 0 && !std::ferror(stdout),
                       "cannot write the output"));
    }
    Finish("read", size);
  }

  void Write() {
    Extent extent;
    while ((extent.size = std::fread(blocks_.bytes().data(), 1, kBlockSize,
                                     stdin)) != 0) {
      if (extent.offset + extent.size > file_.size()) {
        OrExit(absl::OutOfRangeError("the input is larger than the store"));
      }
      Persist([&] { return WriteBlock(extent); });
      extent.offset += extent.size;
    }
    OrExit(CheckCall(!std::ferror(stdin), "cannot read the input"));
    Finish("wrote", extent.offset);
  }

 private:
  // A key dies with the process that made it, so each connection fetches one.
  absl::Status Connect() {
    absl::StatusOr<Endpoint> server =
        worker_.Connect(address_).Wait(Deadline());
    if (!server.ok()) return server.status();
    server_ = *std::move(server);
    absl::StatusOr<RemoteKey> file = ReceiveKey();
    if (!file.ok()) return file.status();
    file_ = *std::move(file);
    return absl::OkStatus();
  }

  absl::StatusOr<RemoteKey> ReceiveKey() {
    const absl::StatusOr<Message> message = server_.Recv().Wait(Deadline());
    if (!message.ok()) return message.status();
    return server_.UnpackKey(message->bytes);
  }

  absl::Status WriteBlock(const Extent& extent) {
    absl::Status status =
        server_.Send(Bytes(&extent, sizeof(extent))).Wait(Deadline());
    if (!status.ok()) return status;
    const absl::StatusOr<RemoteKey> buffer = ReceiveKey();
    if (!buffer.ok()) return buffer.status();
    status = server_.Put(blocks_.slice(0, extent.size), buffer->slice(), Tag{})
                 .Wait(Deadline());
    if (!status.ok()) return status;
    return server_.Recv().Wait(Deadline()).status();
  }

  // Repeats `request` on new connections, until the server has been away for a
  // whole deadline.
  void Persist(absl::FunctionRef<absl::Status()> request) {
    absl::Status status = request();
    if (status.ok()) return;
    absl::FPrintF(stderr, "reconnecting after %s\n", status.ToString());
    const absl::Time limit = absl::Now() + Deadline();
    do {
      server_.Abort();
      absl::SleepFor(absl::Milliseconds(100));
      status = Connect();
      if (status.ok()) status = request();
    } while (!status.ok() && absl::Now() < limit);
    OrExit(status);
  }

  void Finish(const char* verb, size_t size) {
    absl::FPrintF(stderr, "%s %d bytes on %s; the file's path is %s\n", verb,
                  size, server_.description().backend, PathName(file_.path()));
    // All is acknowledged, so a server that has gone by now does no harm.
    server_.Close().Wait(Deadline()).IgnoreError();
  }

  const std::string address_;
  const MemoryHandle blocks_;
  Worker worker_;
  Endpoint server_;
  RemoteKey file_;
};

void Run(const Flags& flags) {
  const auto transport = OrExit(CreateTransport(flags.options));
  if (flags.connect.empty()) Serve(*transport, flags);
  Client client(*transport, flags.connect);
  absl::GetFlag(FLAGS_write) ? client.Write() : client.Read();
}

}  // namespace
}  // namespace weft::examples

int main(int argc, char** argv) {
  weft::examples::Run(weft::examples::ParseFlags(
      argc, argv,
      "Serves a file (--listen), or reads or writes it (--connect)."));
}
