// A prefill process pushes a language model's key-value cache to a decode
// process, layer by layer, into scattered pages.
//
//   kv_cache --listen=10.0.0.1:4711     (decode)
//   kv_cache --connect=10.0.0.1:4711    (prefill)
//
// The hard part is a request that is aborted while its layers are in flight:
// its pages are wanted at once for another, and a late put would corrupt that
// one. So decode never hands out a key to its cache. It grants each request its
// own pages, and revokes the grant before it frees them. To show that this is
// enough, it aborts half of the requests and never tells prefill.
//
// A put through a revoked grant fails alone, and prefill goes on to the next
// request. Only one that a NIC refuses, before prefill has heard of the
// revocation, costs the connection. Prefill then dials again.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/examples/flags.h"
#include "weft/tools/command_line.h"
#include "weft/tools/pattern.h"
#include "weft/weft.h"

ABSL_FLAG(uint32_t, aborts, 1000, "Decode ends after this many aborts.");
ABSL_FLAG(uint32_t, seed, 1, "For decode's random choices.");

namespace weft::examples {
namespace {

// A page holds some tokens, in one tile for each layer.
constexpr uint32_t kLayers = 8;
constexpr Tag kGivenUp{kLayers};  // From prefill. Lower tags are layers.
constexpr size_t kTileSize = 4096;
constexpr size_t kPageSize = kLayers * kTileSize;
constexpr uint32_t kMaxPages = 8;  // Of a request.
constexpr uint32_t kConnections = 4;
constexpr absl::Duration kPatience = absl::Seconds(30);

// A request's tiles hold the pattern of its number, and free pages this one.
constexpr uint64_t kFree = 0;

// A request's grant is its pages, end to end. This is a tile's place in it.
size_t TileOffset(size_t page, uint32_t layer) {
  return page * kPageSize + layer * kTileSize;
}

// ---- Decode ----

class Cache {
 public:
  Cache(Transport& transport, size_t pages, std::mt19937& random)
      : memory_(OrExit(transport.Allocate(pages * kPageSize, Access::kLocal))) {
    for (size_t i = 0; i < pages; ++i) {
      Free(memory_.slice(i * kPageSize, kPageSize));
    }
    std::shuffle(free_.begin(), free_.end(), random);
  }

  // Gives the page that was freed last, which a late put is most likely to hit.
  LocalSlice Take() {
    const LocalSlice page = free_.back();
    free_.pop_back();
    OrExit(tools::CheckPattern(page.bytes(), kFree));
    return page;
  }

  void Free(LocalSlice page) {
    tools::FillPattern(page.bytes(), kFree);
    free_.push_back(page);
  }

  // Every page must be free, and untouched since it was freed.
  size_t Audit() {
    size_t pages = 0;
    for (; !free_.empty(); ++pages) Take();
    if (pages * kPageSize != memory_.size()) {
      OrExit(absl::InternalError("pages have leaked"));
    }
    return pages;
  }

 private:
  MemoryHandle memory_;
  std::vector<LocalSlice> free_;
};

class Decode {
 public:
  Decode(Transport& transport, size_t pages)
      : random_(absl::GetFlag(FLAGS_seed)), cache_(transport, pages, random_) {}

  // Keeps one connection busy, and replaces it whenever it fails.
  Task<void> Serve(Listener& listener) {
    Endpoint prefill = OrExit(co_await listener.Accept());
    while (aborted_ < absl::GetFlag(FLAGS_aborts)) {
      const bool connected = co_await Request(prefill);
      if (connected) continue;
      ++refused_;
      prefill = OrExit(co_await listener.Accept().WithTimeout(kPatience));
    }
    OrExit(co_await prefill.Close());
  }

  void Report() {
    absl::PrintF("path: %s\n", PathName(path_));
    absl::PrintF("%d requests completed, %d aborted, %d late puts refused\n",
                 requests_ - aborted_, aborted_, refused_);
    absl::PrintF("verified %d pages: none corrupt, none leaked\n",
                 cache_.Audit());
  }

 private:
  // False if a late put has cost the connection.
  Task<bool> Request(Endpoint& prefill) {
    const uint64_t number = ++requests_;
    const uint32_t wanted = random_() % 2 == 0 ? kLayers : random_() % kLayers;
    if (wanted < kLayers) ++aborted_;

    std::vector<LocalSlice> pages(1 + random_() % kMaxPages);
    for (LocalSlice& page : pages) page = cache_.Take();
    Grant grant = OrExit(co_await prefill.GrantAccess(pages, Access::kWrite));
    path_ = grant.path();
    OrExit(co_await prefill.Send(grant.PackKey(), Tag{number}));

    // A notification arrives only once its layer has landed, so a real decoder
    // could start on that layer here.
    for (uint32_t layer = 0; layer < wanted; ++layer) {
      const Message note =
          OrExit(co_await prefill.Recv().WithTimeout(kPatience));
      if (note.tag != Tag{layer})
        OrExit(absl::DataLossError("a layer is lost"));
      CheckLayer(pages, layer, number);
    }

    // From here on the pages are ours, whatever prefill is doing.
    OrExit(co_await grant.Revoke());
    // No other request's late put has hit them in the meantime.
    for (uint32_t layer = 0; layer < wanted; ++layer) {
      CheckLayer(pages, layer, number);
    }
    for (const LocalSlice& page : pages) cache_.Free(page);

    // Each remaining layer had either landed already, or is refused.
    for (uint32_t layer = wanted; layer < kLayers; ++layer) {
      const absl::StatusOr<Message> note =
          co_await prefill.Recv().WithTimeout(kPatience);
      if (absl::IsDeadlineExceeded(note.status())) OrExit(note.status());
      if (!note.ok()) co_return false;
      if (note->tag == kGivenUp) {
        ++refused_;
        break;
      }
    }
    co_return true;
  }

  static void CheckLayer(const std::vector<LocalSlice>& pages, uint32_t layer,
                         uint64_t number) {
    for (size_t i = 0; i < pages.size(); ++i) {
      const LocalSlice tile = pages[i].subslice(layer * kTileSize, kTileSize);
      OrExit(tools::CheckPattern(tile.bytes(), number, TileOffset(i, layer)));
    }
  }

  std::mt19937 random_;
  Cache cache_;
  Path path_ = Path::kChecked;
  uint64_t requests_ = 0;
  uint64_t aborted_ = 0;
  uint64_t refused_ = 0;
};

// ---- Prefill ----

// Computes each layer while the one before it travels.
Task<absl::Status> Push(Endpoint& decode, LocalSlice source, Message request) {
  const absl::StatusOr<RemoteKey> key = decode.UnpackKey(request.bytes);
  if (!key.ok()) co_return key.status();
  std::vector<Piece> tiles(
      std::min<size_t>(key->size() / kPageSize, kMaxPages));
  Op<void> travelling;
  for (uint32_t layer = 0; layer < kLayers; ++layer) {
    for (size_t i = 0; i < tiles.size(); ++i) {
      const size_t offset = TileOffset(i, layer);
      tiles[i] = {source.subslice(offset, kTileSize),
                  key->slice(offset, kTileSize)};
      tools::FillPattern(tiles[i].local.bytes(),
                         static_cast<uint64_t>(request.tag), offset);
    }
    if (travelling) {
      const absl::Status status = co_await std::move(travelling);
      if (!status.ok()) co_return status;
    }
    travelling = decode.PutBatch(tiles, Tag{layer});
  }
  co_return co_await std::move(travelling);
}

// Answers requests until decode closes the connection.
Task<void> Prefill(Transport& transport, Worker& worker, std::string address) {
  const MemoryHandle source =
      OrExit(transport.Allocate(kMaxPages * kPageSize, Access::kLocal));
  Endpoint decode = OrExit(co_await worker.Connect(address));
  for (;;) {
    absl::StatusOr<Message> request = co_await decode.Recv();
    if (absl::IsOutOfRange(request.status())) break;
    Message message = OrExit(std::move(request));
    const absl::Status status =
        co_await Push(decode, source.slice(), std::move(message));
    if (status.ok()) continue;
    // A revoked grant gives Unavailable where the fabric gives no reason.
    if (!absl::IsPermissionDenied(status) && !absl::IsUnavailable(status)) {
      OrExit(status);
    }
    if (decode.status().ok()) {
      decode.Send(Bytes(), kGivenUp).Detach();
      continue;
    }
    decode = OrExit(co_await worker.Connect(address));
  }
  OrExit(co_await decode.Close());
}

void Run(const Flags& flags) {
  constexpr size_t kLeast = kConnections * kMaxPages * kPageSize;
  if (flags.size < kLeast) {
    tools::ExitWithUsage(absl::StrFormat("--size must be at least %d", kLeast));
  }
  const auto transport = OrExit(CreateTransport(flags.options));
  Worker worker = OrExit(transport->CreateWorker());
  if (flags.listen.empty()) {
    Scope connections(worker);
    for (uint32_t i = 0; i < kConnections; ++i) {
      connections.Add(
          Spawn(worker, Prefill(*transport, worker, flags.connect)));
    }
    OrExit(connections.Join().Wait());
    absl::PrintF("decode has no more requests\n");
    return;
  }
  Decode decode(*transport, flags.size / kPageSize);
  Listener listener = Announce(worker, flags.listen);
  Scope connections(worker);
  for (uint32_t i = 0; i < kConnections; ++i) {
    connections.Add(Spawn(worker, decode.Serve(listener)));
  }
  OrExit(connections.Join().Wait());
  absl::PrintF("backend: %s\n", transport->backend());
  decode.Report();
}

}  // namespace
}  // namespace weft::examples

int main(int argc, char** argv) {
  weft::examples::Run(weft::examples::ParseFlags(
      argc, argv,
      "Pushes a paged cache from prefill (--connect) to decode (--listen), "
      "which aborts requests at random."));
}
