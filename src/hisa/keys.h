// These structs locate the keys of a batch of sequences, whether they are plain, packed or paged,
// and `pool` computes their block means. python/piton/hisa/request.py describes each field.
#pragma once

#include <algorithm>

#include "hisa/kernels.h"

namespace piton::hisa {

// A run is a number of consecutive tokens of one sequence whose keys are contiguous in memory.
struct Run {
  const std::byte* keys;
  const float* scales;  // null if the keys have no scales
  int64_t count;
};

struct Keys {
  const std::byte* data = nullptr;
  Format format = Format::F32;
  int64_t depth = 0;
  int64_t max_length = 0;
  int64_t sequences = 1;
  const float* scales = nullptr;
  const int32_t* lengths = nullptr;
  const int32_t* starts = nullptr;
  const int32_t* page_table = nullptr;
  int64_t pages = 0;
  int64_t page_size = 0;
  int64_t key_pitch = 0;  // elements from one page to the next
  int64_t scale_pitch = 0;

  int64_t length(int64_t sequence) const {
    return lengths == nullptr ? max_length : std::clamp<int64_t>(lengths[sequence], 0, max_length);
  }

  // Returns the run that starts at `token`. It ends after `max_count` tokens or at the end of the
  // page.
  Run run(int64_t sequence, int64_t token, int64_t max_count) const {
    int64_t scale_at = token + (starts == nullptr ? 0 : starts[sequence]);
    int64_t key_at = scale_at * depth;
    if (page_table != nullptr) {
      const int64_t entry = sequence * (max_length / page_size) + token / page_size;
      const int64_t page = std::clamp<int64_t>(page_table[entry], 0, pages - 1);
      const int64_t within = token % page_size;
      key_at = page * key_pitch + within * depth;
      scale_at = page * scale_pitch + within;
      max_count = std::min(max_count, page_size - within);
    }
    return {data + key_at * byte_size(format), scales == nullptr ? nullptr : scales + scale_at,
            max_count};
  }
};

// This describes how sequences are divided into blocks, and where their means are stored.
struct Blocks {
  int64_t size = 1;
  const int32_t* first_rows = nullptr;

  // Returns the row of the means array that belongs to the sequence's first block.
  int64_t first_row(const Keys& keys, int64_t sequence) const {
    return first_rows == nullptr ? sequence * (keys.max_length / size) : first_rows[sequence];
  }
};

// Computes the mean key of each full block that contains one of the last `last_tokens` tokens of
// its sequence. The means of earlier blocks are left as they are.
void pool(const Keys& keys, const Blocks& blocks, float* means, int64_t last_tokens, int threads);

}  // namespace piton::hisa
