#include "weft/tools/bench/work.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

namespace weft::bench {
namespace {

// Large transfers reuse one buffer, as in perftest and ucx_perftest.
constexpr size_t kLap = size_t{1} << 20;
constexpr size_t kPage = 4096;

uint64_t Pattern(uint64_t seed, size_t offset) {
  return ((seed << 40) + offset + 1) * 0x9e3779b97f4a7c15;
}

// The offset in `bytes` of the first word that differs from `expected(offset)`.
template <class Expected>
std::optional<size_t> Mismatch(std::span<const std::byte> bytes,
                               Expected expected) {
  for (size_t offset = 0; offset < bytes.size(); offset += 8) {
    uint64_t word;
    std::memcpy(&word, &bytes[offset], 8);
    if (word != expected(offset)) return offset;
  }
  return std::nullopt;
}

size_t OffsetAt(Role role, Place place) {
  return role == Role::kInitiator ? place.local : place.remote;
}

}  // namespace

std::optional<Kind> ParseKind(std::string_view name) {
  static constexpr std::pair<std::string_view, Kind> kNames[] = {
      {"put", Kind::kPut},
      {"get", Kind::kGet},
      {"posted-put", Kind::kPostedPut},
      {"put-batch", Kind::kPutBatch},
      {"get-batch", Kind::kGetBatch},
      {"put-pages", Kind::kPutPages},
      {"get-pages", Kind::kGetPages},
      {"put-cache", Kind::kPutCache},
      {"post-pages", Kind::kPostPages},
      {"post-batch", Kind::kPostBatch},
      {"stream", Kind::kStream},
      {"messages", Kind::kMessages},
      {"stream-echo", Kind::kStreamEcho},
      {"message-echo", Kind::kMessageEcho},
      {"behind-get", Kind::kBehindGet},
      {"behind-stream", Kind::kBehindStream},
      {"ahead-of-put", Kind::kAheadOfPut},
      {"ahead-of-send", Kind::kAheadOfSend},
      {"get-behind-get", Kind::kGetBehindGet},
  };
  for (const auto& [known, kind] : kNames) {
    if (known == name) return kind;
  }
  return std::nullopt;
}

Work::Work(Kind kind, size_t size, size_t count, size_t skew)
    : kind_(kind),
      size_(size),
      skew_(skew),
      slots_(scattered() ? count : std::clamp<size_t>(kLap / size, 1, count)),
      places_(count) {
  if (!scattered()) {
    for (size_t i = 0; i < count; ++i) {
      places_[i] = {i % slots_ * size, i % slots_ * size};
    }
    return;
  }
  // A gap follows each piece, so no two can merge. The seed is fixed because
  // both processes, and all sides, must agree on the order.
  std::vector<size_t> order(count / layers());
  std::iota(order.begin(), order.end(), 0);
  std::minstd_rand random(1);
  for (size_t Place::* end : {&Place::local, &Place::remote}) {
    std::shuffle(order.begin(), order.end(), random);
    for (size_t i = 0; i < count; ++i) {
      const size_t page = i % order.size();
      places_[i].*end = (i - page + order[page]) * 2 * size;
    }
  }
  for (Place& place : places_) place.local += skew;
}

size_t Work::layers() const {
  if (kind_ == Kind::kPutCache) return kCacheLayers;
  const bool paged = kind_ == Kind::kPutPages || kind_ == Kind::kGetPages;
  return paged && places_.size() % kLayers == 0 ? kLayers : 1;
}

bool Work::one_sided() const {
  return kind_ == Kind::kPut || kind_ == Kind::kGet ||
         kind_ == Kind::kPostedPut || kind_ == Kind::kGetBehindGet ||
         scattered();
}

bool Work::scattered() const {
  return kind_ >= Kind::kPutBatch && kind_ <= Kind::kPostBatch;
}

bool Work::echoed() const {
  return kind_ == Kind::kStreamEcho || kind_ == Kind::kMessageEcho;
}

bool Work::pulls() const {
  return kind_ == Kind::kGet || kind_ == Kind::kGetBatch ||
         kind_ == Kind::kGetPages || kind_ == Kind::kBehindGet ||
         kind_ == Kind::kGetBehindGet;
}

size_t Work::echo_offset() const { return (size_ + kPage - 1) / kPage * kPage; }

size_t Work::footprint() const {
  if (echoed()) return echo_offset() + size_;
  return scattered() ? 2 * lap() + skew_ : lap();
}

void Work::Fill(Role role, uint64_t seed, std::span<std::byte> memory) const {
  if (!IsSource(role) || echoed()) std::memset(memory.data(), 0, footprint());
  if (!IsSource(role)) return;
  for (const Place place : places().first(slots_)) {
    const size_t start = OffsetAt(role, place);
    for (size_t offset = start; offset < start + size_; offset += 8) {
      const uint64_t word = Pattern(seed, offset);
      std::memcpy(&memory[offset], &word, 8);
    }
  }
}

std::optional<size_t> Work::FindDamage(
    Role role, uint64_t seed, std::span<const std::byte> memory) const {
  if (IsSource(role) && !echoed()) return std::nullopt;
  for (const Place place : places().first(slots_)) {
    const size_t from = pulls() ? place.remote : place.local;
    const size_t to = IsSource(role) ? echo_offset() : OffsetAt(role, place);
    const auto sent = [&](size_t i) { return Pattern(seed, from + i); };
    if (auto at = Mismatch(memory.subspan(to, size_), sent)) return to + *at;
    if (!scattered()) continue;
    const size_t gap = to + size_;
    const auto zero = [](size_t) { return uint64_t{0}; };
    if (auto at = Mismatch(memory.subspan(gap, size_), zero)) return gap + *at;
  }
  return std::nullopt;
}

}  // namespace weft::bench
