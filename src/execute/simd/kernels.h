// The host's kernels. One source is built for each SIMD level, and the level is chosen at run time.
// All levels give the same bits, except that a matmul of fp32 operands fuses its multiply-adds
// wherever the host can.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/math_op.h"
#include "support/shape.h"

namespace piton::simd {

// A kernel may read this far past the end of an input, and never writes past an output.
inline constexpr int64_t kOverRead = 128;

// Rows of contiguous elements. Pitches count bytes.
struct Rows {
  std::byte* out = nullptr;
  std::array<const std::byte*, 3> in{};
  int64_t length = 1;
  int64_t count = 1;
  int64_t out_pitch = 0;
  std::array<int64_t, 3> in_pitch{};
  std::array<bool, 3> repeats{};  // the input has one element for each row
};

// A dense row-major product. `c` holds floats, or int32 where `is_integer`.
struct Product {
  const float* a;
  const float* b;
  std::byte* c;
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t c_pitch;  // in elements
  bool accumulates;
  bool is_integer;
};

using RowKernel = void (*)(const Rows& rows);
using ScalarKernel = void (*)(int64_t* out, const int64_t* a, const int64_t* b, const int64_t* c);
using ReduceKernel = void (*)(std::byte* out, const std::byte* in, const AxisSplit& extents);
using ScanKernel = void (*)(std::byte* out, const std::byte* in, const AxisSplit& extents,
                            bool reverse);

// `from` is the type of the last operand. A look-up gives null where there is no such kernel.
struct Kernels {
  std::string_view level;
  RowKernel (*elementwise)(MathOp op, DType from, DType to);
  ReduceKernel (*reduce)(MathOp op, DType dtype);
  ScanKernel (*scan)(MathOp op, DType dtype);
  // Pitches count bytes.
  void (*copy_rows)(std::byte* to, int64_t to_pitch, const std::byte* from, int64_t from_pitch,
                    int64_t bytes, int64_t rows);
  void (*multiply)(const Product& product);
  // out[j][i] = in[i][j] for 4-byte elements; pitches count elements.
  void (*transpose)(std::byte* out, const std::byte* in, int64_t rows, int64_t columns,
                    int64_t out_pitch, int64_t in_pitch);
};

// The levels that this host can run, best first.
const std::vector<const Kernels*>& available_kernels();
// The best level, or the one that the environment variable PITON_SIMD names.
const Kernels& default_kernels();

// For the common integer ops on registers; the others go through a RowKernel.
ScalarKernel scalar_kernel(MathOp op, DType from, DType to);

}  // namespace piton::simd
