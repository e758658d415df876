#include "weft/transport/internal/host/copy.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace weft::internal {
namespace {

constexpr size_t kLine = 64;
// A line that a move shares with other bytes cannot be streamed. Below this
// size, two such lines cost more than streaming saves.
constexpr size_t kMinRaggedStream = 256;
// From this size on, the processor fetches ahead well enough by itself.
constexpr size_t kMinUnaided = size_t{64} << 10;

// A set of instructions moves one line: by Copy to anywhere, and by Stream to
// the start of a line, past the caches. Drain orders what was streamed.
struct Portable {
  static void Copy(std::byte* to, const std::byte* from) {
    std::memcpy(to, from, kLine);
  }
  static void Stream(std::byte* to, const std::byte* from) { Copy(to, from); }
  static void Drain() {}
};

#if defined(__x86_64__)

struct Avx2 {
  [[gnu::target("avx2")]] static __m256i Load(const std::byte* from) {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  }
  [[gnu::target("avx2")]] static void Copy(std::byte* to,
                                           const std::byte* from) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), Load(from));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + 32), Load(from + 32));
  }
  [[gnu::target("avx2")]] static void Stream(std::byte* to,
                                             const std::byte* from) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to), Load(from));
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + 32), Load(from + 32));
  }
  static void Drain() { _mm_sfence(); }
};

struct Avx512 {
  [[gnu::target("avx512f")]] static void Copy(std::byte* to,
                                              const std::byte* from) {
    _mm512_storeu_si512(to, _mm512_loadu_si512(from));
  }
  [[gnu::target("avx512f")]] static void Stream(std::byte* to,
                                                const std::byte* from) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to),
                        _mm512_loadu_si512(from));
  }
  static void Drain() { _mm_sfence(); }
};

#elif defined(__aarch64__)

struct Neon {
  static uint8x16x4_t Load(const std::byte* from) {
    return vld1q_u8_x4(reinterpret_cast<const uint8_t*>(from));
  }
  static void Copy(std::byte* to, const std::byte* from) {
    vst1q_u8_x4(reinterpret_cast<uint8_t*>(to), Load(from));
  }
  static void Stream(std::byte* to, const std::byte* from) {
    const uint8x16x4_t line = Load(from);
    asm("stnp %q1, %q2, [%0]\n\tstnp %q3, %q4, [%0, #32]"
        :
        : "r"(to), "w"(line.val[0]), "w"(line.val[1]), "w"(line.val[2]),
          "w"(line.val[3])
        : "memory");
  }
  // Arm's barriers order these stores as they do all others.
  static void Drain() {}
};

#endif

uintptr_t Address(const std::byte* memory) {
  return reinterpret_cast<uintptr_t>(memory);
}

size_t ToNextLine(const std::byte* memory) { return -Address(memory) % kLine; }

// An address that may lie outside any object, which a prefetch does not mind.
const void* Hint(uintptr_t address) {
  return reinterpret_cast<const void*>(address);  // NOLINT(*-int-to-ptr)
}

void CopyShort(std::byte* to, const std::byte* from, size_t size) {
  if (size != sizeof(uint64_t)) return CopyBytes(to, from, size);
  uint64_t word;
  if (Address(from) % sizeof(word) == 0) {
    word = __atomic_load_n(reinterpret_cast<const uint64_t*>(from),
                           __ATOMIC_ACQUIRE);
  } else {
    std::memcpy(&word, from, sizeof(word));
  }
  if (Address(to) % sizeof(word) == 0) {
    __atomic_store_n(reinterpret_cast<uint64_t*>(to), word, __ATOMIC_RELEASE);
  } else {
    std::memcpy(to, &word, sizeof(word));
  }
}

// Every store but the first and the last fills a line.
template <class Set>
void CopyOne(std::byte* to, const std::byte* from, size_t size) {
  Set::Copy(to, from);
  size_t at = kLine - Address(to) % kLine;
  for (; at + 4 * kLine <= size; at += 4 * kLine) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4 * kLine; i += kLine) {
      Set::Copy(to + at + i, from + at + i);
    }
  }
  for (; at + kLine < size; at += kLine) Set::Copy(to + at, from + at);
  if (at < size) Set::Copy(to + size - kLine, from + size - kLine);
}

// The same, and for each line it fetches one that is kLookAhead further on:
// in this move, or else in `next`.
template <class Set, bool kStream>
void CopyFetching(const Move move, const Move next) {
  const size_t head = ToNextLine(move.to);
  size_t at = head;
  const auto lines = [&](size_t end, uintptr_t to, uintptr_t from) {
    for (; at + kLine <= end; at += kLine) {
      __builtin_prefetch(Hint(from + at));
      if constexpr (kStream) {
        Set::Stream(move.to + at, move.from + at);
      } else {
        __builtin_prefetch(Hint(to + at), /*rw=*/1);
        Set::Copy(move.to + at, move.from + at);
      }
    }
  };
  if (((Address(next.to) | next.size) % kLine) != 0) {
    __builtin_prefetch(next.to, /*rw=*/1);
    __builtin_prefetch(Hint(Address(next.to) + next.size - 1), /*rw=*/1);
  }
  __builtin_prefetch(next.from);
  __builtin_prefetch(Hint(Address(next.from) + next.size - 1));

  if (head != 0) {
    kStream ? CopyShort(move.to, move.from, head)
            : Set::Copy(move.to, move.from);
  }
  const size_t own = move.size - std::min(move.size, kLookAhead);
  lines(own, Address(move.to) + kLookAhead, Address(move.from) + kLookAhead);
  lines(move.size, Address(next.to) - own, Address(next.from) - own);
  if (at == move.size) return;
  if constexpr (kStream) {
    CopyShort(move.to + at, move.from + at, move.size - at);
  } else {
    Set::Copy(move.to + move.size - kLine, move.from + move.size - kLine);
  }
}

template <class Set>
void CopyAll(std::span<const Move> moves, size_t count, bool streaming) {
  if (count == 0) return;
  // The moves of a list tend to be alike.
  const size_t ahead = std::max<size_t>(
      kLookAhead / std::max(moves[count / 2].size, 2 * kLine), 1);
  for (size_t i = 0; i < count; ++i) {
    const Move& move = moves[i];
    const Move& next = moves[std::min(i + ahead, moves.size() - 1)];
    if (move.size < kLine) {
      CopyShort(move.to, move.from, move.size);
    } else if (streaming && (move.size >= kMinRaggedStream ||
                             (Address(move.to) | move.size) % kLine == 0)) {
      CopyFetching<Set, true>(move, next);
    } else if (move.size >= kMinUnaided) {
      CopyLarge(move.to, move.from, move.size);
    } else {
      CopyFetching<Set, false>(move, next);
    }
  }
  if (streaming) Set::Drain();
}

// A template cannot take its target from its argument. Flattening it into a
// function that has one comes to the same.
#define WEFT_COPIER(Set, ...)                                      \
  [[gnu::flatten, __VA_ARGS__]] void CopyOneBy##Set(               \
      std::byte* to, const std::byte* from, size_t size) {         \
    CopyOne<Set>(to, from, size);                                  \
  }                                                                \
  [[gnu::flatten, __VA_ARGS__]] void CopyAllBy##Set(               \
      std::span<const Move> moves, size_t count, bool streaming) { \
    CopyAll<Set>(moves, count, streaming);                         \
  }                                                                \
  constexpr Copier k##Set = {#Set, CopyOneBy##Set, CopyAllBy##Set}

WEFT_COPIER(Portable, gnu::hot);
#if defined(__x86_64__)
WEFT_COPIER(Avx2, gnu::target("avx2,prfchw"));
WEFT_COPIER(Avx512, gnu::target("avx512f,prfchw"));
#elif defined(__aarch64__)
WEFT_COPIER(Neon, gnu::hot);
#endif

// The best is the first that is passed to `take`.
template <class Take>
void ForEachCopier(Take take) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool wide = __builtin_cpu_supports("avx512f");
  // Before Ice Lake, which brought VBMI2, AVX-512 lowers the core's clock.
  const bool costless = __builtin_cpu_supports("avx512vbmi2");
  if (wide && costless) take(kAvx512);
  if (__builtin_cpu_supports("avx2")) take(kAvx2);
  if (wide && !costless) take(kAvx512);
#elif defined(__aarch64__)
  take(kNeon);
#endif
  take(kPortable);
}

// A static with a guard could be locked for ever in a forked child.
const Copier& Best() {
  static constinit std::atomic<const Copier*> chosen = nullptr;
  const Copier* best = chosen.load(std::memory_order_relaxed);
  if (best == nullptr) [[unlikely]] {
    ForEachCopier([&](const Copier& copier) {
      if (best == nullptr) best = &copier;
    });
    chosen.store(best, std::memory_order_relaxed);
  }
  return *best;
}

}  // namespace

std::vector<Copier> Copiers() {
  std::vector<Copier> all;
  ForEachCopier([&](const Copier& copier) { all.push_back(copier); });
  return all;
}

[[gnu::noinline]] void CopyLarge(std::byte* to, const std::byte* from,
                                 size_t size) {
  // Elsewhere `rep movsb` is the fastest, as it reads no line that it fills.
  const size_t distance = (Address(to) - Address(from)) % 4096;
  if (distance == 0 || distance >= 4 * kLine) {
    std::memcpy(to, from, size);
  } else {
    Best().copy(to, from, size);
  }
}

void CopyList(std::span<const Move> moves, size_t count, bool streaming) {
  Best().copy_list(moves, count, streaming);
}

}  // namespace weft::internal
