#include "support/dtype.h"

#include <charconv>

#include "support/half.h"
#include "support/text.h"

namespace piton {
namespace {

template <class Number, class... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return value;
}

}  // namespace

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

std::string print_constant(int64_t encoded, DType dtype) {
  std::string text = show_constant(encoded, dtype);
  if (!is_float(dtype) || parse_constant(text, dtype) == encoded) return text;
  const uint64_t mask = (uint64_t{1} << bits(dtype)) - 1;
  return cat("0x", std::hex, static_cast<uint64_t>(encoded) & mask);
}

std::optional<int64_t> parse_constant(std::string_view text, DType dtype) {
  if (is_float(dtype) && !text.starts_with("0x")) {
    const std::optional<float> real = parse_number<float>(text);
    if (!real) return std::nullopt;
    return encode_float(*real, dtype);
  }
  const std::optional<int64_t> integer = text.starts_with("0x")
                                             ? parse_number<int64_t>(text.substr(2), 16)
                                             : parse_number<int64_t>(text);
  if (!integer) return std::nullopt;
  // The number must fit the type, as a signed or as an unsigned one.
  const bool fits = wrap(*integer, dtype) == *integer || *integer >> (bits(dtype) - 1) == 1;
  if (!fits) return std::nullopt;
  return wrap(*integer, dtype);
}

}  // namespace piton
