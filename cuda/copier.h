// Copies to and from device memory, beside the program's own work on the GPU.
//
//   absl::StatusOr<Copier::Ticket> ticket = copier->CopyPages(to, from, 32768);
//   ...
//   absl::StatusOr<Copier::Ticket> finished = copier->Poll();
//   if (*finished >= *ticket) ...  // a kernel launched now sees every byte
//
// A copier is one stream: its copies run in order, and wait for no other
// stream, not even the default one. To overlap two directions, use two.

#ifndef WEFT_CUDA_COPIER_H_
#define WEFT_CUDA_COPIER_H_

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/cuda/buffer.h"
#include "weft/cuda/gather_table.h"
#include "weft/cuda/handles.h"
#include "weft/cuda/waker.h"
#include "weft/transport/internal/base/fork.h"

namespace weft::cuda {

// For one thread at a time, whose current context it leaves as it was. It holds
// 2 MiB of pinned memory and 512 KiB of the device's, and allocates no more.
class Copier {
 public:
  // Copies are numbered from 1.
  using Ticket = uint64_t;

  static constexpr size_t kMaxUnfinished = 128;

  // Creating and destroying a copier may wait for all kernels of `context`, so
  // make it early and keep it. The destructor waits for the copier's copies.
  static absl::StatusOr<std::unique_ptr<Copier>> Create(CUcontext context);
  ~Copier();

  // Each of these three starts a copy, whose memory is in use until it has
  // finished. Lists are free on return. No target may overlap a source or
  // another target. After an error, nothing of that copy is running.
  // ResourceExhausted unless has_room().

  // Between any two kinds of memory. If one is plain host memory, or neither is
  // on a device, the call may block until this copy and those before it end.
  absl::StatusOr<Ticket> Copy(void* to, const void* from, size_t size);

  // One kernel each, for any alignment. FailedPrecondition for memory that this
  // GPU cannot reach, such as plain host memory. OutOfRange for a range outside
  // its layer or allocation; only Classify finds the holes in kVirtual memory.
  // InvalidArgument for unequal lists, or beyond the limits in gather_table.h.
  absl::StatusOr<Ticket> CopyPieces(absl::Span<const Piece> pieces);
  absl::StatusOr<Ticket> CopyPages(const PageList& to, const PageList& from,
                                   size_t page_size);

  // Whether another copy of any size may start. Poll and Wait make room.
  bool has_room() const;
  bool idle() const { return finished_ == started_; }

  // The last copy that has finished, or 0. It never blocks, and calls no driver
  // when idle. An error means that the context is lost, as it is once any
  // kernel in it has faulted.
  absl::StatusOr<Ticket> Poll();

  // Blocks until that copy has finished. A started copy cannot be withdrawn, so
  // this is how to cancel one.
  absl::Status Wait(Ticket ticket);

  // Has `waker` wake once Poll has something new. Call it before each sleep,
  // always with the same waker; it does nothing when idle.
  absl::Status WakeOnProgress(const Waker& waker);

 private:
  struct Slot {
    EventHandle event;
    uint64_t tables_end = 0;  // `tables_written_` once its copy had started.
  };

  explicit Copier(CUcontext context) : context_(context) {}

  absl::Status SetUp();
  Slot& slot(Ticket ticket) { return slots_[ticket % kMaxUnfinished]; }
  void FinishUpTo(Ticket ticket);

  template <class Function>
  absl::StatusOr<Ticket> Start(Function enqueue);
  uint64_t NextTablePosition() const;
  std::byte* NextTable() const;
  absl::StatusOr<CUdeviceptr> SendTable(size_t size, uint64_t runs);
  absl::Status Launch(CUfunction kernel, uint64_t runs, void* arguments);

  CUcontext context_;
  internal::ForkStamp stamp_;

  ModuleHandle module_;
  CUfunction runs_kernel_ = nullptr;
  CUfunction pages_kernel_ = nullptr;

  // A ring of the unfinished copies' tables. Positions in it never wrap.
  PinnedBuffer tables_;
  uint64_t tables_written_ = 0;
  uint64_t tables_freed_ = 0;
  // One is enough, as the next upload follows the kernel that reads it.
  DeviceBuffer device_table_;

  StreamHandle stream_;
  StreamHandle wake_stream_;  // On `stream_`, a wake would hold up copies.
  std::array<Slot, kMaxUnfinished> slots_;
  Ticket started_ = 0;
  Ticket finished_ = 0;
  Ticket wakes_at_ = 0;
};

}  // namespace weft::cuda

#endif  // WEFT_CUDA_COPIER_H_
