// These are the special functions of one float that the C library lacks. Each is computed in fp64.
#pragma once

#include <cmath>

namespace piton::simd {
namespace {  // NOLINT(cert-dcl59-cpp,google-build-namespaces)

inline float log_gamma(float x) {
  int sign = 0;
  return ::lgammaf_r(x, &sign);
}

// Inverts erfc by Newton's method on its logarithm, which stays well behaved in the tails.
inline double erfc_root(double y) {
  const double tail = y > 1 ? 2 - y : y;
  if (!(tail > 0)) return tail == 0 ? (1 - y) * HUGE_VAL : NAN;
  if (tail > 0.9999) return (1 - y) / M_2_SQRTPI;
  double x = ::sqrt(-::log(tail));
  for (int step = 0; step < 8; ++step) {
    x += (::log(::erfc(x)) - ::log(tail)) * ::erfc(x) * ::exp(x * x) / M_2_SQRTPI;
  }
  return y > 1 ? -x : x;
}

inline float inverse_erf(float y) {
  return static_cast<float>(::fabsf(y) < 1e-4F ? y / M_2_SQRTPI : erfc_root(1.0 - y));
}

inline float inverse_erfc(float y) { return static_cast<float>(erfc_root(y)); }

// Computes e^(x^2) * erfc(x). Where erfc would underflow, it sums the asymptotic series.
inline float scaled_erfc(float x) {
  const double square = static_cast<double>(x) * x;
  if (x < 25) return static_cast<float>(::exp(square) * ::erfc(static_cast<double>(x)));
  return static_cast<float>(M_2_SQRTPI / 2 / x * (1 - (0.5 - 0.75 / square) / square));
}

inline float normal_cdf(float x) { return static_cast<float>(::erfc(-x * M_SQRT1_2) / 2); }

inline float normal_quantile(float p) { return static_cast<float>(-M_SQRT2 * erfc_root(2.0 * p)); }

inline float power_of_ten(float x) { return static_cast<float>(::pow(10.0, x)); }

// Computes sin(pi * x). The argument is first reduced exactly, so an integer gives exactly 0.
inline float sine_of_half_turns(float x) {
  const double within_one = ::remainder(static_cast<double>(x), 2.0);
  const double size = ::fabs(within_one);
  return static_cast<float>(::copysign(::sin(M_PI * ::fmin(size, 1 - size)), within_one));
}

inline float cosine_of_half_turns(float x) {
  const double size = ::fabs(::remainder(static_cast<double>(x), 2.0));
  return static_cast<float>(::sin(M_PI * (0.5 - size)));
}

// A Bessel function takes time in proportion to its order, so higher orders give NaN.
constexpr float kMaxBesselOrder = 4096;

inline float bessel_j(float order, float x) {
  if (!(order >= 0 && order <= kMaxBesselOrder)) return NAN;
  return static_cast<float>(::jn(static_cast<int>(order), x));
}

inline float bessel_y(float order, float x) {
  if (!(order >= 0 && order <= kMaxBesselOrder)) return NAN;
  return static_cast<float>(::yn(static_cast<int>(order), x));
}

// Sums the power series of I1, whose terms all have one sign. The result overflows before 100.
inline float bessel_i1(float x) {
  if (!(::fabsf(x) < 100)) return x * HUGE_VALF;
  const double half = x / 2.0;
  double term = half;
  double sum = half;
  for (int k = 1; ::fabs(term) > ::fabs(sum) * 1e-12; ++k) {
    term *= half * half / (k * (k + 1));
    sum += term;
  }
  return static_cast<float>(sum);
}

}  // namespace
}  // namespace piton::simd
