// The model test: seeded random sequences of every operation between two
// workers of one thread, checked against a model of their memories and lanes.
//
//   WEFT_MODEL_SEED=N        Replays one seed, and prints each step.
//   WEFT_MODEL_FIRST_SEED=N  Where a run starts; 1 by default.
//   WEFT_MODEL_SECONDS=N     How long it goes on; see Scaled for the default.
//
// A seed fixes every call. On the in-memory backend it fixes every event too,
// except for what the core's own timers do.

#ifndef WEFT_TESTING_MODEL_MODEL_H_
#define WEFT_TESTING_MODEL_MODEL_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "weft/transport/options.h"

namespace weft::testing::model {

struct Rules {
  TransportOptions options;
  bool lossy = false;  // Whether the backend may refuse or fail by itself.
  // Whether rails may fail. That loses an atomic's answer, and nothing else.
  bool rails_fail = false;
  // If set, it is called now and then with a random number, to harm or mend a
  // rail. One that it cuts may stall a cancel.
  std::function<void(uint64_t)> disturb = {};
  // Where they are not the configuration's, or those of `options`.
  std::string host = {};
  std::vector<std::string> diallers_interfaces = {};
};

// Plays one connection's life, and returns how many operations it started.
size_t PlayEpisode(uint64_t seed, const Rules& rules);

// The body of a TEST: calls `play` with seed after seed. If that fails, hangs
// or crashes, it reports the seed.
void PlaySeeds(size_t (*play)(uint64_t seed));

}  // namespace weft::testing::model

#endif  // WEFT_TESTING_MODEL_MODEL_H_
