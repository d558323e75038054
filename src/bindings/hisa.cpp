// This file binds HISA's CPU operator. Users can call the custom ops in
// python/piton/hisa/cpu_backend.py directly, so every argument that could cause an out-of-bounds
// access is checked again here.
#include <nanobind/ndarray.h>

#include "bindings/stopper.h"
#include "hisa/select.h"
#include "support/error.h"

namespace piton::bindings {
namespace {

using hisa::Format;
using namespace nb::literals;

template <class... Traits>
using Array = nb::ndarray<nb::device::cpu, Traits...>;
template <class T, int kRank>
using Dense = Array<T, nb::ndim<kRank>, nb::c_contig>;
template <class T, int kRank>
using Optional = std::optional<Dense<const T, kRank>>;

void require(bool holds, const char* what) {
  if (!holds) fail(Fault::Invalid, {}, "HISA's CPU operator needs ", what);
}

template <class AnyArray>
int64_t extent(const AnyArray& array, size_t axis) {
  return static_cast<int64_t>(array.shape(axis));
}

// Returns the data of an optional list after checking its length, or null if it is absent.
template <class T>
const T* list_of(const Optional<T, 1>& list, int64_t length) {
  require(!list || extent(*list, 0) == length, "one entry for each query, or for each sequence");
  return list ? list->data() : nullptr;
}

Format format_of(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return dtype.code == static_cast<uint8_t>(code) && dtype.bits == bits;
  };
  if (is(Code::Float, 32)) return Format::F32;
  if (is(Code::Float, 16)) return Format::F16;
  if (is(Code::Bfloat, 16)) return Format::BF16;
  require(is(Code::Float8_E4M3FN, 8), "fp32, fp16, bf16 or fp8 e4m3");
  return Format::Fp8;
}

// Returns whether the array is contiguous in its axes from `first_axis` on.
bool is_dense_from(const Array<nb::ro>& array, size_t first_axis) {
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > first_axis;) {
    if (array.shape(axis) > 1 && array.stride(axis) != stride) return false;
    stride *= extent(array, axis);
  }
  return true;
}

// A batch holds the checked keys of some sequences. It only borrows the arrays, so the caller must
// keep them alive for as long as the batch.
struct Batch {
  Batch(const Array<nb::ro>& data, const std::optional<Array<nb::ro>>& scales,
        const Optional<int32_t, 1>& lengths, const Optional<int32_t, 1>& starts,
        const Optional<int32_t, 2>& page_table, const Optional<int32_t, 1>& first_rows,
        int64_t max_length, int64_t block_size) {
    const size_t token_axis = page_table ? 1 : 0;
    require(data.ndim() == token_axis + 2 && is_dense_from(data, token_axis), "dense rows of keys");
    require(max_length >= 0 && max_length <= INT32_MAX && block_size > 0 && block_size <= INT32_MAX,
            "a length and a block size of 32 bits");
    keys.data = static_cast<const std::byte*>(data.data());
    keys.format = format_of(data.dtype());
    keys.depth = extent(data, token_axis + 1);
    keys.max_length = max_length;
    keys.sequences = lengths ? extent(*lengths, 0) : 1;
    keys.lengths = list_of(lengths, keys.sequences);
    keys.starts = list_of(starts, keys.sequences);
    blocks = {block_size, list_of(first_rows, keys.sequences)};
    if (scales) {
      require(scales->dtype() == nb::dtype<float>() && scales->ndim() == token_axis + 1 &&
                  scales->shape(0) == data.shape(0) &&
                  scales->shape(token_axis) == data.shape(token_axis) &&
                  is_dense_from(*scales, token_axis),
              "an fp32 scale for each key");
      keys.scales = static_cast<const float*>(scales->data());
      keys.scale_pitch = scales->stride(0);
    }
    if (page_table) {
      keys.page_table = page_table->data();
      keys.pages = extent(data, 0);
      keys.page_size = extent(data, 1);
      keys.key_pitch = data.stride(0);
      require(data.size() > 0 && extent(*page_table, 0) == keys.sequences &&
                  extent(*page_table, 1) * keys.page_size == max_length,
              "a page table that covers each sequence");
      return;
    }
    for (int64_t s = 0; s < keys.sequences; ++s) {
      const int64_t start = starts ? keys.starts[s] : 0;
      require(start >= 0 && start + keys.length(s) <= extent(data, 0), "sequences inside the keys");
    }
  }

  template <class Means>
  void check_means(const Means& means) const {
    require(extent(means, 1) == keys.depth, "means as deep as the keys");
    for (int64_t s = 0; s < keys.sequences; ++s) {
      const int64_t first = blocks.first_row(keys, s);
      require(first >= 0 && first + keys.length(s) / blocks.size <= extent(means, 0),
              "a mean for each full block");
    }
  }

  hisa::Keys keys;
  hisa::Blocks blocks;
};

void pool(const Batch& batch, const Dense<float, 2>& means, int64_t last_tokens, int threads) {
  batch.check_means(means);
  require(last_tokens >= 0 && threads > 0, "counts that are not negative");
  const WithoutGil released;
  hisa::pool(batch.keys, batch.blocks, means.data(), last_tokens, threads);
}

void select(const Batch& batch, const Dense<int32_t, 2>& result, const Dense<nb::ro, 3>& queries,
            const Dense<const float, 2>& weights, const Optional<int64_t, 1>& positions,
            const Optional<int32_t, 1>& query_sequences, const Optional<float, 2>& means,
            int64_t top_m, bool sorted, bool packed_indices, int threads) {
  const hisa::Keys& keys = batch.keys;
  const int64_t count = extent(queries, 0);
  require(extent(queries, 2) == keys.depth && keys.depth > 0 && extent(weights, 0) == count &&
              weights.shape(1) == queries.shape(1) && extent(result, 0) == count,
          "queries [Q, H, D] and weights [Q, H]");
  require(query_sequences || (keys.sequences > 0 && count % keys.sequences == 0),
          "a sequence for each query");
  require(top_m >= 2 && top_m <= INT32_MAX && threads > 0, "a top_m of 2 or more");
  require(!packed_indices || keys.starts != nullptr, "packed keys for packed indices");
  require(means || top_m * batch.blocks.size >= keys.max_length, "the block means");
  if (means) batch.check_means(*means);
  const hisa::Request request{.queries = static_cast<const std::byte*>(queries.data()),
                              .format = format_of(queries.dtype()),
                              .count = count,
                              .heads = extent(queries, 1),
                              .weights = weights.data(),
                              .keys = keys,
                              .blocks = batch.blocks,
                              .top_m = top_m,
                              .top_k = extent(result, 1),
                              .positions = list_of(positions, count),
                              .query_sequences = list_of(query_sequences, count),
                              .means = means ? means->data() : nullptr,
                              .sorted = sorted,
                              .packed_indices = packed_indices};
  const Interruptible guard;
  const WithoutGil released;
  hisa::select(request, result.data(), threads);
}

}  // namespace

void bind_hisa(nb::module_& module) {
  // Arguments that the batch borrows must not be converted: the copy would not outlive the call.
  const auto exact = [](const char* name) { return nb::arg(name).noconvert().none(); };
  nb::class_<Batch>(module, "HisaBatch")
      .def(nb::init<const Array<nb::ro>&, const std::optional<Array<nb::ro>>&,
                    const Optional<int32_t, 1>&, const Optional<int32_t, 1>&,
                    const Optional<int32_t, 2>&, const Optional<int32_t, 1>&, int64_t, int64_t>(),
           "data"_a.noconvert(), exact("scales"), exact("lengths"), exact("starts"),
           exact("page_table"), exact("first_rows"), "max_length"_a, "block_size"_a)
      .def("pool", pool, "means"_a.noconvert(), "last_tokens"_a, "threads"_a)
      .def("select", select, "result"_a.noconvert(), "queries"_a, "weights"_a, "positions"_a.none(),
           "query_sequences"_a.none(), "means"_a.none(), "top_m"_a, "sorted"_a, "packed_indices"_a,
           "threads"_a);
}

}  // namespace piton::bindings
