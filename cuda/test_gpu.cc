#include "weft/cuda/test_gpu.h"

#include <cuda.h>
#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/cuda/context.h"
#include "weft/cuda/driver.h"
#include "weft/cuda/pointer.h"
#include "weft/testing/process.h"

namespace weft::cuda {
namespace {

constexpr char kProgramPtx[] = R"(
.version 6.0
.target sm_60
.address_size 64

.visible .entry spin(.param .u64 stop, .param .u64 nanoseconds) {
  .reg .b64 flag, end, now;
  .reg .b32 stopped;
  .reg .pred go_on;
  ld.param.u64 flag, [stop];
  ld.param.u64 end, [nanoseconds];
  mov.u64 now, %globaltimer;
  add.u64 end, end, now;
again:
  ld.volatile.global.u32 stopped, [flag];
  mov.u64 now, %globaltimer;
  setp.lt.u64 go_on, now, end;
  setp.eq.and.u32 go_on, stopped, 0, go_on;
  @go_on bra again;
  ret;
}

.visible .entry fail() { trap; }

.visible .entry copy(.param .u64 to, .param .u64 from, .param .u64 size) {
  .reg .b64 at, end, source, target;
  .reg .b32 block, thread, value;
  .reg .pred idle;
  mov.u32 block, %ctaid.x;
  mov.u32 thread, %tid.x;
  cvt.u64.u32 at, thread;
  mad.wide.u32 at, block, 256, at;
  ld.param.u64 end, [size];
  setp.ge.u64 idle, at, end;
  @idle ret;
  ld.param.u64 source, [from];
  ld.param.u64 target, [to];
  add.u64 source, source, at;
  add.u64 target, target, at;
  ld.global.u8 value, [source];
  st.global.u8 [target], value;
  ret;
}
)";

CUdeviceptr MapVirtual(size_t size) {
  constexpr size_t kMapping = 2 * kMiB;
  size = (size + kMapping - 1) / kMapping * kMapping;
  CUdeviceptr address;
  MUST_CU(cuMemAddressReserve, &address, 2 * size, 0, 0, 0);
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  for (size_t at = 0; at < size; at += kMapping) {
    CUmemGenericAllocationHandle memory;
    MUST_CU(cuMemCreate, &memory, kMapping, &properties, 0);
    MUST_CU(cuMemMap, address + at, kMapping, 0, memory, 0);
  }
  const CUmemAccessDesc access = {properties.location,
                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  MUST_CU(cuMemSetAccess, address, size, &access, 1);
  return address;
}

void SkipWithoutGpu() {
  const absl::Status status = StartDriver();
  if (status.ok()) return;
  if (std::getenv("WEFT_TEST_REQUIRE_GPU") != nullptr) FAIL() << status;
  GTEST_SKIP() << "capability: no GPU: " << status.message();
}

}  // namespace

void RunOnGpu(const std::function<void()>& test) {
  static bool found = false;
  if (!found) testing::RunIsolated(SkipWithoutGpu, absl::Minutes(1));
  if (::testing::Test::IsSkipped() || ::testing::Test::HasFailure()) return;
  found = true;
  testing::RunIsolated(test, absl::Minutes(1));
}

void Must(const absl::Status& status, Location at) {
  if (status.ok()) return;
  GTEST_FAIL_AT(at.file_name(), static_cast<int>(at.line())) << status;
}

void ExpectError(const absl::Status& status, std::string_view code,
                 std::string_view text, Location at) {
  const std::string said = status.ToString();
  if (said.starts_with(code) && said.find(text) != said.npos) return;
  ADD_FAILURE_AT(at.file_name(), static_cast<int>(at.line()))
      << "gave " << said << "\nwanted " << code << ", mentioning " << text;
}

CUcontext Gpu() {
  static const CUcontext context = Must(PrimaryContext(0));
  return context;
}

std::byte* Allocate(PointerKind kind, size_t size) {
  const ContextScope scope(Gpu());
  CUdeviceptr address = 0;
  switch (kind) {
    case PointerKind::kHost:
      address = ToAddress(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
      break;
    case PointerKind::kPinned:
      MUST_CU(cuMemAllocHost, reinterpret_cast<void**>(&address), size);
      break;
    case PointerKind::kManaged:
      MUST_CU(cuMemAllocManaged, &address, size, CU_MEM_ATTACH_GLOBAL);
      break;
    case PointerKind::kDevice:
      MUST_CU(cuMemAlloc, &address, size);
      break;
    case PointerKind::kVirtual:
      address = MapVirtual(size);
      break;
    case PointerKind::kPooled:
      MUST_CU(cuMemAllocAsync, &address, size, nullptr);
      MUST_CU(cuStreamSynchronize, nullptr);
      break;
  }
  return ToPointer(address);
}

std::string Noise(size_t size, uint64_t seed) {
  std::string bytes(size, '\0');
  char* const data = bytes.data();
  for (size_t at = 0; at < size; at += 4) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    const auto word = static_cast<uint32_t>(seed >> 32);
    std::memcpy(data + at, &word, size - at < 4 ? size - at : 4);
  }
  return bytes;
}

void Write(void* to, std::string_view bytes) {
  const ContextScope scope(Gpu());
  MUST_CU(cuMemcpy, ToAddress(to), ToAddress(bytes.data()), bytes.size());
  MUST_CU(cuStreamSynchronize, nullptr);
}

::testing::AssertionResult Holds(const void* memory, std::string_view bytes) {
  const ContextScope scope(Gpu());
  std::string found(bytes.size(), '\0');
  MUST_CU(cuMemcpy, ToAddress(found.data()), ToAddress(memory), found.size());
  if (found == bytes) return ::testing::AssertionSuccess();
  const auto wrong = std::mismatch(found.begin(), found.end(), bytes.begin());
  return ::testing::AssertionFailure()
         << "byte " << wrong.first - found.begin() << " is wrong";
}

Program::Program()
    : stop_(reinterpret_cast<uint32_t*>(Allocate(PointerKind::kPinned, 4))) {
  const ContextScope scope(Gpu());
  MUST_CU(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  CUmodule module;
  MUST_CU(cuModuleLoadData, &module, kProgramPtx);
  MUST_CU(cuModuleGetFunction, &spin_, module, "spin");
  MUST_CU(cuModuleGetFunction, &copy_, module, "copy");
  MUST_CU(cuModuleGetFunction, &fail_, module, "fail");
}

void Program::Spin(uint64_t milliseconds) {
  const ContextScope scope(Gpu());
  *stop_ = 0;
  uint64_t nanoseconds = milliseconds * 1000000;
  void* arguments[] = {&stop_, &nanoseconds};
  MUST_CU(cuLaunchKernel, spin_, 1, 1, 1, 1, 1, 1, 0, stream_, arguments,
          nullptr);
}

bool Program::spinning() const {
  const ContextScope scope(Gpu());
  return CU(cuStreamQuery)(stream_) == CUDA_ERROR_NOT_READY;
}

void Program::Stop() {
  const ContextScope scope(Gpu());
  *stop_ = 1;
  MUST_CU(cuStreamSynchronize, stream_);
}

void Program::Fail() {
  const ContextScope scope(Gpu());
  MUST_CU(cuLaunchKernel, fail_, 1, 1, 1, 1, 1, 1, 0, stream_, nullptr,
          nullptr);
}

CUresult Program::CopyByKernel(void* to, const void* from, size_t size) {
  const ContextScope scope(Gpu());
  void* arguments[] = {&to, &from, &size};
  MUST_CU(cuLaunchKernel, copy_, static_cast<unsigned>(size / 256 + 1), 1, 1,
          256, 1, 1, 0, stream_, arguments, nullptr);
  return CU(cuStreamSynchronize)(stream_);
}

bool BecomesReadable(int descriptor, int milliseconds) {
  pollfd readable = {descriptor, POLLIN, 0};
  return poll(&readable, 1, milliseconds) == 1;
}

}  // namespace weft::cuda
