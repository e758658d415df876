// The frame of a peer program: one of the two processes of one side.
//
//   int main(int argc, char** argv) { return RunPeer<MyDriver>(argc, argv); }
//
// Each library under test has a program of its own, so that none is disturbed
// by what another loads or sets. The frame takes orders from pair.py, keeps the
// time and verifies the bytes; a Driver only moves them.

#ifndef WEFT_TOOLS_BENCH_PEER_H_
#define WEFT_TOOLS_BENCH_PEER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/tools/bench/work.h"

namespace weft::bench {

// Fails the row with this reason, and ends the process.
[[noreturn]] void Fail(std::string_view reason);
// Fails with `what` and the text of errno.
[[noreturn]] void FailErrno(std::string_view what);
inline void Require(bool ok, const char* call) {
  if (!ok) [[unlikely]]
    FailErrno(call);
}

// Adds a line to the answer to the current order.
void Report(std::string_view name, std::string_view value);
void EndAnswer();

// Each is NAME=VALUE. A missing one ends the process.
class Arguments {
 public:
  Arguments(int argc, char** argv) : arguments_(argv + 1, argv + argc) {}

  std::string Text(const std::string& name) const;
  long Number(const std::string& name) const { return std::stol(Text(name)); }

 private:
  std::vector<std::string> arguments_;
};

void PinThread(int cpu);

// A channel to the pair's other process, for addresses and keys.
class Partner {
 public:
  explicit Partner(int fd = -1) : fd_(fd) {}

  void Send(std::string_view message) const;
  std::string Receive() const;
  bool Readable(int timeout_ms) const;

 private:
  int fd_;
};

enum class Fabric {
  kTcp,
  kSharedMemory,
  kVerbs,
  kUcxRdma,
  kLibfabricTcp,
  kLibfabricVerbs
};

struct Setup {
  Role role = Role::kInitiator;
  Fabric fabric = Fabric::kTcp;
  std::string address;    // Where the target listens.
  std::string interface;  // The interface that has that address.
  std::string variant;    // A way to use the library, which its driver names.
  size_t memory = 0;      // The size of Driver::memory().
  size_t endpoints = 1;   // All but the first stay idle.
  int partner_cpu = 0;
  Partner partner;

  bool initiator() const { return role == Role::kInitiator; }
  // Whether the target's CPU serves gets and puts.
  bool checked() const {
    return fabric == Fabric::kTcp || fabric == Fabric::kLibfabricTcp ||
           variant == "registered";
  }
  // libfabric's, or empty.
  std::string_view provider() const {
    return fabric == Fabric::kLibfabricTcp     ? "tcp"
           : fabric == Fabric::kLibfabricVerbs ? "verbs"
                                               : "";
  }
};

struct Round {
  Work work;
  size_t iterations;
  // Unless zero, instructions are being counted: the initiator calls
  // WeftBenchPause before each poll, and reports "idle_polls".
  unsigned pause_us;
};

// The constructor takes a Setup, and connects one endpoint.
class Driver {
 public:
  virtual ~Driver() = default;

  // What the offsets of a Work refer to.
  virtual std::span<std::byte> memory() = 0;
  // Connects one more endpoint, and echoes a few bytes over it.
  virtual void AddIdleEndpoint() { Fail("this side has only one endpoint"); }

  // Untimed, on both processes. The round lives until Finish returns.
  virtual void Prepare(const Round& /*round*/) {}
  virtual void Finish() {}

  // The initiator's part of some of the round's iterations, which is timed.
  virtual void Run(const Work& work, size_t iterations) = 0;
  // The target's part of all of them.
  virtual void Serve(const Work& /*work*/, size_t /*iterations*/) {}
  // Called while this process waits for the other. By default it naps.
  virtual void Progress();
};

// Sleeps. Callgrind is told this name, and counts nothing inside.
extern "C" void WeftBenchPause(unsigned microseconds);

int RunPeer(int argc, char** argv,
            const std::function<std::unique_ptr<Driver>(const Setup&)>& create);

template <class D>
int RunPeer(int argc, char** argv) {
  return RunPeer(argc, argv,
                 [](const Setup& setup) { return std::make_unique<D>(setup); });
}

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_PEER_H_
