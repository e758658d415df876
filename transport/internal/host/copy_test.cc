#include "weft/transport/internal/host/copy.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace weft::internal {
namespace {

std::vector<std::byte> Noise(size_t size, uint32_t seed) {
  std::minstd_rand random(seed);
  std::vector<std::byte> bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
  return bytes;
}

class CopyTest : public testing::TestWithParam<Copier> {
 protected:
  enum Way { kAlone, kListed, kStreamed, kWays };

  static void Copy(int way, const Move& move) {
    if (way == kAlone && move.size >= 64) {
      GetParam().copy(move.to, move.from, move.size);
    } else if (way == kAlone) {
      CopyBytes(move.to, move.from, move.size);
    } else {
      GetParam().copy_list({&move, 1}, 1, way == kStreamed);
    }
  }

  // Compares the bytes around the move too.
  void Check(size_t size, size_t to, size_t from) {
    const size_t span = size + to + 128;
    std::memcpy(expected_.data(), background_.data(), span);
    std::memcpy(&expected_[64 + to], &source_[from], size);
    for (int way = kAlone; way < kWays; ++way) {
      std::memcpy(actual_.data(), background_.data(), span);
      Copy(way, {&actual_[64 + to], &source_[from], size});
      if (std::memcmp(actual_.data(), expected_.data(), span) != 0) {
        FAIL() << "way " << way << ": " << size << " B from " << from << " to "
               << to;
      }
    }
  }

  const std::vector<std::byte> source_ = Noise(72'000, 1);
  const std::vector<std::byte> background_ = Noise(72'000, 2);
  std::vector<std::byte> expected_ = background_;
  std::vector<std::byte> actual_ = background_;
};

TEST_P(CopyTest, MatchesMemcpyAtEveryPairOfAlignments) {
  for (const size_t size : {8, 63, 64, 65, 256, 321, 1024, 4096, 4161, 9000}) {
    for (size_t pair = 0; pair < 64 * 64 && !HasFailure(); ++pair) {
      Check(size, pair / 64, pair % 64);
    }
  }
}

TEST_P(CopyTest, MatchesMemcpyAtEverySizeNearAThreshold) {
  for (const size_t first : {0, 200, 400, 950, 4050}) {
    for (size_t size = first; size < first + 200 && !HasFailure(); ++size) {
      for (size_t to = 0; to < 64; ++to) Check(size, to, size % 64);
    }
  }
}

TEST_P(CopyTest, MatchesMemcpyAtEveryDistanceWithinAPage) {
  for (size_t to = 0; to < 4096 && !HasFailure(); to += 16) {
    Check(66'000, to, 0);
  }
}

TEST_P(CopyTest, ReadsNothingOutsideItsSource) {
  const auto page = static_cast<size_t>(getpagesize());
  auto* const memory = static_cast<std::byte*>(
      mmap(nullptr, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(memory + page, page, PROT_READ | PROT_WRITE), 0);
  std::memcpy(memory + page, source_.data(), 1200);
  std::memcpy(memory + 2 * page - 1200, source_.data(), 1200);
  for (size_t size = 1; size <= 1200; ++size) {
    for (const std::byte* from : {memory + page, memory + 2 * page - size}) {
      for (int way = kAlone; way < kWays; ++way) {
        Copy(way, {&actual_[size % 61], from, size});
        ASSERT_EQ(std::memcmp(&actual_[size % 61], from, size), 0);
      }
    }
  }
  munmap(memory, 3 * page);
}

TEST_P(CopyTest, DoesOnlyTheCountedMovesOfAList) {
  std::minstd_rand random(3);
  for (int round = 0; round < 200; ++round) {
    expected_ = actual_ = background_;
    std::vector<Move> moves;
    for (size_t at = 0; at < 18'000; at += moves.back().size + random() % 3) {
      moves.push_back({&actual_[at], &source_[random() % 18'000],
                       random() % (round % 2 == 0 ? 100 : 2000)});
    }
    const size_t count = random() % (moves.size() + 1);
    for (const Move& move : std::span(moves).first(count)) {
      std::memcpy(&expected_[move.to - actual_.data()], move.from, move.size);
    }
    GetParam().copy_list(moves, count, /*streaming=*/round % 4 < 2);
    ASSERT_TRUE(actual_ == expected_) << "round " << round;
  }
}

INSTANTIATE_TEST_SUITE_P(, CopyTest, testing::ValuesIn(Copiers()),
                         [](const auto& info) {
                           return std::string(info.param.name);
                         });

}  // namespace
}  // namespace weft::internal
