// A `Slab` holds the keys of consecutive tokens in one warpgroup's registers, where they can be
// scored for any number of queries.
#pragma once

#include <cstdint>

#include "hisa/cuda/numbers.cuh"
#include "hisa/cuda/problem.cuh"
#include "hisa/cuda/queries.cuh"
#include "hisa/cuda/stage.cuh"

namespace piton::hisa::cuda {

template <class F>
class Slab {
  static constexpr int kTiles = F::kIsFp8 ? 2 : 1;
  static constexpr int kRows = 2 * kTiles;

 public:
  static constexpr int kTokens = 64 * kTiles;

  // Returns the token of the slab whose score this thread receives.
  static PITON_DEVICE int own_token() { return Stage::row_of<kTokens>(lane() % kRows); }
  static PITON_DEVICE bool owns_token() { return lane() % 4 < kRows; }

  // Starts to fetch a slab's tokens from `first`, but none from `end` on. Returns the scale of
  // `own_token`.
  template <bool kPaged>
  static PITON_DEVICE float fetch(const Stage& stage, const Sequence& sequence, int first,
                                  int end) {
    const uint32_t row_bytes = sequence.keys.row_bytes;
    if (stage.fetches()) {
      const Stage::Share share = stage.share<kTokens>(first, end);
      if constexpr (kPaged) {
        stage.expect(share.count * row_bytes);
#pragma unroll 1
        for (int done = 0; done < share.count;) {
          const Sequence::Place place = sequence.find<true>(share.first + done);
          const int run =
              min(sequence.keys.page_size - static_cast<int>(place.slot), share.count - done);
          stage.copy(done * row_bytes, sequence.key(place), run * row_bytes);
          done += run;
        }
      } else {
        stage.fetch_whole(sequence.key(sequence.find<false>(share.first)), share.count * row_bytes);
      }
    }
    return sequence.scale(sequence.find<kPaged>(min(first + own_token(), end - 1)));
  }

  PITON_DEVICE Slab(Stage& stage, const KeyLayout& keys, float scale) : scale_(scale) {
    stage.wait();
    if (!F::kIsFp8 && keys.dtype == Dtype::kFp8) {
      read<uint2>(stage, keys, [](uint2 piece) { return widen<F::kDtype>(piece); });
    } else {
      read<uint4>(stage, keys, [](uint4 piece) { return piece; });
    }
  }

  // These are a thread's partial sums of its rows' scores, over its quarter of the heads.
  struct Shares {
    // Adds up the partial sums, and returns the rank of `own_token`. The whole warp must call it.
    PITON_DEVICE Rank rank() const {
      return rank_of(kTiles == 1 ? sum_quad(of_tile[0]) : sum_quad(of_tile[0], of_tile[kTiles - 1]),
                     scale);
    }

    float2 of_tile[kTiles];
    float scale;
  };

  // Scores the slab for one query. The whole warpgroup must call it. The callback `meanwhile` runs
  // while the tensor cores work.
  template <class Meanwhile>
  PITON_DEVICE Shares score(const SharedQueries<F>& queries, int query, int heads,
                            Meanwhile meanwhile) const {
    Products<F> products[kTiles];
    wgmma_fence();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      queries.multiply(products[tile], tiles_[tile], query);
      wgmma_commit();
    }
    meanwhile();
    const auto weights = queries.weights(query);
    Shares shares = {.scale = scale_};
    wgmma_wait<kTiles - 1>(products[0]);
    shares.of_tile[0] = queries.sum_heads(products[0], weights, heads);
    if constexpr (kTiles == 2) {
      wgmma_wait<0>(products[1]);
      shares.of_tile[1] = queries.sum_heads(products[1], weights, heads);
    }
    return shares;
  }

  // Scores the slab when there is only one query. It multiplies one tile after the other, which
  // takes fewer registers than `score` does.
  PITON_DEVICE Rank score_once(const SharedQueries<F>& queries, int heads) const {
    Shares shares = {.scale = scale_};
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      Products<F> products;
      wgmma_fence();
      queries.multiply(products, tiles_[tile], 0);
      wgmma_commit();
      const auto weights = queries.weights(0);
      wgmma_wait<0>(products);
      float2& share = shares.of_tile[tile];
      share = queries.sum_heads(products, weights, heads);
      asm volatile("" : "+f"(share.x), "+f"(share.y));  // frees `products` before the next tile
    }
    return shares.rank();
  }

 private:
  // Reads the keys from the stage into registers. Columns past the depth repeat the last real ones,
  // which is harmless because the query is zero there.
  template <class Piece, class Convert>
  PITON_DEVICE void read(const Stage& stage, const KeyLayout& keys, Convert convert) {
#pragma unroll
    for (int piece = 0; piece < F::kPieces; ++piece) {
      const uint32_t wanted = (4 * piece + lane() % 4) * sizeof(Piece);
      const uint32_t byte = min(wanted, keys.row_bytes - static_cast<uint32_t>(sizeof(Piece)));
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        uint4 words = convert(
            *reinterpret_cast<const Piece*>(stage.row<kTokens>(row, keys.row_bytes) + byte));
        // An infinite key times the query's zero would be NaN, so such formats clear the padding.
        if (F::kHasInfinity && byte != wanted) words = {};
        tiles_[row / 2].set(row % 2, piece, words);
      }
    }
  }

  Tile<F> tiles_[kTiles];
  float scale_;
};

}  // namespace piton::hisa::cuda
