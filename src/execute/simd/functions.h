// This header defines the helpers that the expressions in ir/math_ops.def use, and a functor
// `Apply` for each row of that table. Wherever Triton leaves a result undefined, as for a division
// by zero, an overlong shift or a cast that is out of range, these give one fixed result.
#pragma once

#include <cmath>
#include <limits>
#include <xsimd/xsimd.hpp>

#include "execute/simd/lanes.h"
#include "execute/simd/special_functions.h"

namespace piton::simd {
namespace {  // NOLINT(cert-dcl59-cpp,google-build-namespaces)

// This batch type has no fused multiply-add at any level, so xsimd rounds alike on all of them.
#ifdef __AVX2__
using Batch = xsimd::batch<float, xsimd::avx2>;
#else
using Batch = xsimd::batch<float>;
#endif

// Applies a function of xsimd batches to a vector, which may be several batches wide.
template <class V, class Function>
V in_batches(V value, Function function) {
  static_assert(sizeof(V) % sizeof(Batch) == 0);
  auto parts = same_bits<std::array<Batch, sizeof(V) / sizeof(Batch)>>(value);
  for (Batch& part : parts) part = function(part);
  return same_bits<V>(parts);
}

#define PITON_XSIMD(function, value) in_batches(value, [](Batch x) { return xsimd::function(x); })

// Computes a * b + c with a single rounding, even at a level that has no such instruction.
template <class V>
V fused(V a, V b, V c) {
#ifdef __FMA__
  using Native = xsimd::batch<float>;
  return same_bits<V>(xsimd::fma(same_bits<Native>(a), same_bits<Native>(b), same_bits<Native>(c)));
#else
  return each([](float x, float y, float z) { return __builtin_fmaf(x, y, z); }, a, b, c);
#endif
}

// Adding this constant to a float rounds it to an integer, which ends up in the sum's low bits.
constexpr float kRoundingShift = 0x1.8p23F;

// Computes 2^whole * e^rest for a small `rest`, where `shifted_whole` is whole + kRoundingShift.
// The power of two is applied as two factors, so that the result can be subnormal.
template <class V>
V scaled_exponential(V shifted_whole, V rest) {
  V series = splat<V>(1.0F / 5040);
#pragma GCC unroll 8
  for (const float inverse_factorial :
       {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = fused(series, rest, splat<V>(inverse_factorial));
  }
  const auto biased = same_bits<Vec<uint32_t, kLanes<V>>>(shifted_whole) + 2 * 127;
  const auto half = biased >> 1;
  return series * same_bits<V>(half << 23) * same_bits<V>((biased - half) << 23);
}

// Returns `power(x)` with x capped at `highest`, and 0 where x <= `lowest`. Those lanes do not go
// through `power`, since some CPUs underflow very slowly.
template <class V, class Power>
V within(V x, float lowest, float highest, Power power) {
  const auto vanishes = x <= lowest;
  const V inside = vanishes ? V{} : x;
  return vanishes ? V{} : power(highest < inside ? splat<V>(highest) : inside);
}

template <class V>
V exponential(V value) {
  return within(value, -104.0F, 89.0F, [](V x) {
    constexpr auto kLn2 = static_cast<float>(M_LN2);
    const V shifted = fused(x, splat<V>(M_LOG2E), splat<V>(kRoundingShift));
    const V whole = shifted - kRoundingShift;
    return scaled_exponential(
        shifted, fused(whole, splat<V>(kLn2 - M_LN2), fused(whole, splat<V>(-kLn2), x)));
  });
}

template <class V>
V power_of_two(V value) {
  return within(value, -150.0F, 128.0F, [](V x) {
    const V shifted = x + kRoundingShift;
    return scaled_exponential(shifted,
                              (x - (shifted - kRoundingShift)) * static_cast<float>(M_LN2));
  });
}

template <class V>
V negated(V a) {
  using Bits = Vec<std::make_unsigned_t<Lane<V>>, kLanes<V>>;
  return same_bits<V>(static_cast<Bits>(Bits{} - same_bits<Bits>(a)));
}

template <class V>
V magnitude(V a) {
  if constexpr (std::is_same_v<Lane<V>, float>) {
    return same_bits<V>(same_bits<Vec<uint32_t, kLanes<V>>>(a) & 0x7fffffffU);
  } else {
    return a < 0 ? negated(a) : a;
  }
}

// Gives `rounded` the sign of `original`. xsimd's SSE2 code loses the sign when it rounds to zero.
template <class V>
V signed_like(V original, V rounded) {
  using Bits = Vec<uint32_t, kLanes<V>>;
  return same_bits<V>(same_bits<Bits>(rounded) | (same_bits<Bits>(original) & 0x80000000U));
}

template <class T>
bool is_minus_one(T value) {
  return std::is_signed_v<T> && value == static_cast<T>(-1);
}

// Divides integers without trapping. A division by 0 gives 0, and one by -1 wraps around.
template <class V>
V quotient(V a, V b) {
  using T = Lane<V>;
  const auto divide = [](T x, T y) -> T {
    if (y == 0) return 0;
    if (is_minus_one(y)) return negated(x);
    return x / y;
  };
  return each(divide, a, b);
}

template <class V>
V remainder_of(V a, V b) {
  using T = Lane<V>;
  return each([](T x, T y) -> T { return y == 0 || is_minus_one(y) ? 0 : x % y; }, a, b);
}

template <class V>
V high_product(V a, V b) {
  using T = Lane<V>;
  return each([](T x, T y) -> T { return static_cast<__uint128_t>(x) * y >> (8 * sizeof(T)); }, a,
              b);
}

template <class V>
V shift_left(V a, V b) {
  constexpr Lane<V> kLongest = 8 * sizeof(Lane<V>) - 1;
  return b > kLongest ? V{} : static_cast<V>(a << (b & kLongest));
}

template <class V>
V shift_right(V a, V b) {
  constexpr Lane<V> kLongest = 8 * sizeof(Lane<V>) - 1;
  const V beyond = std::is_signed_v<Lane<V>> ? static_cast<V>(a >> kLongest) : V{};
  return (b & kLongest) != b ? beyond : static_cast<V>(a >> (b & kLongest));
}

// Converts floats to integers. NaN gives 0. A value that is out of range saturates at 32 or 64
// bits, and a narrower type then takes the low bits of that.
template <class To, class V>
auto to_integer(V value) {
  if constexpr (sizeof(To) == 8 || std::is_same_v<To, uint32_t>) {
    const auto one = [](float x) -> To {
      if (x >= static_cast<float>(std::numeric_limits<To>::max()))
        return std::numeric_limits<To>::max();
      if (x <= static_cast<float>(std::numeric_limits<To>::min()))
        return std::numeric_limits<To>::min();
      return x == x ? static_cast<To>(x) : 0;  // NOLINT(misc-redundant-expression)
    };
    Vec<To, kLanes<V>> result{};
    for (int i = 0; i < kLanes<V>; ++i) result[i] = one(value[i]);
    return result;
  } else {
    using Whole = Vec<int32_t, kLanes<V>>;
    const Whole inside = convert<int32_t>(magnitude(value) < 0x1p31F ? value : V{});
    return value >= 0x1p31F    ? splat<Whole>(INT32_MAX)
           : value <= -0x1p31F ? splat<Whole>(INT32_MIN)
                               : inside;
  }
}

template <class To, class V>
auto cast_lanes(V value) {
  if constexpr (std::is_same_v<Lane<V>, float> && !is_float(To::kDType)) {
    return to_integer<typename To::Value>(value);
  } else if constexpr (is_float(To::kDType) && sizeof(Lane<V>) < 4) {
    return convert<float>(convert<int32_t>(value));
  } else {
    return convert<typename To::Value>(value);
  }
}

template <MathOp kOp>
struct Apply;

// NOLINTBEGIN(bugprone-macro-parentheses,misc-redundant-expression,readability-implicit-bool-conversion)
#define PITON_MATH(id, name, arity, domain, result, value, recipe)                \
  template <>                                                                     \
  struct Apply<MathOp::id> {                                                      \
    template <class V>                                                            \
    static auto to(V a, [[maybe_unused]] V b = V{}, [[maybe_unused]] V c = V{}) { \
      return value;                                                               \
    }                                                                             \
  };
#include "ir/math_ops.def"
// NOLINTEND(bugprone-macro-parentheses,misc-redundant-expression,readability-implicit-bool-conversion)

template <MathOp kOp>
struct OpTag {
  static constexpr MathOp kValue = kOp;
};

// Turns a run-time op and type into template arguments: it returns `make(OpTag, Element)`, or null
// if the op is not in the table or does not accept the type.
template <class Kernel, class Make>
Kernel with_op(MathOp op, DType dtype, const Make& make) {
  const auto for_op = [&](auto tag) {
    constexpr MathDomain kDomain = info(decltype(tag)::kValue).domain;
    constexpr bool kSigned = kDomain == MathDomain::Signed || kDomain == MathDomain::Ordered;
    return with_element<kSigned>(dtype, [&](auto element) -> Kernel {
      if constexpr (accepts(kDomain, decltype(element)::kDType)) {
        return make(tag, element);
      } else {
        return nullptr;
      }
    });
  };
  switch (op) {
#define PITON_MATH(id, ...) \
  case MathOp::id: return for_op(OpTag<MathOp::id>{});
#include "ir/math_ops.def"
    default: return nullptr;
  }
}

template <MathOp kOp, class In>
using ResultElement =
    std::conditional_t<info(kOp).result == MathResult::Bool, Element<DType::Bool>, In>;

}  // namespace
}  // namespace piton::simd
