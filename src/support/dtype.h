// Element types. Integers have no sign: as in MLIR, the op says how to read them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "support/named.h"

namespace piton {

enum class DType : uint8_t { Bool, I8, I16, I32, I64, F16, BF16, F32 };

struct DTypeInfo {
  std::string_view name;
  int bits;  // on chip, where compare results are packed
  bool is_float;
};

inline constexpr std::array<DTypeInfo, 8> kDTypes{{
    {"i1", 1, false},
    {"i8", 8, false},
    {"i16", 16, false},
    {"i32", 32, false},
    {"i64", 64, false},
    {"f16", 16, true},
    {"bf16", 16, true},
    {"f32", 32, true},
}};

constexpr std::string_view name(DType dtype) { return kDTypes[index_of(dtype)].name; }
constexpr int bits(DType dtype) { return kDTypes[index_of(dtype)].bits; }
constexpr bool is_float(DType dtype) { return kDTypes[index_of(dtype)].is_float; }
// Returns the size of an element in GM and on the host, where a bool takes a byte.
constexpr int64_t byte_size(DType dtype) { return (bits(dtype) + 7) / 8; }

// A constant is held as its bits, sign-extended to 64 (a bool as 0 or 1). `wrap` cuts a number
// down to the type, and returns it in that form.
int64_t wrap(int64_t value, DType dtype);
int64_t encode_float(float value, DType dtype);
float decode_float(int64_t encoded, DType dtype);
std::string show_constant(int64_t encoded, DType dtype);

// These write and read a constant in the IRs' text forms, and lose no bits. A NaN that "nan" or
// "-nan" would not give back is written as its bits in hexadecimal.
std::string print_constant(int64_t encoded, DType dtype);
std::optional<int64_t> parse_constant(std::string_view text, DType dtype);

}  // namespace piton
