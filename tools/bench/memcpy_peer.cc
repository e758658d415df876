// The baseline of the mapped path: memcpy to and from the target's memory.
// The variant "cma" has the kernel write to private memory instead.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <optional>
#include <string>

#include "weft/tools/bench/pages.h"
#include "weft/tools/bench/peer.h"

namespace weft::bench {
namespace {

class MemcpyDriver final : public Driver {
 public:
  explicit MemcpyDriver(const Setup& setup) {
    // Both ends are shared memory, as they are when they come from Allocate.
    const int own = memfd_create("weft-bench", MFD_CLOEXEC);
    Require(own >= 0 && ftruncate(own, setup.memory) == 0, "memfd_create");
    own_.emplace(setup.memory, own);
    if (setup.initiator()) {
      const int theirs = open(setup.partner.Receive().c_str(), O_RDWR);
      Require(theirs >= 0, "open the target's memory");
      theirs_.emplace(setup.memory, theirs);
      close(theirs);
      setup.partner.Send("mapped");
    } else {
      setup.partner.Send("/proc/" + std::to_string(getpid()) + "/fd/" +
                         std::to_string(own));
      setup.partner.Receive();
    }
    close(own);
  }

  std::span<std::byte> memory() override { return own_->bytes(); }

  void Run(const Work& work, size_t iterations) override {
    const bool pulls = work.pulls();
    while (iterations-- > 0) {
      for (const Place place : work.places()) {
        std::byte* local = own_->data() + place.local;
        std::byte* remote = theirs_->data() + place.remote;
        std::memcpy(pulls ? local : remote, pulls ? remote : local,
                    work.size());
      }
    }
  }

 private:
  std::optional<Pages> own_;
  std::optional<Pages> theirs_;
};

class CmaDriver final : public Driver {
 public:
  explicit CmaDriver(const Setup& setup) : pages_(setup.memory) {
    setup.partner.Send(std::to_string(getpid()));
    partner_ = std::stoi(setup.partner.Receive());
    prctl(PR_SET_PTRACER, partner_);  // Where Yama asks for that.
    std::byte* const own = pages_.data();
    setup.partner.Send({reinterpret_cast<const char*>(&own), sizeof(own)});
    std::memcpy(&theirs_, setup.partner.Receive().data(), sizeof(theirs_));
  }

  std::span<std::byte> memory() override { return pages_.bytes(); }

  void Run(const Work& work, size_t iterations) override {
    while (iterations-- > 0) {
      for (const Place place : work.places()) {
        const iovec from = {pages_.data() + place.local, work.size()};
        const iovec to = {theirs_ + place.remote, work.size()};
        Require(process_vm_writev(partner_, &from, 1, &to, 1, 0) ==
                    static_cast<ssize_t>(work.size()),
                "process_vm_writev");
      }
    }
  }

 private:
  Pages pages_;
  pid_t partner_ = 0;
  std::byte* theirs_ = nullptr;
};

std::unique_ptr<Driver> Create(const Setup& setup) {
  if (setup.variant == "cma") return std::make_unique<CmaDriver>(setup);
  return std::make_unique<MemcpyDriver>(setup);
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  return weft::bench::RunPeer(argc, argv, weft::bench::Create);
}
