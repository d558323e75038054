#include "support/dtype.h"

#include <charconv>

#include "support/half.h"

namespace piton {

int64_t wrap(int64_t value, DType dtype) {
  if (dtype == DType::Bool) return value & 1;
  const int unused = 64 - bits(dtype);
  return static_cast<int64_t>(static_cast<uint64_t>(value) << unused) >> unused;
}

int64_t encode_float(float value, DType dtype) {
  switch (dtype) {
    case DType::F16: return wrap(f32_to_f16<uint32_t>(value), dtype);
    case DType::BF16: return wrap(f32_to_bf16<uint32_t>(value), dtype);
    default: return wrap(same_bits<uint32_t>(value), dtype);
  }
}

float decode_float(int64_t encoded, DType dtype) {
  const auto low = static_cast<uint32_t>(encoded);
  switch (dtype) {
    case DType::F16: return f16_to_f32<float>(low & 0xffffU);
    case DType::BF16: return bf16_to_f32<float>(low & 0xffffU);
    default: return same_bits<float>(low);
  }
}

std::string show_constant(int64_t encoded, DType dtype) {
  if (!is_float(dtype)) return std::to_string(encoded);
  std::array<char, 32> text{};
  char* end = std::to_chars(text.begin(), text.end(), decode_float(encoded, dtype)).ptr;
  return {text.begin(), end};
}

}  // namespace piton
