// The baseline of the mapped path: memcpy to and from the target's memory.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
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

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  return weft::bench::RunPeer<weft::bench::MemcpyDriver>(argc, argv);
}
