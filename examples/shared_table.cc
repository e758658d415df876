// A table that every member has a copy of. Each owns one row, pushes its
// changes into the others' copies, and reads nothing but its own memory.
//
//   mpirun -np 4 shared_table --updates=1000000     (or srun, or torchrun)
//
// A row is a ring of updates and two counters. A member pushes an update, then
// the counter that publishes it, and the readers check every one. At the end
// the last member is paused and removed, and its late write changes nothing.

#include <signal.h>
#include <time.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/examples/flags.h"
#include "weft/tools/pattern.h"
#include "weft/weft.h"

ABSL_FLAG(uint64_t, updates, 100'000, "How many updates each member pushes.");
ABSL_FLAG(std::string, host, "", "This member's address. Default: the best.");

namespace weft::examples {
namespace {

constexpr absl::Duration kTimeout = absl::Seconds(60);
constexpr uint64_t kSlots = 256;

using Update = std::array<std::byte, 64>;

struct Row {
  uint64_t published;  // How many updates the owner has written.
  uint64_t read;       // How many it has read from each of the others.
  std::array<Update, kSlots> ring;
};

void Expect(bool condition, const char* otherwise) {
  if (!condition) OrExit(absl::InternalError(otherwise));
}

uint64_t Load(uint64_t& counter) {
  return std::atomic_ref(counter).load(std::memory_order_acquire);
}

class Table {
 public:
  // The table's own key gives no rights. Each peer gets a grant for its row.
  Table(Transport& transport, Group& group)
      : group_(group),
        memory_(OrExit(
            transport.Allocate(group.size() * sizeof(Row), Access::kLocal))),
        grants_(group.size()),
        keys_(group.size()) {
    std::vector<std::string> packed(group.size());
    for (int rank = 0; rank < group.size(); ++rank) {
      if (rank == group.rank()) continue;
      peers_.push_back(rank);
      const LocalSlice row = memory_.slice(rank * sizeof(Row), sizeof(Row));
      grants_[rank] =
          OrExit(group[rank].GrantAccess(row, Access::kWrite).Wait(kTimeout));
      packed[rank] = grants_[rank].PackKey();
    }
    PerRank<RemoteKey> keys =
        OrExit(group.ExchangeKeys(packed, kTimeout).Wait());
    for (const int rank : peers_) keys_[rank] = OrExit(std::move(keys[rank]));
  }

  const std::vector<int>& peers() const { return peers_; }
  Row& row(int rank) {
    return reinterpret_cast<Row*>(memory_.bytes().data())[rank];
  }
  Row& mine() { return row(group_.rank()); }

  // Copies a part of this member's row to every peer, after all earlier parts.
  template <class Part>
  void Push(const Part& part) {
    const Bytes bytes(&part, sizeof(part));
    const auto offset = static_cast<size_t>(
        bytes.data() - reinterpret_cast<std::byte*>(&mine()));
    for (const int rank : peers_) {
      Endpoint& peer = group_[rank];
      const RemoteSlice to = keys_[rank].slice(offset, bytes.size());
      peer.Fence();
      absl::Status posted = peer.PostPut(bytes, to);
      if (absl::IsResourceExhausted(posted)) {
        OrExit(peer.Writable().Wait(kTimeout));
        posted = peer.PostPut(bytes, to);
      }
      OrExit(posted);
    }
  }

  // Tries to write a word at `offset` from this member's row in a peer's copy.
  absl::Status Scribble(int rank, size_t offset) {
    const uint64_t word = UINT64_MAX;
    return group_[rank]
        .PutObject(word, keys_[rank].slice(offset, sizeof(word)))
        .Wait(kTimeout);
  }

  // Needs no help from that member, and holds even if it is in mid-write.
  void Remove(int rank) { OrExit(grants_[rank].Revoke().Wait(kTimeout)); }

 private:
  Group& group_;
  const MemoryHandle memory_;
  std::vector<int> peers_;
  std::vector<Grant> grants_;
  std::vector<RemoteKey> keys_;
};

// Publishes what the ring has room for: a slot is free once all have read it.
void Write(Table& table, int rank, uint64_t updates) {
  uint64_t end = updates;
  for (const int peer : table.peers()) {
    end = std::min(end, Load(table.row(peer).read) + kSlots);
  }
  Row& row = table.mine();
  while (row.published < end) {
    Update& update = row.ring[row.published % kSlots];
    tools::FillPattern(update, rank, row.published * sizeof(Update));
    table.Push(update);
    ++row.published;
    table.Push(row.published);
  }
}

// Checks every update that a counter announces. `next` is by rank.
void Read(Table& table, std::vector<uint64_t>& next, uint64_t updates) {
  uint64_t read = updates;
  for (const int peer : table.peers()) {
    Row& row = table.row(peer);
    for (const uint64_t end = Load(row.published); next[peer] < end;
         ++next[peer]) {
      OrExit(tools::CheckPattern(row.ring[next[peer] % kSlots], peer,
                                 next[peer] * sizeof(Update)));
    }
    read = std::min(read, next[peer]);
  }
  if (read > std::exchange(table.mine().read, read)) {
    table.Push(table.mine().read);
  }
}

void Replicate(Worker& worker, Group& group, Table& table, uint64_t updates) {
  std::vector<uint64_t> next(group.size());
  const Row& row = table.mine();
  while (row.published < updates || row.read < updates) {
    const uint64_t before = row.published + row.read;
    Write(table, group.rank(), updates);
    Read(table, next, updates);
    if (row.published + row.read > before) {
      worker.Progress();
      continue;
    }
    for (const int peer : table.peers()) OrExit(group[peer].status());
    // A put on the native path wakes nobody, so the sleep must be short.
    worker.WaitForEvents(absl::Microseconds(200));
  }
  for (const int peer : table.peers()) {
    OrExit(group[peer].Flush().Wait(kTimeout));
  }
}

// Stops the whole process for a while, as a debugger or a swap storm would.
void Pause() {
  sigevent resume = {};
  resume.sigev_notify = SIGEV_SIGNAL;
  resume.sigev_signo = SIGCONT;
  // It repeats, in case the first signal comes before the stop.
  const timespec period = absl::ToTimespec(absl::Milliseconds(300));
  const itimerspec setting = {period, period};
  timer_t timer;
  Expect(timer_create(CLOCK_MONOTONIC, &resume, &timer) == 0 &&
             timer_settime(timer, 0, &setting, nullptr) == 0,
         "cannot set a timer");
  raise(SIGSTOP);
  timer_delete(timer);
}

void BeRemoved(Group& group, Table& table) {
  Pause();
  // The others say when they have removed it, however long that took.
  for (const auto& word : OrExit(group.GatherRecv(kTimeout).Wait())) {
    OrExit(word.status());
  }
  for (const int peer : table.peers()) {
    Expect(!table.Scribble(peer, 0).ok(), "a removed member could write");
    group[peer].Abort();
  }
  absl::PrintF("rank %d: paused, removed and refused\n", group.rank());
}

void RemoveAndWatch(Group& group, Table& table, int removed) {
  table.Remove(removed);
  const Row before = table.row(removed);
  OrExit(group[removed].Send(Bytes()).Wait(kTimeout));
  // It hangs up once it has tried its late write.
  const absl::Status end = group[removed].WhenClosed().Wait(kTimeout);
  if (absl::IsDeadlineExceeded(end)) OrExit(end);
  Expect(std::memcmp(&before, &table.row(removed), sizeof(Row)) == 0,
         "a removed member changed its row");
  absl::PrintF("rank %d: removed rank %d, whose row is unchanged\n",
               group.rank(), removed);
  const PerRank<void> closed = OrExit(group.Close().Wait());
  for (int rank = 0; rank < removed; ++rank) OrExit(closed[rank]);
}

void Run(const Flags& flags) {
  const auto transport = OrExit(CreateTransport(flags.options));
  // Members may outnumber the cores, and then spinning only delays the others.
  Worker worker = OrExit(transport->CreateWorker({.spin = {}}));
  Group group =
      OrExit(JoinFromEnvironment(worker, {.host = absl::GetFlag(FLAGS_host)}));
  Table table(*transport, group);
  for (const int peer : table.peers()) {
    Expect(absl::IsOutOfRange(table.Scribble(peer, sizeof(Row))),
           "a member could write outside its row");
  }

  const uint64_t updates = absl::GetFlag(FLAGS_updates);
  const absl::Time start = absl::Now();
  Replicate(worker, group, table, updates);
  OrExit(group.Barrier(kTimeout).Wait());
  absl::PrintF(
      "rank %d: verified %d updates from each of %d peers on %s in %s\n",
      group.rank(), updates, table.peers().size(), transport->backend(),
      absl::FormatDuration(
          absl::Trunc(absl::Now() - start, absl::Milliseconds(1))));

  const int last = group.size() - 1;
  if (group.rank() == last) {
    BeRemoved(group, table);
  } else {
    RemoveAndWatch(group, table, last);
  }
}

}  // namespace
}  // namespace weft::examples

int main(int argc, char** argv) {
  weft::examples::Run(weft::examples::ParseFlags(
      argc, argv, "Replicates a table among the members of a launched job.",
      /*pair=*/false));
}
