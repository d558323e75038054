// This is the interface to the host's SIMD kernels. One source is compiled for each SIMD level
// (baseline, AVX2 and AVX-512), and the level is chosen at run time. All levels give the same bits,
// except that a matmul of fp32 operands uses fused multiply-adds wherever the host has them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/math_op.h"
#include "support/shape.h"

namespace piton::simd {

// A kernel may read this many bytes past the end of an input. It never writes past an output.
inline constexpr int64_t kOverRead = 128;

// These are the operands of an elementwise kernel: `count` rows of `length` contiguous elements.
// Pitches are in bytes.
struct Rows {
  std::byte* out = nullptr;
  std::array<const std::byte*, 3> in{};
  int64_t length = 1;
  int64_t count = 1;
  int64_t out_pitch = 0;
  std::array<int64_t, 3> in_pitch{};
  std::array<bool, 3> repeats{};  // whether the input is one element that is broadcast along a row
};

// This describes C[m, n] (+)= A[m, k] * B[k, n], where A and B are dense and row-major. `c` holds
// floats, or int32 if `is_integer`.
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

// This is the table of kernels of one SIMD level. The first three functions look up a kernel, and
// return null if there is none for the op and type. `from` is the type of the op's last operand.
struct Kernels {
  std::string_view level;
  RowKernel (*elementwise)(MathOp op, DType from, DType to);
  ReduceKernel (*reduce)(MathOp op, DType dtype);
  ScanKernel (*scan)(MathOp op, DType dtype);
  // Copies `rows` rows of `bytes` each. Pitches are in bytes.
  void (*copy_rows)(std::byte* to, int64_t to_pitch, const std::byte* from, int64_t from_pitch,
                    int64_t bytes, int64_t rows);
  void (*multiply)(const Product& product);
  // Sets out[j][i] = in[i][j] for 4-byte elements. Pitches are in elements.
  void (*transpose)(std::byte* out, const std::byte* in, int64_t rows, int64_t columns,
                    int64_t out_pitch, int64_t in_pitch);
};

// Returns the levels that this host can run, with the best first.
const std::vector<const Kernels*>& available_kernels();
// Returns the best level, or the one that the environment variable PITON_SIMD names.
const Kernels& default_kernels();

// Returns a fast kernel for a common integer op on registers. For any other op it returns null, and
// the caller uses a `RowKernel`.
ScalarKernel scalar_kernel(MathOp op, DType from, DType to);

}  // namespace piton::simd
