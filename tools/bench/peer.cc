#include "weft/tools/bench/peer.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <optional>
#include <vector>

#include "weft/tools/bench/pages.h"

namespace weft::bench {

// Callgrind is told this name, and counts what runs inside.
extern "C" [[gnu::noinline]] void WeftBenchRun(Driver& driver, const Work& work,
                                               size_t iterations) {
  driver.Run(work, iterations);
  asm volatile("");  // A tail call would leave this function early.
}

extern "C" [[gnu::noinline]] void WeftBenchPause(unsigned microseconds) {
  usleep(microseconds);
  asm volatile("");
}

namespace {

// Orders arrive as lines on standard input, which is a socket. An answer goes
// back on it, as lines of a name and a value, and ends with an empty line.
constexpr int kControl = STDIN_FILENO;

void Answer(std::string_view text) {
  while (!text.empty()) {
    const ssize_t sent = send(kControl, text.data(), text.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) _exit(1);
    if (sent > 0) text.remove_prefix(sent);
  }
}

// A page that the pair shares, so that a spinning process can watch the other
// with no system call. Each field counts rounds.
struct Board {
  std::atomic<uint64_t> served;
  std::atomic<uint64_t> finished;
};

Fabric ParseFabric(const std::string& name) {
  if (name == "tcp") return Fabric::kTcp;
  if (name == "shm") return Fabric::kSharedMemory;
  if (name == "verbs") return Fabric::kVerbs;
  if (name == "ucx-rdma") return Fabric::kUcxRdma;
  if (name == "fi-tcp") return Fabric::kLibfabricTcp;
  if (name == "fi-verbs") return Fabric::kLibfabricVerbs;
  Fail("unknown fabric " + name);
}

Setup ParseSetup(const Arguments& arguments) {
  Setup setup;
  setup.role =
      arguments.Text("role") == "target" ? Role::kTarget : Role::kInitiator;
  setup.fabric = ParseFabric(arguments.Text("fabric"));
  setup.address = arguments.Text("address");
  setup.interface = arguments.Text("interface");
  setup.variant = arguments.Text("variant");
  setup.memory = arguments.Number("memory");
  setup.endpoints = arguments.Number("endpoints");
  setup.partner_cpu = arguments.Number("partner_cpu");
  setup.partner = Partner(arguments.Number("partner"));
  return setup;
}

void RaiseDescriptorLimit() {
  rlimit limit;
  Require(getrlimit(RLIMIT_NOFILE, &limit) == 0, "getrlimit");
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Leaves out mapped files, which is what program text and a device's queues
// are.
long ResidentBytes() {
  std::ifstream status("/proc/self/status");
  long total = 0;
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("RssAnon:") || line.starts_with("RssShmem:")) {
      total += std::stol(line.substr(line.find(':') + 1)) * 1024;
    }
  }
  return total;
}

class Peer {
 public:
  Peer(const Setup& setup, Driver& driver, Board& board)
      : setup_(setup), driver_(driver), board_(board) {}

  void ConnectIdleEndpoints() {
    Meet();
    if (setup_.endpoints <= 1) return;
    const long before = ResidentBytes();
    for (size_t i = 1; i < setup_.endpoints; ++i) driver_.AddIdleEndpoint();
    Meet();
    const long added = setup_.endpoints - 1;
    Report("endpoint_bytes",
           std::to_string((ResidentBytes() - before) / added));
  }

  // An order is "KIND SIZE COUNT SKEW SAMPLES REPEAT SEED PAUSE": a round of
  // SAMPLES timings, each of REPEAT iterations.
  void Obey(const char* order) {
    char name[32];
    size_t size, count, skew, samples, repeat, seed;
    unsigned pause_us;
    std::optional<Kind> kind;
    if (std::sscanf(order, "%31s %zu %zu %zu %zu %zu %zu %u", name, &size,
                    &count, &skew, &samples, &repeat, &seed, &pause_us) != 8 ||
        !(kind = ParseKind(name)) || size == 0 || size % 8 != 0 || count == 0) {
      Fail(std::string("malformed order: ") + order);
    }
    const Round round{Work(*kind, size, count, skew), samples * repeat,
                      pause_us};
    const std::span<std::byte> memory = driver_.memory();
    if (round.work.footprint() > memory.size()) {
      Fail("the work does not fit this side's memory");
    }

    ++rounds_;
    round.work.Fill(setup_.role, seed, memory);
    driver_.Prepare(round);
    if (setup_.initiator()) {
      Initiate(round.work, samples, repeat);
    } else {
      Serve(round);
    }
    driver_.Finish();
    if (auto offset = round.work.FindDamage(setup_.role, seed, memory)) {
      Fail("wrong bytes at offset " + std::to_string(*offset));
    }
  }

 private:
  // Waits for the other process, which may need this one to progress.
  void Meet() {
    setup_.partner.Send("here");
    do {
      driver_.Progress();
    } while (!setup_.partner.Readable(1));
    setup_.partner.Receive();
  }

  void Initiate(const Work& work, size_t samples, size_t repeat) {
    using Clock = std::chrono::steady_clock;
    std::vector<Clock::time_point> times(samples + 1);
    while (board_.served != rounds_) sched_yield();
    times[0] = Clock::now();
    for (size_t i = 1; i <= samples; ++i) {
      WeftBenchRun(driver_, work, repeat);
      times[i] = Clock::now();
    }
    board_.finished = rounds_;
    setup_.partner.Send("finished");

    std::string text;
    for (size_t i = 1; i <= samples; ++i) {
      const std::chrono::nanoseconds elapsed = times[i] - times[i - 1];
      text += std::to_string(elapsed.count()) + ' ';
    }
    Report("samples_ns", text);
  }

  void Serve(const Round& round) {
    // A target that has no part in the transfers sleeps. On Soft-RoCE that
    // leaves its core to the kernel, which does the NIC's work.
    const bool passive = round.work.one_sided() && !setup_.checked();
    board_.served = rounds_;
    driver_.Serve(round.work, round.iterations);
    while (board_.finished != rounds_) {
      driver_.Progress();
      if (passive) setup_.partner.Readable(/*timeout_ms=*/20);
    }
    setup_.partner.Receive();
  }

  const Setup& setup_;
  Driver& driver_;
  Board& board_;
  uint64_t rounds_ = 0;
};

}  // namespace

std::string Arguments::Text(const std::string& name) const {
  for (const std::string& argument : arguments_) {
    if (argument.starts_with(name + "=")) {
      return argument.substr(name.size() + 1);
    }
  }
  std::fputs("This program is a part of `./dev bench`.\n", stderr);
  _exit(2);
}

void EndAnswer() { Answer("\n"); }

void Fail(std::string_view reason) {
  Report("error", reason);
  EndAnswer();
  _exit(1);
}

void FailErrno(std::string_view what) {
  const char* cause = std::strerror(errno);
  Fail(std::string(what) + ": " + cause);
}

void Report(std::string_view name, std::string_view value) {
  std::string line = std::string(name).append(" ").append(value);
  std::replace(line.begin(), line.end(), '\n', ' ');
  Answer(line + '\n');
}

void PinThread(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  Require(sched_setaffinity(0, sizeof(set), &set) == 0, "sched_setaffinity");
}

void Partner::Send(std::string_view message) const {
  Require(send(fd_, message.data(), message.size(), MSG_NOSIGNAL) >= 0,
          "send to the other process");
}

std::string Partner::Receive() const {
  char message[16384];
  const ssize_t size =
      TEMP_FAILURE_RETRY(recv(fd_, message, sizeof(message), 0));
  if (size <= 0) Fail("the other process has gone");
  return std::string(message, size);
}

bool Partner::Readable(int timeout_ms) const {
  pollfd request = {.fd = fd_, .events = POLLIN, .revents = 0};
  return poll(&request, 1, timeout_ms) > 0;
}

void Driver::Progress() { usleep(200); }

int RunPeer(
    int argc, char** argv,
    const std::function<std::unique_ptr<Driver>(const Setup&)>& create) {
  // A spinning peer must not outlive a runner that was killed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const Arguments arguments(argc, argv);
  const Setup setup = ParseSetup(arguments);
  PinThread(arguments.Number("cpu"));
  RaiseDescriptorLimit();

  const Pages board(sizeof(Board), arguments.Number("board"));
  const std::unique_ptr<Driver> driver = create(setup);
  Peer peer(setup, *driver, *reinterpret_cast<Board*>(board.data()));
  peer.ConnectIdleEndpoints();
  EndAnswer();
  for (char order[256]; std::fgets(order, sizeof(order), stdin) != nullptr;) {
    peer.Obey(order);
    EndAnswer();
  }
  return 0;
}

}  // namespace weft::bench
