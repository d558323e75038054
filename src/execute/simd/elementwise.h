// These are the SIMD kernels for elementwise ops, casts and copies.
#pragma once

#include <algorithm>
#include <tuple>
#include <utility>

#include "execute/simd/functions.h"

namespace piton::simd {
namespace {  // NOLINT(cert-dcl59-cpp,google-build-namespaces)

// Applies a function to every element of some rows. The last, partial vector of a row goes through
// the same code as the rest, so a result does not depend on the element's position.
template <class Out, class Function, class... Ins, size_t... kInput>
void map_each_row(const Rows rows, std::index_sequence<kInput...> /*inputs*/) {
  constexpr int kWidth =
      kRegisterBytes / std::max({sizeof(typename Out::Value), sizeof(typename Ins::Value)...});
  // xsimd's functions need whole registers of floats, whatever the other types are.
  constexpr int N = std::max(kWidth, kRegisterBytes / 4);
  constexpr int64_t kSize = sizeof(typename Out::Stored);
  // An input that is broadcast along the row is read, with a step of 0, from N copies of its value.
  std::tuple<Vec<typename Ins::Stored, N>...> copies;
  const auto start = [&]<class In>(In, size_t input, int64_t row, auto& repeated) {
    const std::byte* at = rows.in[input] + row * rows.in_pitch[input];
    if (!rows.repeats[input]) return at;
    repeated = splat<Vec<typename In::Stored, N>>(load_bits<typename In::Stored>(at));
    return reinterpret_cast<const std::byte*>(&repeated);
  };
  const std::array steps{(rows.repeats[kInput] ? 0 : N * sizeof(typename Ins::Stored))...};
  for (int64_t row = 0; row < rows.count; ++row) {
    std::array at{start(Ins{}, kInput, row, std::get<kInput>(copies))...};
    std::byte* out = rows.out + row * rows.out_pitch;
    const auto next = [&] {
      return Out::encode(Function::to(
          Ins::template load<N>(std::exchange(at[kInput], at[kInput] + steps[kInput]))...));
    };
    for (const std::byte* end = out + rows.length / N * N * kSize; out != end; out += N * kSize) {
      const auto encoded = next();
      std::memcpy(out, &encoded, N * kSize);
    }
    if (const int64_t left = rows.length % N; left > 0) {
      const auto encoded = next();
      std::memcpy(out, &encoded, left * kSize);
    }
  }
}

template <class Out, class Function, class... Ins>
[[gnu::flatten]] void map_rows(const Rows& rows) {
  map_each_row<Out, Function, Ins...>(rows, std::index_sequence_for<Ins...>{});
}

// Copies rows of bytes, which must not overlap. Unlike the other kernels it never reads past the
// end of its input, so it is safe to use on GM.
inline void copy_rows(std::byte* to, int64_t to_pitch, const std::byte* from, int64_t from_pitch,
                      int64_t bytes, int64_t rows) {
  using Chunk = Vec<uint64_t, kRegisterBytes / 8>;
  constexpr int64_t kStep = 4 * sizeof(Chunk);
  for (int64_t row = 0; row < rows; ++row, to += to_pitch, from += from_pitch) {
    // The CPU's own prefetcher does not follow rows that lie far apart.
    for (int64_t line = 0; row + 8 < rows && line < bytes && line < 256; line += 64)
      __builtin_prefetch(from + 8 * from_pitch + line);
    int64_t at = 0;
    for (; at + kStep <= bytes; at += kStep) {
      // The CPU's prefetcher also restarts at each page, and a tile is only about a page long.
      for (int64_t line = 0; rows == 1 && line < kStep; line += 64) {
        __builtin_prefetch(from + at + line + 2048);
        __builtin_prefetch(to + at + line + 2048);
      }
#pragma GCC unroll 4
      for (int64_t part = at; part < at + kStep; part += sizeof(Chunk)) {
        const auto chunk = load_bits<Chunk>(from + part);
        std::memcpy(to + part, &chunk, sizeof chunk);
      }
    }
    if (at < bytes) std::memcpy(to + at, from + at, bytes - at);
  }
}

struct Choose {
  template <class Condition, class V>
  static V to(Condition condition, V a, V b) {
    return convert<Lane<V>>(condition) != 0 ? a : b;
  }
};

template <class To>
struct Convert {
  template <class V>
  static auto to(V value) {
    return cast_lanes<To>(value);
  }
};

// Calls `visit` with the integer `Element` of the same size, for ops that only move bits.
template <class Visit>
RowKernel with_bits(DType dtype, const Visit& visit) {
  switch (byte_size(dtype)) {
    case 1: return visit(Element<DType::I8>{});
    case 2: return visit(Element<DType::I16>{});
    case 4: return visit(Element<DType::I32>{});
    default: return visit(Element<DType::I64>{});
  }
}

template <bool kSigned>
RowKernel cast_kernel(DType from, DType to) {
  return with_element<kSigned>(from, [&]<class From>(From) {
    return with_element<kSigned>(
        to, []<class To>(To) -> RowKernel { return map_rows<To, Convert<To>, From>; });
  });
}

inline RowKernel elementwise_kernel(MathOp op, DType from, DType to) {
  if (op == MathOp::Select) {
    return with_bits(to, []<class E>(E) -> RowKernel {
      return map_rows<E, Choose, Element<DType::Bool>, E, E>;
    });
  }
  if (is_cast(op) && from == to) {
    return with_bits(to, []<class E>(E) -> RowKernel { return map_rows<E, Convert<E>, E>; });
  }
  if (is_cast(op))
    return op == MathOp::Cast ? cast_kernel<true>(from, to) : cast_kernel<false>(from, to);
  return with_op<RowKernel>(op, from, []<MathOp kOp, class E>(OpTag<kOp>, E) -> RowKernel {
    using Out = ResultElement<kOp, E>;
    if constexpr (info(kOp).arity == 1) {
      return map_rows<Out, Apply<kOp>, E>;
    } else if constexpr (info(kOp).arity == 2) {
      return map_rows<Out, Apply<kOp>, E, E>;
    } else {
      return map_rows<Out, Apply<kOp>, E, E, E>;
    }
  });
}

}  // namespace
}  // namespace piton::simd
