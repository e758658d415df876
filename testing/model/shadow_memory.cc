#include "weft/testing/model/shadow_memory.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/testing/checks.h"

namespace weft::testing::model {
namespace {

using Kind = Effect::Kind;

bool IsDoubtful(const Effect* effect) {
  return effect != nullptr && effect->doubtful;
}

void InheritDoubt(Effect& effect) {
  if (effect.kind != Kind::kAtomic) return;
  const std::vector<const Effect*>& authors = effect.touches[0].authors;
  effect.doubtful |= std::any_of(authors.begin(), authors.end(), IsDoubtful);
}

bool Overlap(const Touch& a, const Touch& b) {
  return a.target == b.target && a.offset < b.offset + b.local.size() &&
         b.offset < a.offset + a.local.size();
}

}  // namespace

std::string Target::Read(size_t offset, size_t length) const {
  std::string bytes;
  for (const std::span<char> segment : segments) {
    const size_t skip = std::min(offset, segment.size());
    offset -= skip;
    bytes.append(segment.data() + skip,
                 std::min(segment.size() - skip, length - bytes.size()));
  }
  return bytes;
}

bool ShadowMemory::Races(const Effect& effect) const {
  for (size_t i = fenced_; i < effects_.size(); ++i) {
    const Effect& other = effects_[i];
    if (other.settled ||
        (other.kind == Kind::kGet && effect.kind == Kind::kGet)) {
      continue;
    }
    for (const Touch& a : other.touches) {
      for (const Touch& b : effect.touches) {
        if (Overlap(a, b)) return true;
      }
    }
  }
  return false;
}

Effect& ShadowMemory::Add(Effect effect) {
  Effect& added = effects_.emplace_back(std::move(effect));
  for (Touch& touch : added.touches) {
    const Target& target = *touch.target;
    const size_t length = touch.local.size();
    added.late |= target.revoked && length > 0;
    if (added.kind == Kind::kPut) {
      Store(added, touch, {touch.local.data(), length});
    } else {
      touch.found = target.expected.substr(touch.offset, length);
      const Effect* const* first = target.authors.data() + touch.offset;
      touch.authors.assign(first, first + length);
    }
  }
  InheritDoubt(added);
  return added;
}

void ShadowMemory::Store(Effect& effect, const Touch& touch,
                         std::string_view bytes) {
  touch.target->expected.replace(touch.offset, bytes.size(), bytes);
  std::fill_n(touch.target->authors.data() + touch.offset, bytes.size(),
              &effect);
}

void ShadowMemory::Doubt(Effect& effect) {
  effect.doubtful = true;
  for (Effect& other : effects_) InheritDoubt(other);
}

bool ShadowMemory::MayStillUse(const Target& target) const {
  for (const Effect& effect : effects_) {
    for (const Touch& touch : effect.touches) {
      if (!effect.settled && touch.target == &target) return true;
    }
  }
  return false;
}

void ShadowMemory::Succeeded(Effect& effect) {
  effect.settled = true;
  ExpectLanded(effect);
  for (const Touch& touch : effect.touches) {
    if (std::equal(touch.found.begin(), touch.found.end(),
                   touch.local.begin())) {
      continue;
    }
    for (size_t i = 0; i < touch.found.size(); ++i) {
      if (touch.local[i] != touch.found[i] && !IsDoubtful(touch.authors[i])) {
        Fail("A read is wrong at offset " + std::to_string(touch.offset + i));
      }
    }
  }
}

void ShadowMemory::ExpectLanded(const Effect& effect) {
  if (effect.late) Fail("An access through a revoked key succeeded");
  if (effect.kind == Kind::kGet ||
      (effect.kind == Kind::kAtomic && effect.doubtful)) {
    return;
  }
  for (const Touch& touch : effect.touches) {
    const Target& target = *touch.target;
    if (target.revoked) continue;
    const std::string real = target.Read(touch.offset, touch.local.size());
    if (target.expected.compare(touch.offset, real.size(), real) == 0) continue;
    for (size_t i = 0, at = touch.offset; i < real.size(); ++i, ++at) {
      if (target.authors[at] == &effect && real[i] != target.expected[at]) {
        Fail("A write has not landed at offset " + std::to_string(at));
      }
    }
  }
}

void ShadowMemory::ExpectPutsVisible(size_t count) {
  for (; visible_ < count; ++visible_) {
    const Effect& effect = effects_[visible_];
    if (effect.kind == Kind::kPut && !effect.doubtful) ExpectLanded(effect);
  }
}

std::vector<std::span<char>> ShadowMemory::Flushed(size_t count) {
  std::vector<std::span<char>> buffers;
  for (; flushed_ < count; ++flushed_) {
    Effect& effect = effects_[flushed_];
    effect.settled = true;
    if (!effect.doubtful) ExpectLanded(effect);
    if (effect.posted) buffers.push_back(effect.touches[0].local);
  }
  return buffers;
}

}  // namespace weft::testing::model
