// These are the SIMD kernels for a register-blocked matrix product and for a transpose.
#pragma once

#include "execute/simd/functions.h"

namespace piton::simd {
namespace {  // NOLINT(cert-dcl59-cpp,google-build-namespaces)

// This is the level's widest batch. It has a fused multiply-add if the level does.
using Fused = xsimd::batch<float>;

// A block of C is 6 rows of 2 registers, which takes 12 of the 16 vector registers. AVX-512 has
// twice as many registers, so its blocks are twice as wide.
constexpr int kBlockRows = 6;
constexpr int kBlockRegisters = kRegisterBytes == 64 ? 4 : 2;
constexpr int64_t kPanelWidth = kBlockRegisters * Fused::size;
// A sum of this many products of int8 is still exact in fp32, so integers can use the same code.
constexpr int64_t kPanelDepth = 128;

// A panel is a part of B, packed contiguously and padded with zeros to the full width.
struct Panel {
  alignas(64) std::array<float, kPanelDepth * kPanelWidth> b;
  int64_t depth;
  int64_t width;
};

// Writes or adds one row of sums to C. This is the slow path, for integers and for partial panels.
inline void finish_row(const Product& product, std::byte* c, const float* sums, int64_t width,
                       bool adds) {
  for (int64_t j = 0; j < width; ++j, c += 4) {
    if (product.is_integer) {
      const auto sum = static_cast<uint32_t>(static_cast<int32_t>(sums[j]));
      Element<DType::I32>::store(c, adds ? load_bits<uint32_t>(c) + sum : sum);
    } else {
      Element<DType::F32>::store(c, adds ? load_bits<float>(c) + sums[j] : sums[j]);
    }
  }
}

// Multiplies `kRows` rows of A by one panel, and writes or adds the result to C.
template <int kRows>
[[gnu::noinline]] void multiply_block(const Product& product, const float* a, const Panel& panel,
                                      std::byte* c, bool adds) {
  Fused sums[kRows][kBlockRegisters];  // NOLINT(*-avoid-c-arrays): stays in registers
#pragma GCC unroll 8
  for (auto& row : sums) {
#pragma GCC unroll 4
    for (Fused& sum : row) sum = Fused(0.0F);
  }
  for (int i = 0; i < kRows; ++i) {
    for (int64_t line = 0; line < 4 * kPanelWidth; line += 64)
      __builtin_prefetch(c + 4 * i * product.c_pitch + line);
  }
  const int64_t pitch = product.k;
  const float* b = panel.b.data();
#pragma GCC unroll 4
  for (const float* end = a + panel.depth; a != end; ++a, b += kPanelWidth) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const Fused factor(a[i * pitch]);
#pragma GCC unroll 4
      for (int j = 0; j < kBlockRegisters; ++j) {
        sums[i][j] = xsimd::fma(factor, Fused::load_aligned(b + j * Fused::size), sums[i][j]);
      }
    }
  }
  const bool is_direct = panel.width == kPanelWidth && !product.is_integer;
  alignas(64) std::array<float, kRows * kPanelWidth> spilled;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    float* row =
        is_direct ? reinterpret_cast<float*>(c) + i * product.c_pitch : &spilled[i * kPanelWidth];
#pragma GCC unroll 4
    for (int j = 0; j < kBlockRegisters; ++j, row += Fused::size) {
      const Fused total = is_direct && adds ? Fused::load_unaligned(row) + sums[i][j] : sums[i][j];
      total.store_unaligned(row);
    }
  }
  for (int i = 0; !is_direct && i < kRows; ++i) {
    finish_row(product, c + 4 * i * product.c_pitch, &spilled[i * kPanelWidth], panel.width, adds);
  }
}

template <int kRows = kBlockRows>
void multiply_rows(const Product& product, const float* a, const Panel& panel, std::byte* c,
                   int64_t rows, bool adds) {
  // Rows are taken in blocks of 6, then 4, 2 and 1. A small block cannot hide the latency of a
  // multiply-add, so 8 remaining rows are split as 4 + 4 and not as 6 + 2.
  for (; rows >= kRows && (kRows != kBlockRows || rows != 8); rows -= kRows) {
    multiply_block<kRows>(product, a, panel, c, adds);
    a += kRows * product.k;
    c += 4 * kRows * product.c_pitch;
  }
  if constexpr (kRows > 1)
    multiply_rows<kRows == kBlockRows ? 4 : kRows / 2>(product, a, panel, c, rows, adds);
}

inline void multiply(const Product& product) {
  Panel panel;
  for (int64_t k = 0; k < product.k; k += kPanelDepth) {
    panel.depth = product.k - k < kPanelDepth ? product.k - k : kPanelDepth;
    for (int64_t j = 0; j < product.n; j += kPanelWidth) {
      panel.width = product.n - j < kPanelWidth ? product.n - j : kPanelWidth;
      for (int64_t row = 0; row < panel.depth; ++row) {
        float* packed = &panel.b[row * kPanelWidth];
        const float* from = product.b + (k + row) * product.n + j;
        if (panel.width == kPanelWidth) {
          std::memcpy(packed, from, sizeof(float) * kPanelWidth);
        } else {
          for (int64_t i = 0; i < kPanelWidth; ++i) packed[i] = i < panel.width ? from[i] : 0;
        }
      }
      multiply_rows(product, product.a + k, panel, product.c + 4 * j, product.m,
                    product.accumulates || k > 0);
    }
  }
}

[[gnu::flatten]] inline void transpose(std::byte* out_bytes, const std::byte* in_bytes,
                                       int64_t rows, int64_t columns, int64_t out_pitch,
                                       int64_t in_pitch) {
  constexpr auto kSide = static_cast<int64_t>(Batch::size);
  auto* out = reinterpret_cast<float*>(out_bytes);
  const auto* in = reinterpret_cast<const float*>(in_bytes);
  const int64_t whole_rows = rows - rows % kSide;
  const int64_t whole_columns = columns - columns % kSide;
  for (int64_t i = 0; i < whole_rows; i += kSide) {
    for (int64_t j = 0; j < whole_columns; j += kSide) {
      std::array<Batch, kSide> square;
      for (int64_t r = 0; r < kSide; ++r)
        square[r] = Batch::load_unaligned(in + (i + r) * in_pitch + j);
      xsimd::transpose(square.data(), square.data() + kSide);
      for (int64_t r = 0; r < kSide; ++r) square[r].store_unaligned(out + (j + r) * out_pitch + i);
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      std::memcpy(out + j * out_pitch + i, in + i * in_pitch + j, sizeof(float));
    }
  }
}

}  // namespace
}  // namespace piton::simd
