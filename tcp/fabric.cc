// The backend "tcp", which also stands in front of the others.
//
//   engine, poller            drive a worker's sockets
//   acceptor                  listens
//   link, buffers, probes     carry bytes on a socket, and watch the peer
//   rings, ring, segment      memory shared within a host
//   wire                      the greetings, and the names of that memory

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "weft/tcp/engine.h"
#include "weft/tcp/rings.h"
#include "weft/tcp/segment.h"
#include "weft/tcp/wire.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/host/sharing.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"

namespace weft::tcp {
namespace {

class SharedRegion final : public backend::Region {
 public:
  SharedRegion(Segment segment, Access access)
      : segment_(std::move(segment)), writable_(access != Access::kRead) {}

  std::string PackKey() const override {
    return Key{segment_.name(), writable_}.Encode();
  }

 private:
  const Segment segment_;
  const bool writable_;
};

class MappedRegion final : public backend::RemoteRegion {
 public:
  MappedRegion(Segment segment, uint64_t skip)
      : segment_(std::move(segment)), skip_(skip) {}

  std::byte* mapped() const override { return segment_.data() + skip_; }

 private:
  const Segment segment_;
  const uint64_t skip_;
};

class Fabric final : public backend::Fabric, private internal::Sharing {
 public:
  explicit Fabric(const TransportOptions& options)
      : options_(options),
        domain_(options.ucx.shared_memory ? SharedMemoryDomain() : 0) {}

  bool has_rdma() const override { return false; }
  std::string Describe() const override {
    return domain_ == 0 ? "TCP" : "TCP and shared memory";
  }

  absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine() override {
    return tcp::CreateEngine(options_);
  }

  absl::StatusOr<std::unique_ptr<backend::Region>> Register(
      std::span<std::byte> /*memory*/, bool /*writable*/,
      Access /*access*/) override {
    return nullptr;
  }

  backend::SharedMemory AllocateShared(size_t size, Access access) override {
    std::optional<Segment> segment;
    if (domain_ != 0) segment = Segment::Create(size);
    if (!segment) return {};
    std::byte* const data = segment->data();
    return {std::make_unique<SharedRegion>(*std::move(segment), access), data};
  }

  Sharing* sharing() override { return domain_ == 0 ? nullptr : this; }

 private:
  uint64_t domain() const override { return domain_; }

  std::unique_ptr<internal::Rings> CreateRings() override {
    return tcp::CreateRings();
  }

  std::unique_ptr<backend::RemoteRegion> Map(std::string_view packed,
                                             uint64_t skip,
                                             uint64_t size) override {
    const std::optional<Key> key = Key::Decode(packed);
    if (!key || key->segment.size != skip + size) return nullptr;
    std::optional<Segment> segment =
        Segment::Attach(key->segment, key->writable);
    if (!segment) return nullptr;
    return std::make_unique<MappedRegion>(*std::move(segment), skip);
  }

  const TransportOptions& options_;
  const uint64_t domain_;
};

absl::StatusOr<std::unique_ptr<backend::Fabric>> CreateFabric(
    const TransportOptions& options) {
  return std::make_unique<Fabric>(options);
}

[[maybe_unused]] const bool registered =
    backend::RegisterBackend({.name = "tcp", .create = &CreateFabric});

}  // namespace
}  // namespace weft::tcp
