// A slab of consecutive tokens in one warpgroup's registers, to be scored for any number of
// queries.
#pragma once

#include <cstdint>

#include "hisa/cuda/numbers.cuh"
#include "hisa/cuda/problem.cuh"
#include "hisa/cuda/queries.cuh"

namespace piton::hisa::cuda {

// The keys as they arrive. A slab is made of it in a second step, so that the load can run ahead.
template <class F, int kTiles>
class SlabLoad {
 public:
  static constexpr int kTokens = 64 * kTiles;
  static constexpr int kRows = 2 * kTiles;

  // The token of the slab whose score this thread ends up with.
  static PITON_DEVICE int own_token() { return token_of(lane() % kRows); }
  static PITON_DEVICE bool owns_token() { return lane() % 4 < kRows; }

  // Tokens past `last` repeat it.
  PITON_DEVICE void start(const Sequence& sequence, int first, int last) {
    if (sequence.is_paged()) {
      start<true>(sequence, first, last);
    } else {
      start<false>(sequence, first, last);
    }
  }

  PITON_DEVICE float scale() const { return scale_; }

  PITON_DEVICE void arrange(Tile<F> (&tiles)[kTiles], const KeyLayout& keys) const {
    if (widens(keys)) {
      arrange_each(tiles, keys.depth, [](uint4 piece, int index) {
        const uint32_t pair = (index < 2 ? piece.x : piece.y) >> (index % 2 * 16);
        return pack_pair<F::kDtype>(unpack_pair<Dtype::kFp8>(pair));
      });
    } else {
      arrange_each(tiles, keys.depth, [](uint4 piece, int index) {
        return index == 0 ? piece.x : index == 1 ? piece.y : index == 2 ? piece.z : piece.w;
      });
    }
  }

 private:
  // A warp's tokens are consecutive, so that it writes its scores as one line.
  static PITON_DEVICE int token_of(int row) {
    return static_cast<int>(threadIdx.x / 32 % 4) * 8 * kRows + 8 * row + lane() / 4;
  }

  static PITON_DEVICE int chunk_of(int piece) { return 4 * piece + lane() % 4; }

  // Whether fp8 keys meet 16-bit queries.
  static PITON_DEVICE bool widens(const KeyLayout& keys) {
    return !F::kIsFp8 && keys.dtype == Dtype::kFp8;
  }

  template <bool kPaged>
  PITON_DEVICE void start(const Sequence& sequence, int first, int last) {
    const auto find = [&](int token) { return sequence.find<kPaged>(min(first + token, last)); };
    Sequence::Place rows[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) rows[row] = find(token_of(row));
    const Sequence::Place own = find(own_token());
    if (widens(sequence.keys)) {
      load<8>(sequence, rows);
    } else {
      load<16>(sequence, rows);
    }
    scale_ = sequence.scale(own);
  }

  // Columns past the depth repeat the last ones, and meet zeros in the query.
  template <uint32_t kBytes>
  PITON_DEVICE void load(const Sequence& sequence, const Sequence::Place (&rows)[kRows]) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int piece = 0; piece < F::kPieces; ++piece) {
        const uint32_t byte = min(kBytes * chunk_of(piece), sequence.keys.row_bytes - kBytes);
        if constexpr (kBytes == 16) {
          pieces_[row][piece] = stream_16_bytes(sequence.key(rows[row], byte));
        } else {
          const uint2 words = *reinterpret_cast<const uint2*>(sequence.key(rows[row], byte));
          pieces_[row][piece] = {words.x, words.y};
        }
      }
    }
  }

  template <class Word>
  PITON_DEVICE void arrange_each(Tile<F> (&tiles)[kTiles], int depth, Word word) const {
#pragma unroll
    for (int i = 0; i < 4 * F::kPieces; ++i) {
      // Zero times infinity is not zero. There is no infinity in fp8.
      const bool counts = F::kIsFp8 || 8 * chunk_of(i / 4) < depth;
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        tiles[row / 2].word(row % 2, i / 4, i % 4) = counts ? word(pieces_[row][i / 4], i % 4) : 0;
      }
    }
  }

  uint4 pieces_[kRows][F::kPieces];
  float scale_;
};

template <class F, int kTiles>
class Slab {
 public:
  PITON_DEVICE Slab(const SlabLoad<F, kTiles>& load, const KeyLayout& keys) : scale_(load.scale()) {
    load.arrange(tiles_, keys);
  }

  // The rank of `own_token`. The whole warpgroup calls it.
  PITON_DEVICE Rank score(const SharedQueries<F>& queries, int query, int heads) const {
    Products<F> products[kTiles];
    wgmma_fence();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      queries.multiply(products[tile], tiles_[tile], query);
      wgmma_commit();
    }
    const auto weights = queries.weights(query);
    wgmma_wait<kTiles - 1>(products[0]);
    const float2 first = queries.sum_heads(products[0], weights, heads);
    if constexpr (kTiles == 1) {
      return rank_of(sum_quad(first), scale_);
    } else {
      wgmma_wait<0>(products[1]);
      return rank_of(sum_quad(first, queries.sum_heads(products[1], weights, heads)), scale_);
    }
  }

  // The same, one tile after the other, which takes fewer registers.
  PITON_DEVICE Rank score_in_turn(const SharedQueries<F>& queries, int query, int heads) const {
    float2 shares[kTiles];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      Products<F> products;
      wgmma_fence();
      queries.multiply(products, tiles_[tile], query);
      wgmma_commit();
      const auto weights = queries.weights(query);
      wgmma_wait<0>(products);
      shares[tile] = queries.sum_heads(products, weights, heads);
      asm volatile("" : "+f"(shares[tile].x), "+f"(shares[tile].y));
    }
    return rank_of(sum_quad(shares[0], shares[1]), scale_);
  }

 private:
  Tile<F> tiles_[kTiles];
  float scale_;
};

}  // namespace piton::hisa::cuda
