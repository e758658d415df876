// Checks lists of pieces and pages, and writes them as the kernels' tables.
//
// A kernel that faults ruins its context, with all of the program's work in it.
// So each range is held against what the driver knows, in the current context.

#ifndef WEFT_CUDA_GATHER_TABLE_H_
#define WEFT_CUDA_GATHER_TABLE_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/cuda/gather_ptx.h"

namespace weft::cuda {

struct Piece {
  void* to;
  const void* from;
  size_t size;
};

struct Layer {
  const void* data;
  size_t size;
};

// One side of a copy. Page i of a layer is at i * stride.
struct PageList {
  absl::Span<const Layer> layers;  // The same indices apply to every layer.
  absl::Span<const uint32_t> indices;
  size_t stride = 0;  // 0: the page size.
};

// The most in one call, and the table that holds any such call.
inline constexpr size_t kMaxPieces = 16384;
inline constexpr size_t kMaxLayers = 4096;
inline constexpr size_t kMaxIndices = 32768;
inline constexpr size_t kMaxTableSize = 512 << 10;

template <class Arguments>
struct Table {
  Arguments arguments;  // Its addresses are offsets in the table.
  size_t size;
};

// `table` has kMaxTableSize bytes, aligned to 16. Copier lists the errors.
absl::StatusOr<Table<RunsArguments>> WritePieces(absl::Span<const Piece> pieces,
                                                 std::byte* table);
absl::StatusOr<Table<PagesArguments>> WritePages(const PageList& to,
                                                 const PageList& from,
                                                 size_t page_size,
                                                 std::byte* table);

}  // namespace weft::cuda

#endif  // WEFT_CUDA_GATHER_TABLE_H_
