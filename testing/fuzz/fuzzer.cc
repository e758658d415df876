// libFuzzer's entry points. WEFT_FUZZ_TARGET names the target, whose sample is
// written to the file WEFT_FUZZ_SAMPLE before the corpus is read.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "weft/testing/fuzz/targets.h"

namespace {

const weft::testing::fuzz::Target& Chosen() {
  const char* name = std::getenv("WEFT_FUZZ_TARGET");
  for (const auto& target : weft::testing::fuzz::Targets()) {
    if (name != nullptr && target.name == name) return target;
  }
  std::fputs("WEFT_FUZZ_TARGET names no target.\n", stderr);
  std::exit(2);
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (const char* path = std::getenv("WEFT_FUZZ_SAMPLE")) {
    std::ofstream(path, std::ios::binary) << Chosen().sample();
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto run = Chosen().run;
  run({reinterpret_cast<const char*>(data), size});
  return 0;
}
