// These are the inner loops of HISA on a CPU. As in execute/simd, one source file (level.cpp) is
// compiled once for each SIMD level, and fills in a `Kernels` table.
#pragma once

#include <cstddef>
#include <cstdint>

namespace piton::hisa {

enum class Format : uint8_t { F32, F16, BF16, Fp8 };  // fp8 is e4m3 with no infinities

constexpr int64_t byte_size(Format format) {
  if (format == Format::Fp8) return 1;
  return format == Format::F32 ? 4 : 2;
}

// Keys are scored in tiles of this many rows. At a depth of 128, a tile and one panel of a query
// fit in the host's L1 cache together.
inline constexpr int64_t kTileRows = 24;

// This is a query converted to fp32 and laid out for SIMD. Its heads are grouped into panels of
// `Kernels::panel_heads`, and the last panel is padded with zeros.
struct PackedQuery {
  const float* panels;   // [panel][depth][head]
  const float* weights;  // [panel][head]
  int64_t heads;
  int64_t depth;
};

struct Bytes {
  const std::byte* data = nullptr;
  int64_t count = 0;
};

struct Kernels {
  int64_t panel_heads;
  // Converts `count` elements to fp32.
  void (*widen)(float* to, const std::byte* from, int64_t count, Format format);
  // Scores the first `rows` keys of a tile [kTileRows, depth], and meanwhile prefetches `next`. It
  // may read the whole tile. A key gets the same score in any row, so the result does not depend
  // on how the keys are divided into tiles or among threads.
  void (*score)(float* scores, const float* tile, int64_t rows, const PackedQuery& query,
                Bytes next);
  // Computes `sum += scale * row`.
  void (*add_row)(float* sum, const float* row, float scale, int64_t count);
};

// Returns the kernels of the SIMD level that `simd::default_kernels` has chosen.
const Kernels& default_kernels();

}  // namespace piton::hisa
