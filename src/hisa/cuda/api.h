// This is the C interface of libpiton_hisa_cuda. python/piton/hisa/cuda/library.py mirrors it, and
// python/piton/hisa/request.py describes the fields. Pointers in the structs are device addresses.
#pragma once

#include <cstdint>

namespace piton::hisa::cuda {

enum class Dtype : int32_t { kFp8, kFp16, kBf16, kFp32, kInt32, kInt64 };

// A key has at most 128 elements. Its size and its address must be multiples of 16 bytes.
struct Keys {
  const char* data;
  const float* scales;
  const int32_t* lengths;
  const int32_t* starts;
  const int32_t* page_table;
  const int32_t* first_rows;
  float* means;
  uint32_t page_stride_bytes;
  uint32_t scale_page_stride;
  Dtype dtype;
  int32_t depth;
  int32_t sequences;
  int32_t max_length;
  int32_t pages;
  int32_t page_size;
  int32_t block_size;
};

struct Request {
  Keys keys;
  const char* queries;
  const void* weights;
  const void* positions;
  const int32_t* query_sequences;
  int32_t* indices;  // [count, top_k], ascending
  int32_t* ranks;    // optional, shaped like `indices`: integers that sort as the scores do
  Dtype query_dtype;
  Dtype weight_dtype;
  Dtype position_dtype;
  int32_t count;
  int32_t heads;  // at most 64
  int32_t top_m;
  int32_t top_k;
  int32_t packed_indices;
};

// Each function works on the current device, and returns null or the text of an error.
extern "C" {
#pragma GCC visibility push(default)
const char* piton_hisa_probe();
const char* piton_hisa_pool(const Keys* keys, int32_t last_tokens, void* stream);
const char* piton_hisa_workspace_bytes(const Request* request, int64_t* bytes);
const char* piton_hisa_select(const Request* request, void* workspace, void* stream);
#pragma GCC visibility pop
}

}  // namespace piton::hisa::cuda
