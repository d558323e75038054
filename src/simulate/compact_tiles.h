// `CompactTiles` serves the estimate "what if this tile were contiguous in GM?". It replaces the
// footprint of a transfer with one aligned run of the same size. Each distinct tile gets its own
// made-up address, so a tile that is read again still hits in L2.
#pragma once

#include <array>
#include <unordered_map>

#include "ir/buffer/trace.h"
#include "simulate/l2_cache.h"
#include "simulate/timed_program.h"
#include "support/shape.h"

namespace piton::simulate {

class CompactTiles {
 public:
  CompactTiles(L2Cache& l2, int64_t request_bytes, bool start_in_l2)
      : l2_(l2), request_bytes_(request_bytes), start_in_l2_(start_in_l2) {}

  // Returns the contiguous form of a footprint. The result is valid until the next call.
  [[gnu::noinline]] buffer::Footprint compact(const buffer::Footprint& footprint) {
    const int64_t bytes = footprint.asked_bytes();
    if (bytes == 0 || footprint.pieces().empty()) return footprint;
    auto key = static_cast<uint64_t>(bytes);
    for (const buffer::Word piece : footprint.pieces()) key = key * kMixer + piece;
    const auto [place, is_new] = places_.try_emplace(key, next_);
    if (is_new) {
      L2Cache::Traffic ignored;
      if (start_in_l2_) l2_.touch(next_, bytes, false, ignored);
      next_ += round_up(bytes, request_bytes_);
    }
    words_[buffer::Footprint::kAskedBytes] = words_[buffer::Footprint::kRowBytes] = bytes;
    words_[buffer::Footprint::kPieces] = 1;
    words_.back() = place->second;
    return buffer::Footprint(words_.data());
  }

  // Returns the step without the costs of its tile's layout, such as those of short rows.
  [[gnu::noinline]] const TimedStep& plain_dma(const TimedStep& step) {
    step_ = {TimedStep::Transfer, step.route->unit.pipe, step.writes};
    step_.route = step.route;
    return step_;
  }

 private:
  static constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;  // the multiplier of the tiles' hash
  static constexpr int64_t kAboveAllTensors = int64_t{1} << 38;

  L2Cache& l2_;
  TimedStep step_;
  int64_t request_bytes_;
  bool start_in_l2_;
  int64_t next_ = kAboveAllTensors;
  std::unordered_map<uint64_t, int64_t> places_;
  std::array<buffer::Word, buffer::Footprint::kHeaderWords + 1> words_{};
};

}  // namespace piton::simulate
