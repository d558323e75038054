// These kernels run integer ops on registers. They use the same expressions as those for tiles.
#include "execute/simd/functions.h"

namespace piton::simd {
namespace {

// A register holds its value in its low bytes.
template <class E>
auto read(const int64_t* reg) {
  return static_cast<typename E::Value>(*reg);
}

template <MathOp kOp, class E>
void apply(int64_t* out, const int64_t* a, const int64_t* b, const int64_t* /*unused*/) {
  *out =
      static_cast<int64_t>(ResultElement<kOp, E>::encode(Apply<kOp>::to(read<E>(a), read<E>(b))));
}

template <class From, class To>
void cast(int64_t* out, const int64_t* a, const int64_t* /*unused*/, const int64_t* /*unused*/) {
  *out = static_cast<int64_t>(To::encode(read<From>(a)));
}

void select(int64_t* out, const int64_t* condition, const int64_t* a, const int64_t* b) {
  *out = (*condition & 1) != 0 ? *a : *b;
}

void copy(int64_t* out, const int64_t* a, const int64_t* /*unused*/, const int64_t* /*unused*/) {
  *out = *a;
}

template <bool kSigned>
ScalarKernel cast_kernel(DType from, DType to) {
  return with_element<kSigned>(from, [&]<class From>(From) {
    return with_element<kSigned>(to, []<class To>(To) -> ScalarKernel {
      if constexpr (!is_float(From::kDType) && !is_float(To::kDType)) return cast<From, To>;
      return nullptr;
    });
  });
}

}  // namespace

ScalarKernel scalar_kernel(MathOp op, DType from, DType to) {
  if (op == MathOp::Select) return select;
  if (is_cast(op) && from == to) return copy;
  if (is_cast(op))
    return op == MathOp::Cast ? cast_kernel<true>(from, to) : cast_kernel<false>(from, to);
  return with_op<ScalarKernel>(op, from, []<MathOp kOp, class E>(OpTag<kOp>, E) -> ScalarKernel {
    if constexpr (E::kDType == DType::I32 || E::kDType == DType::I64 || E::kDType == DType::Bool)
      return apply<kOp, E>;
    return nullptr;
  });
}

}  // namespace piton::simd
