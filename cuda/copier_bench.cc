// Measures the copier beside plain driver calls, on device 0. Each figure is a
// median of wall-clock time, from the call until the host knows of the end.
// It exits with 1 if a byte is wrong, and only reports a missed target.

#include <cuda.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/cuda/buffer.h"
#include "weft/cuda/context.h"
#include "weft/cuda/copier.h"
#include "weft/cuda/device.h"
#include "weft/cuda/driver.h"
#include "weft/cuda/gather_table.h"
#include "weft/cuda/handles.h"
#include "weft/cuda/ipc.h"
#include "weft/cuda/waker.h"

namespace weft::cuda {
namespace {

constexpr size_t kLayers = 64;
constexpr size_t kPages = 256;  // Of the twice as many in each layer.
constexpr size_t kLargePage = 32768;
constexpr size_t kLayerSize = 2 * kPages * kLargePage;
constexpr size_t kCacheSize = kLayers * kLayerSize;
constexpr size_t kMoved = kCacheSize / 2;
constexpr size_t kRingSizes[] = {32 << 20, 128 << 20, 512 << 20};
constexpr int kRepeats = 21;
constexpr unsigned kSecondsAllowed = 180;

void OrDie(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "copier_bench: %s\n", status.ToString().c_str());
  std::_Exit(1);
}

template <class T>
T OrDie(absl::StatusOr<T> result) {
  OrDie(result.status());
  return *std::move(result);
}

// In microseconds. One more run, which comes first, warms up.
double Median(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  work();
  std::vector<double> times(kRepeats);
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    work();
    time = std::chrono::duration<double>(Clock::now() - start).count() * 1e6;
  }
  std::sort(times.begin(), times.end());
  return times[kRepeats / 2];
}

void Report(const char* work, size_t bytes, double time, double baseline = 0,
            double target = 0) {
  std::printf("%-50s %9.1f us %7.1f GB/s", work, time,
              static_cast<double>(bytes) / time / 1e3);
  if (baseline > 0) std::printf(" %7.2f", baseline / time);
  if (target > 0) {
    std::printf("  %s %g", baseline / time >= target ? "meets" : "MISSES",
                target);
  }
  std::printf("\n");
}

// What the two processes share on the host. The counts are of ring halves.
struct Mailbox {
  IpcExport cache;
  IpcExport ring;
  std::atomic<bool> exported;
  std::atomic<size_t> filled;
  std::atomic<size_t> drained;
};

// One process's KV cache, and the pages of it that move.
class Cache {
 public:
  // `step` is odd, so that no page comes twice.
  explicit Cache(uint32_t step) {
    for (uint32_t i = 0; i < kPages; ++i) {
      scattered.push_back(i * step % (2 * kPages));
      packed.push_back(i);
    }
  }

  static std::vector<Layer> Layers(const std::byte* base, size_t size,
                                   size_t count = kLayers) {
    std::vector<Layer> layers(count);
    for (size_t i = 0; i < count; ++i) layers[i] = {base + i * size, size};
    return layers;
  }

  // The alarm bounds this and every other spin.
  void Finish(const absl::StatusOr<Copier::Ticket>& started) {
    const Copier::Ticket ticket = OrDie(started);
    while (OrDie(copier->Poll()) < ticket) continue;
  }

  // Moves every page into the ring or out of it, half of the ring at a time.
  void PassThroughRing(std::byte* ring, size_t ring_size, bool filling,
                       Mailbox& mailbox) {
    const size_t count = ring_size / 2 / (kPages * kLargePage);
    std::atomic<size_t>& done = filling ? mailbox.filled : mailbox.drained;
    for (size_t first = 0; first < kLayers; first += count, ++done) {
      const auto own =
          Layers(memory.data() + first * kLayerSize, kLayerSize, count);
      const auto half =
          Layers(ring + done % 2 * ring_size / 2, kPages * kLargePage, count);
      if (filling) {
        while (done - mailbox.drained == 2) continue;
        Finish(copier->CopyPages({half, packed}, {own, scattered}, kLargePage));
      } else {
        while (done == mailbox.filled) continue;
        Finish(copier->CopyPages({own, scattered}, {half, packed}, kLargePage));
      }
    }
    while (filling && mailbox.drained != done) continue;
  }

  CUcontext context = OrDie(PrimaryContext(0));
  std::unique_ptr<Copier> copier = OrDie(Copier::Create(context));
  DeviceBuffer memory = OrDie(DeviceBuffer::Allocate(context, kCacheSize));
  std::vector<uint32_t> scattered;
  std::vector<uint32_t> packed;
};

constexpr uint32_t kSenderStep = 149;
constexpr uint32_t kReceiverStep = 331;

[[noreturn]] void RunReceiver(Mailbox& mailbox) {
  Cache cache(kReceiverStep);
  const auto ring = OrDie(DeviceBuffer::Allocate(cache.context, kMoved));
  mailbox.cache = OrDie(ExportIpc(cache.memory.data(), kCacheSize));
  mailbox.ring = OrDie(ExportIpc(ring.data(), ring.size()));
  mailbox.exported = true;
  for (const size_t size : kRingSizes) {
    for (int i = 0; i <= kRepeats; ++i) {
      cache.PassThroughRing(ring.data(), size, /*filling=*/false, mailbox);
    }
  }
  pause();  // Its memory must outlast the sender's mappings.
  std::_Exit(0);
}

class Sender : private Cache {
 public:
  explicit Sender(Mailbox& mailbox) : Cache(kSenderStep), mailbox_(mailbox) {
    for (uint32_t i = 0; i < kPages; ++i) {
      theirs_.push_back(i * kReceiverStep % (2 * kPages));
    }
    while (!mailbox.exported) usleep(1000);
    peer_ = OrDie(IpcMapping::Open(context, mailbox.cache));
    ring_ = OrDie(IpcMapping::Open(context, mailbox.ring));
  }

  void Run() {
    Refill();
    const double contiguous = Median(
        [&] { Finish(copier->Copy(local_.data(), memory.data(), kMoved)); });
    Report("one contiguous copy of 512 MiB", kMoved, contiguous);
    Report("  16,384 pages of 32 KiB, in one process", kMoved,
           TimePages(local_.data(), kLargePage), contiguous);
    Report("  the same, into another process by IPC", kMoved,
           TimePages(peer_.data(), kLargePage), contiguous, 0.7);
    Report("  the same, as a list of pieces", kMoved, TimePieces(), contiguous);
    Report("  pages 4 bytes out of line", kMoved,
           TimePages(local_.data() + 4, kLargePage), contiguous);
    Report("  pages 1 byte out of line", kMoved,
           TimePages(local_.data() + 1, kLargePage), contiguous);
    for (const size_t size : kRingSizes) {
      char name[64];
      std::snprintf(name, sizeof(name),
                    "  two processes, through a ring of %zu MiB", size >> 20);
      Report(name, kMoved, TimeRing(size), contiguous, 0.3);
    }

    const double each = TimeCallForEachPage(4096);
    Report("a cuMemcpyAsync for each 4 KiB page, by IPC", kMoved / 8, each);
    Report("  the same pages at once", kMoved / 8,
           TimePages(peer_.data(), 4096), each, 20);
    Report("  pages of 256 bytes", kMoved / 128, TimePages(peer_.data(), 256));

    const double to_host = Median(
        [&] { Finish(copier->Copy(host_.data(), memory.data(), kMoved)); });
    Report("one contiguous copy of 512 MiB to pinned memory", kMoved, to_host);
    Report("  16,384 pages of 32 KiB", kMoved,
           TimePages(host_.data(), kLargePage), to_host);
    TimeSmallCopies();
  }

 private:
  // Gives the cache new bytes, so that an earlier copy passes no later check.
  void Refill() {
    auto* const words = reinterpret_cast<uint64_t*>(sent_.data());
    for (size_t i = 0; i < kCacheSize / 8; ++i) {
      words[i] = ++counter_ * 0x9e3779b97f4a7c15;
    }
    Finish(copier->Copy(memory.data(), sent_.data(), kCacheSize));
  }

  std::vector<Piece> Pieces(std::byte* to, std::byte* from, size_t size) {
    std::vector<Piece> pieces;
    for (size_t base = 0; base < kCacheSize; base += kLayerSize) {
      for (size_t i = 0; i < kPages; ++i) {
        pieces.push_back({to + base + theirs_[i] * size,
                          from + base + scattered[i] * size, size});
      }
    }
    return pieces;
  }

  // Times `work`, and checks that it brought the pages to `to`.
  double TimeAndCheck(std::byte* to, size_t size,
                      const std::function<void()>& work) {
    Refill();
    const double time = Median(work);
    if (to != host_.data()) Finish(copier->Copy(host_.data(), to, kCacheSize));
    for (const Piece& page : Pieces(host_.data(), sent_.data(), size)) {
      if (std::memcmp(page.to, page.from, size) != 0) {
        OrDie(absl::DataLossError("a page arrived wrong"));
      }
    }
    return time;
  }

  double TimePages(std::byte* to, size_t size) {
    const auto targets = Layers(to, kLayerSize);
    const auto sources = Layers(memory.data(), kLayerSize);
    return TimeAndCheck(to, size, [&] {
      Finish(copier->CopyPages({targets, theirs_}, {sources, scattered}, size));
    });
  }

  double TimePieces() {
    const auto pieces = Pieces(peer_.data(), memory.data(), kLargePage);
    return TimeAndCheck(peer_.data(), kLargePage,
                        [&] { Finish(copier->CopyPieces(pieces)); });
  }

  double TimeRing(size_t size) {
    return TimeAndCheck(peer_.data(), kLargePage, [&] {
      PassThroughRing(ring_.data(), size, /*filling=*/true, mailbox_);
    });
  }

  double TimeCallForEachPage(size_t size) {
    const auto pieces = Pieces(peer_.data(), memory.data(), size);
    const ContextScope scope(context);
    CUstream stream;
    OrDie(WEFT_CUDA_CALL(cuStreamCreateWithPriority, &stream,
                         CU_STREAM_NON_BLOCKING, 0));
    const StreamHandle owner(context, stream);
    return TimeAndCheck(peer_.data(), size, [&] {
      for (const Piece& page : pieces) {
        OrDie(WEFT_CUDA_CALL(cuMemcpyAsync, ToAddress(page.to),
                             ToAddress(page.from), size, stream));
      }
      OrDie(WEFT_CUDA_CALL(cuStreamSynchronize, stream));
    });
  }

  void TimeSmallCopies() {
    const auto start = [&] {
      return copier->Copy(local_.data(), memory.data(), 8);
    };
    Report("one copy of 8 bytes, polled", 8, Median([&] { Finish(start()); }));
    Report("  as a piece", 8, Median([&] {
             Finish(copier->CopyPieces({{local_.data(), memory.data(), 8}}));
           }));
    const Waker waker = OrDie(Waker::Create());
    Report("  asleep on the descriptor", 8, Median([&] {
             const auto ticket = start();
             OrDie(copier->WakeOnProgress(waker));
             pollfd readable = {waker.descriptor(), POLLIN, 0};
             poll(&readable, 1, /*timeout=*/-1);
             waker.Clear();
             Finish(ticket);
           }));
  }

  Mailbox& mailbox_;
  std::vector<uint32_t> theirs_;
  IpcMapping peer_;
  IpcMapping ring_;
  DeviceBuffer local_ = OrDie(DeviceBuffer::Allocate(context, kCacheSize + 4));
  PinnedBuffer sent_ = OrDie(PinnedBuffer::Allocate(context, kCacheSize));
  PinnedBuffer host_ = OrDie(PinnedBuffer::Allocate(context, kCacheSize));
  uint64_t counter_ = 0;
};

void Describe() {
  const DeviceInfo info = OrDie(DescribeDevice(0));
  std::printf(
      "%s at %s, CUDA %d.%d: dma-buf %d, peermem %d, needs flush %d, can flush "
      "%d\n",
      info.name.c_str(), info.pci_address.c_str(), info.driver_version / 1000,
      info.driver_version % 1000 / 10, info.dmabuf, info.peermem,
      info.needs_flush, info.can_flush);
}

void Measure() {
  void* const shared = mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const pid_t receiver = shared == MAP_FAILED ? -1 : fork();
  if (receiver < 0) OrDie(absl::InternalError("cannot start the receiver"));
  auto& mailbox = *static_cast<Mailbox*>(shared);
  alarm(kSecondsAllowed);
  if (receiver == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    RunReceiver(mailbox);
  }
  Sender(mailbox).Run();
  kill(receiver, SIGKILL);
  waitpid(receiver, nullptr, 0);
}

}  // namespace
}  // namespace weft::cuda

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (argc == 1) {
    weft::cuda::Measure();
  } else if (argc == 2 && std::string_view(argv[1]) == "--describe") {
    weft::cuda::Describe();
  } else {
    std::fprintf(stderr, "usage: copier_bench [--describe]\n");
    return 2;
  }
}
