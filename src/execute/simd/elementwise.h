#pragma once

#include <algorithm>

#include "execute/simd/functions.h"

namespace piton::simd {
namespace {  // NOLINT(cert-dcl59-cpp,google-build-namespaces)

// Walks along one row of an input. One that repeats an element stands still on N copies of it.
template <class In, int N>
class Cursor {
 public:
  using Stored = typename In::Stored;

  void start(const Rows& rows, size_t input, int64_t row) {
    at_ = rows.in[input] + row * rows.in_pitch[input];
    step_ = N * sizeof(Stored);
    if (!rows.repeats[input]) return;
    copies_ = splat<Vec<Stored, N>>(load_bits<Stored>(at_));
    at_ = reinterpret_cast<const std::byte*>(&copies_);
    step_ = 0;
  }

  auto next() {
    const auto value = In::template load<N>(at_);
    at_ += step_;
    return value;
  }

 private:
  Vec<Stored, N> copies_;
  const std::byte* at_;
  int64_t step_;
};

// The tail goes through the same code as the rest, so a value does not depend on its position.
template <class Out, class Function, class... Ins>
[[gnu::flatten]] void map_rows(const Rows& given) {
  constexpr int kWidth =
      kRegisterBytes / std::max({sizeof(typename Out::Value), sizeof(typename Ins::Value)...});
  // xsimd's functions need whole registers of floats, whatever the other types are.
  constexpr int N = std::max(kWidth, kRegisterBytes / 4);
  constexpr int64_t kSize = sizeof(typename Out::Stored);
  const Rows rows = given;
  const auto run_row = [&](int64_t row, auto... cursors) {
    size_t input = 0;
    (cursors.start(rows, input++, row), ...);
    std::byte* out = rows.out + row * rows.out_pitch;
    for (int64_t left = rows.length; left > 0; left -= N, out += N * kSize) {
      const auto encoded = Out::encode(Function::to(cursors.next()...));
      if (left >= N) [[likely]] {
        std::memcpy(out, &encoded, N * kSize);
      } else {
        const auto tail = encoded;
        std::memcpy(out, &tail, left * kSize);
      }
    }
  };
  for (int64_t row = 0; row < rows.count; ++row) run_row(row, Cursor<Ins, N>{}...);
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
