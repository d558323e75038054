#include "hisa/select.h"

#include <omp.h>

#include <array>
#include <atomic>
#include <numeric>
#include <span>
#include <vector>
#include <xsimd/xsimd.hpp>

#include "hisa/top_k.h"
#include "support/shape.h"
#include "support/stop.h"

namespace piton::hisa {
namespace {

using Floats = std::vector<float, xsimd::aligned_allocator<float, 64>>;

// A view is the part of its sequence that one query may attend to.
struct View {
  int64_t sequence = 0;
  int64_t tokens = 0;
  int64_t blocks = 0;
  int64_t candidates = 0;  // the tokens that are left once only top_m blocks are kept
};

View view_of(const Request& request, int64_t q) {
  const Keys& keys = request.keys;
  const int64_t sequence = request.query_sequences == nullptr ? q / (request.count / keys.sequences)
                                                              : request.query_sequences[q];
  if (sequence < 0 || sequence >= keys.sequences) return {};
  int64_t tokens = keys.length(sequence);
  if (request.positions != nullptr)
    tokens = std::clamp<int64_t>(request.positions[q], -1, tokens - 1) + 1;
  const int64_t blocks = ceil_div(tokens, request.blocks.size);
  const int64_t dropped = std::max<int64_t>(blocks - request.top_m, 0);
  return {sequence, tokens, blocks, tokens - dropped * request.blocks.size};
}

// A selector runs HISA for one query at a time, with `threads` threads sharing the scoring. It
// scores the block means, keeps the best `top_m` blocks, scores the tokens in those blocks (the
// candidates), and keeps the best `top_k`. It allocates all its memory when it is constructed.
class Selector {
 public:
  Selector(const Request& request, int64_t max_scores, int threads)
      : request_(request),
        kernels_(default_kernels()),
        depth_(request.keys.depth),
        threads_(threads),
        weights_(round_up(request.heads, kernels_.panel_heads)),
        panels_(weights_.size() * depth_),
        tiles_(threads * kTileRows * depth_),
        scores_(max_scores),
        kept_(std::min(request.top_m, max_scores + 2)),
        top_k_(max_scores) {}

  void select(int64_t q, std::span<int32_t> row) {
    stop_point();
    const View view = view_of(request_, q);
    const std::span<int32_t> best = row.first(std::min(request_.top_k, view.candidates));
    std::ranges::fill(row.subspan(best.size()), -1);
    if (best.empty()) return;
    pack(q);
    choose_blocks(view);
    if (request_.sorted || view.candidates > request_.top_k) {
      const auto keys_from = [&](int64_t index, int64_t max_count) {
        const int64_t in_block = request_.blocks.size - index % request_.blocks.size;
        return request_.keys.run(view.sequence, token_at(index), std::min(max_count, in_block));
      };
      top_k_.select(score(view.candidates, request_.keys.format, keys_from), best, request_.sorted);
    } else {
      std::iota(best.begin(), best.end(), 0);
    }
    const int64_t shift = request_.packed_indices ? request_.keys.starts[view.sequence] : 0;
    for (int32_t& index : best) index = static_cast<int32_t>(token_at(index) + shift);
  }

 private:
  // Converts query `q` to the layout of `PackedQuery`.
  void pack(int64_t q) {
    const int64_t width = kernels_.panel_heads;
    const int64_t head_bytes = depth_ * byte_size(request_.format);
    for (int64_t h = 0; h < request_.heads; ++h) {
      const int64_t at = q * request_.heads + h;
      weights_[h] = request_.weights[at];
      kernels_.widen(tiles_.data(), request_.queries + at * head_bytes, depth_, request_.format);
      float* lane = &panels_[h / width * width * depth_ + h % width];
      for (int64_t d = 0; d < depth_; ++d) lane[d * width] = tiles_[d];
    }
  }

  // Fills `kept_` with the kept blocks, in ascending order. The first and the last block are always
  // kept, and the others compete on the score of their mean.
  void choose_blocks(const View& view) {
    if (view.blocks <= request_.top_m) {
      std::iota(kept_.begin(), kept_.begin() + view.blocks, 0);
      return;
    }
    const std::span<int32_t> between(&kept_[1], request_.top_m - 2);
    if (!between.empty()) {
      const int64_t second = request_.blocks.first_row(request_.keys, view.sequence) + 1;
      const auto means_from = [&](int64_t index, int64_t max_count) {
        const float* mean = request_.means + (second + index) * depth_;
        return Run{reinterpret_cast<const std::byte*>(mean), nullptr, max_count};
      };
      top_k_.select(score(view.blocks - 2, Format::F32, means_from), between, false);
    }
    for (int32_t& block : between) ++block;
    kept_[0] = 0;
    kept_[request_.top_m - 1] = static_cast<int32_t>(view.blocks - 1);
  }

  // Returns the token that an index among the candidates stands for.
  int64_t token_at(int64_t index) const {
    return kept_[index / request_.blocks.size] * request_.blocks.size +
           index % request_.blocks.size;
  }

  // Scores `count` keys for the packed query. `run_from(index, max_count)` returns a run of
  // at most `max_count` keys that starts at `index`.
  template <class RunFrom>
  std::span<const float> score(int64_t count, Format format, const RunFrom& run_from) {
    const PackedQuery query{panels_.data(), weights_.data(), request_.heads, depth_};
#pragma omp parallel for num_threads(threads_) schedule(static) if (threads_ > 1)
    for (int64_t first = 0; first < count; first += kTileRows) {
      float* tile = &tiles_[omp_get_thread_num() * kTileRows * depth_];
      const int64_t rows = std::min(kTileRows, count - first);
      std::array<float, kTileRows> scales;
      scales.fill(1.0F);
      const float* keys = tile;
      for (int64_t done = 0; done < rows;) {
        const Run run = run_from(first + done, rows - done);
        if (format == Format::F32 && run.count == kTileRows) {
          keys = reinterpret_cast<const float*>(run.keys);
        } else {
          kernels_.widen(tile + done * depth_, run.keys, run.count * depth_, format);
        }
        if (run.scales != nullptr) std::copy_n(run.scales, run.count, &scales[done]);
        done += run.count;
      }
      Bytes next;
      if (const int64_t after = first + rows; after < count) {
        const Run run = run_from(after, std::min(kTileRows, count - after));
        next = {run.keys, run.count * depth_ * byte_size(format)};
      }
      kernels_.score(&scores_[first], keys, rows, query, next);
      for (int64_t i = 0; i < rows; ++i) scores_[first + i] *= scales[i];
    }
    return {scores_.data(), static_cast<size_t>(count)};
  }

  const Request& request_;
  const Kernels& kernels_;
  int64_t depth_;
  int threads_;
  Floats weights_;
  Floats panels_;
  Floats tiles_;  // one for each thread
  Floats scores_;
  std::vector<int32_t> kept_;
  TopK top_k_;
};

}  // namespace

void select(const Request& request, int32_t* result, int threads) {
  int64_t max_scores = 0;
  for (int64_t q = 0; q < request.count; ++q) {
    const View view = view_of(request, q);
    max_scores = std::max({max_scores, view.blocks, view.candidates});
  }
  const auto row = [&](int64_t q) { return std::span(result + q * request.top_k, request.top_k); };

  // Each thread first takes whole queries. The remainder would leave threads idle, so all threads
  // work together on each of those.
  const int64_t whole = request.count - request.count % threads;
  if (whole > 0) {
    std::vector<Selector> selectors(threads, Selector(request, max_scores, 1));
    std::atomic<int64_t> next = 0;
    TeamStop stop;
#pragma omp parallel num_threads(threads)
    try {
      const StopCheck member = stop.join();
      for (int64_t q = next++; q < whole; q = next++)
        selectors[omp_get_thread_num()].select(q, row(q));
    } catch (...) {  // only a stop point throws
      next = whole;
    }
    stop.rethrow();
  }
  if (whole == request.count) return;
  Selector shared(request, max_scores, threads);
  for (int64_t q = whole; q < request.count; ++q) shared.select(q, row(q));
}

}  // namespace piton::hisa
