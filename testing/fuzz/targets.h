// The bodies of the fuzzers. Each takes any bytes, and aborts on a finding.

#ifndef WEFT_TESTING_FUZZ_TARGETS_H_
#define WEFT_TESTING_FUZZ_TARGETS_H_

#include <span>
#include <string>
#include <string_view>

namespace weft::testing::fuzz {

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  std::string (*sample)();  // A well-formed input to mutate.
};

std::span<const Target> Targets();

}  // namespace weft::testing::fuzz

#endif  // WEFT_TESTING_FUZZ_TARGETS_H_
