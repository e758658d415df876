// The model of a peer's memory: what each byte must hold once the one-sided
// operations have taken effect in the order of their calls.

#ifndef WEFT_TESTING_MODEL_SHADOW_MEMORY_H_
#define WEFT_TESTING_MODEL_SHADOW_MEMORY_H_

#include <cstddef>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/transport/memory.h"

namespace weft::testing::model {

struct Effect;

// Memory behind one key.
struct Target {
  // Copies the real bytes, wherever a grant has scattered them.
  std::string Read(size_t offset, size_t length) const;

  std::vector<char> backing;  // Empty if the handle owns the memory.
  std::vector<std::span<char>> segments;
  MemoryHandle handle;
  Grant grant;
  RemoteKey key;
  bool granted = false;  // Still, once the grant has gone.
  bool revoked = false;

  std::string expected;
  std::vector<const Effect*> authors;  // Of each byte; null at first.
};

// One piece of an operation.
struct Touch {
  Target* target;
  size_t offset;
  std::span<char> local;

  // What a read must find, and who wrote that.
  std::string found = {};
  std::vector<const Effect*> authors = {};
};

struct Effect {
  enum class Kind { kPut, kGet, kAtomic };

  Kind kind;
  std::vector<Touch> touches;
  bool posted = false;
  bool late = false;      // It came after a revocation, so it must fail.
  bool doubtful = false;  // It was cancelled, or depends on one that was.
  bool settled = false;   // It is known to be over.
};

// The one-sided operations of one endpoint.
class ShadowMemory {
 public:
  // Whether the result would depend on an order that nothing promises.
  bool Races(const Effect& effect) const;
  void Fence() { fenced_ = effects_.size(); }

  // Notes what `effect` reads, and that a put stores its local bytes.
  Effect& Add(Effect effect);
  // Notes what an atomic that was just added stores.
  static void Store(Effect& effect, const Touch& touch, std::string_view bytes);
  void Doubt(Effect& effect);

  size_t size() const { return effects_.size(); }
  bool MayStillUse(const Target& target) const;

  // Each ends the test if the real memory disagrees.
  static void Succeeded(Effect& effect);
  static void ExpectLanded(const Effect& effect);
  // A send has arrived that came after the first `count` effects.
  void ExpectPutsVisible(size_t count);
  // A Flush after them has succeeded. Returns the posted puts' buffers.
  std::vector<std::span<char>> Flushed(size_t count);

 private:
  std::deque<Effect> effects_;
  size_t fenced_ = 0;
  size_t visible_ = 0;
  size_t flushed_ = 0;
};

}  // namespace weft::testing::model

#endif  // WEFT_TESTING_MODEL_SHADOW_MEMORY_H_
