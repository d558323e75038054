// `select` runs HISA on a CPU: for each query, it finds the `top_k` tokens with the best scores in
// the `top_m` best blocks. Each thread holds one query's scores at a time, so memory does not grow
// with the number of queries. python/piton/hisa/request.py describes each field of a request.
#pragma once

#include "hisa/keys.h"

namespace piton::hisa {

struct Request {
  const std::byte* queries = nullptr;
  Format format = Format::F32;
  int64_t count = 0;
  int64_t heads = 0;
  const float* weights = nullptr;
  Keys keys;
  Blocks blocks;
  int64_t top_m = 2;
  int64_t top_k = 1;
  const int64_t* positions = nullptr;
  const int32_t* query_sequences = nullptr;
  const float* means = nullptr;  // needed unless every block is kept
  bool sorted = false;
  bool packed_indices = false;
};

// Writes the chosen tokens to `result` [count, top_k]. The result does not depend on `threads`.
void select(const Request& request, int32_t* result, int threads);

}  // namespace piton::hisa
