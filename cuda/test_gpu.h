// What the tests of cuda/ share. It plays the program, and so calls the driver
// for itself and not through the code under test.

#ifndef WEFT_CUDA_TEST_GPU_H_
#define WEFT_CUDA_TEST_GPU_H_

#include <cuda.h>
#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "weft/cuda/driver.h"
#include "weft/cuda/pointer.h"

// Any function of the driver, as in CU(cuMemAlloc)(&address, size).
#define CU(name)                       \
  reinterpret_cast<decltype(&::name)>( \
      dlsym(::weft::cuda::driver().library, WEFT_CUDA_SYMBOL(name)))
#define MUST_CU(name, ...) \
  ::weft::cuda::Must(::weft::cuda::ToStatus(CU(name)(__VA_ARGS__), #name))

// A test in a process of its own, since CUDA does not survive a fork. It starts
// with no context current, and is skipped where there is no GPU.
#define GPU_TEST(suite, name)                                \
  void suite##name();                                        \
  TEST(suite, name) { ::weft::cuda::RunOnGpu(suite##name); } \
  void suite##name()

namespace weft::cuda {

using Location = std::source_location;

inline constexpr size_t kMiB = 1 << 20;

// Calls `test` in a child, which has not loaded the driver yet. Without a GPU
// it skips, or fails if WEFT_TEST_REQUIRE_GPU is set.
void RunOnGpu(const std::function<void()>& test);

// These end the test's process on an error.
void Must(const absl::Status& status, Location at = Location::current());
template <class T>
T Must(absl::StatusOr<T> result, Location at = Location::current()) {
  Must(result.status(), at);
  return *std::move(result);
}

// The status, as ToString gives it, contains `code` and `text`.
void ExpectError(const absl::Status& status, std::string_view code,
                 std::string_view text = "", Location at = Location::current());

// The primary context of device 0.
CUcontext Gpu();

// Memory that lasts as long as the process. kVirtual has a mapping for each
// 2 MiB, and then as much again that is only reserved.
std::byte* Allocate(PointerKind kind, size_t size);

// Each byte depends on the seed and on its position.
std::string Noise(size_t size, uint64_t seed);
void Write(void* to, std::string_view bytes);
// On failure, it names the first wrong byte.
::testing::AssertionResult Holds(const void* memory, std::string_view bytes);

// A program's stream and kernels.
class Program {
 public:
  Program();

  CUstream stream() const { return stream_; }

  // Starts a kernel that runs until Stop, or for `milliseconds`.
  void Spin(uint64_t milliseconds = 5000);
  bool spinning() const;
  void Stop();
  // Starts a kernel that ends as a failed assertion does.
  void Fail();

  // Copies with a kernel, and waits for it.
  CUresult CopyByKernel(void* to, const void* from, size_t size);

 private:
  CUstream stream_;
  CUfunction spin_;
  CUfunction copy_;
  CUfunction fail_;
  volatile uint32_t* stop_;
};

// Whether `descriptor` becomes readable in time.
bool BecomesReadable(int descriptor, int milliseconds = 4000);

}  // namespace weft::cuda

#endif  // WEFT_CUDA_TEST_GPU_H_
