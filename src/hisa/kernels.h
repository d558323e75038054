// The inner loops of HISA on a CPU. As in execute/simd, one source is built for each SIMD level.
#pragma once

#include <cstddef>
#include <cstdint>

namespace piton::hisa {

enum class Format : uint8_t { F32, F16, BF16, Fp8 };  // fp8 is e4m3 with no infinities

constexpr int64_t byte_size(Format format) {
  return format == Format::F32 ? 4 : format == Format::Fp8 ? 1 : 2;
}

// Keys are scored this many at a time. With a panel of heads they fit L1 at a depth of 128.
inline constexpr int64_t kTileRows = 24;

// A query in fp32, as panels of `Kernels::panel_heads` heads. The last is padded with zeros.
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
  // Scores the first `rows` of a tile [kTileRows, depth], all of which it may read, and meanwhile
  // fetches `next`. A score does not depend on its row, so the way that work is cut cannot show.
  void (*score)(float* scores, const float* tile, int64_t rows, const PackedQuery& query,
                Bytes next);
  // sum += scale * row
  void (*add_row)(float* sum, const float* row, float scale, int64_t count);
};

// Those of the level that `simd::default_kernels` chooses.
const Kernels& default_kernels();

}  // namespace piton::hisa
