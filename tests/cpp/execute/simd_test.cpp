// These tests check that every SIMD level that this CPU has gives the same bits as the baseline.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "execute/simd/kernels.h"

namespace piton::simd {
namespace {

using Bytes = std::vector<std::byte>;

constexpr int64_t kLength = 1003;  // not a whole number of registers at any level

// Fills a tile with random bits, which cover every exponent, alternating with ordinary numbers,
// which cover the common paths.
Bytes random_tile(DType dtype, unsigned seed) {
  std::mt19937_64 random(seed);
  Bytes bytes(kLength * byte_size(dtype) + kOverRead);
  for (int64_t i = 0; i < kLength; ++i) {
    auto value = static_cast<int64_t>(random());
    if (i % 2 == 0)
      value = is_float(dtype) ? encode_float(static_cast<float>(value % 4000) / 1000, dtype)
                              : value % 40;
    value = wrap(value, dtype);
    std::memcpy(&bytes[i * byte_size(dtype)], &value, byte_size(dtype));
  }
  return bytes;
}

// Replaces every NaN with one canonical NaN. Which NaN an op returns depends on the order of its
// operands, which the C++ compiler chooses.
Bytes with_one_nan(Bytes bytes, DType dtype) {
  for (size_t at = 0; is_float(dtype) && at < bytes.size(); at += byte_size(dtype)) {
    int64_t value = 0;
    std::memcpy(&value, &bytes[at], byte_size(dtype));
    if (std::isnan(decode_float(value, dtype))) std::memset(&bytes[at], 0xff, byte_size(dtype));
  }
  return bytes;
}

template <class Run>
void expect_levels_agree(DType result, const Run& run) {
  const auto output_of = [&](const Kernels& kernels) {
    Bytes out(kLength * byte_size(result));
    run(kernels, out.data());
    return with_one_nan(out, result);
  };
  const Bytes expected = output_of(*available_kernels().back());
  for (const Kernels* kernels : available_kernels())
    EXPECT_TRUE(output_of(*kernels) == expected) << kernels->level;
}

void check_elementwise(MathOp op, DType from, DType to) {
  SCOPED_TRACE(testing::Message() << name(op) << ' ' << name(from) << " to " << name(to));
  const Bytes a = random_tile(op == MathOp::Select ? DType::Bool : from, 1);
  const Bytes b = random_tile(from, 2);
  const Bytes c = random_tile(from, 3);
  expect_levels_agree(to, [&](const Kernels& kernels, std::byte* out) {
    kernels.elementwise(op, from, to)({out, {a.data(), b.data(), c.data()}, kLength});
  });
}

template <class Visit>
void for_each_op_and_type(const Visit& visit) {
  for (size_t op = 0; op < std::size(kMathOps); ++op) {
    for (size_t dtype = 0; dtype < kDTypes.size(); ++dtype) {
      if (accepts(kMathOps[op].domain, static_cast<DType>(dtype)))
        visit(static_cast<MathOp>(op), static_cast<DType>(dtype));
    }
  }
}

TEST(SimdLevels, AgreeOnEveryElementwiseOp) {
  for_each_op_and_type([](MathOp op, DType from) {
    if (!is_cast(op))
      return check_elementwise(op, from, info(op).result == MathResult::Bool ? DType::Bool : from);
    for (size_t to = 0; to < kDTypes.size(); ++to)
      check_elementwise(op, from, static_cast<DType>(to));
  });
}

TEST(SimdLevels, AgreeOnEveryReduction) {
  for_each_op_and_type([](MathOp op, DType dtype) {
    if (!is_combiner(op)) return;
    Bytes in = random_tile(dtype, 4);
    for (int64_t i = 1; i < kLength; i += 2)
      std::memcpy(&in[i * byte_size(dtype)], &in[(i - 1) * byte_size(dtype)], byte_size(dtype));
    for (const AxisSplit extents :
         {AxisSplit{1, kLength, 1}, {17, 59, 1}, {143, 7, 1}, {2, 13, 37}}) {
      SCOPED_TRACE(testing::Message()
                   << name(op) << ' ' << name(dtype) << " over " << extents.length);
      expect_levels_agree(dtype, [&](const Kernels& kernels, std::byte* out) {
        kernels.reduce(op, dtype)(out, in.data(), extents);
      });
    }
  });
}

TEST(SimdLevels, MultiplyAndTransposeRaggedMatrices) {
  constexpr int64_t kM = 21;
  constexpr int64_t kN = 83;
  constexpr int64_t kK = 150;
  std::vector<float> a(kM * kK);
  std::vector<float> b_transposed(kN * kK);
  std::mt19937 random(5);
  for (auto* matrix : {&a, &b_transposed}) {
    for (float& value : *matrix) value = static_cast<float>(random() % 9) - 4;
  }
  std::vector<float> expected(kM * kN, 1);
  for (int64_t i = 0; i < kM * kN * kK; ++i) {
    expected[i / kK] += a[i / kK / kN * kK + i % kK] * b_transposed[i / kK % kN * kK + i % kK];
  }
  for (const Kernels* kernels : available_kernels()) {
    std::vector<float> b(kK * kN);
    std::vector<float> c(kM * kN, 1);
    kernels->transpose(reinterpret_cast<std::byte*>(b.data()),
                       reinterpret_cast<std::byte*>(b_transposed.data()), kN, kK, kN, kK);
    kernels->multiply(
        {a.data(), b.data(), reinterpret_cast<std::byte*>(c.data()), kM, kN, kK, kN, true, false});
    EXPECT_EQ(c, expected) << kernels->level;
  }
}

}  // namespace
}  // namespace piton::simd
