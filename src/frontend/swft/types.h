// SWFT's element types, and how the buffer level holds them.
#pragma once

#include "frontend/swft/stage.h"
#include "ir/buffer/program.h"
#include "support/error.h"

namespace piton::swft {

struct Type {
  std::string_view name;
  DType dtype;
  buffer::Encoding encoding;
  int64_t fractal_columns;  // of stored elements, in the NZ format

  // INT4 is stored as bytes, with half as many along the last axis.
  int64_t per_element() const { return encoding == buffer::Encoding::Nibbles ? 2 : 1; }
  bool is_unsigned() const { return encoding == buffer::Encoding::Unsigned; }
};

inline const Type& type_of(const Value& value) {
  using enum buffer::Encoding;
  static constexpr std::array<Type, 10> kTypes{{
      {"BOOL", DType::Bool, Plain, 16},
      {"INT4", DType::I8, Nibbles, 32},
      {"INT8", DType::I8, Plain, 32},
      {"UINT8", DType::I8, Unsigned, 32},
      {"INT16", DType::I16, Plain, 16},
      {"UINT16", DType::I16, Unsigned, 16},
      {"INT32", DType::I32, Plain, 16},
      {"UINT32", DType::I32, Unsigned, 16},
      {"FP16", DType::F16, Plain, 16},
      {"FP32", DType::F32, Plain, 16},
  }};
  const auto found = find_named<size_t>(kTypes, value.dtype);
  if (!found) fail(Fault::Invalid, {}, "SWFT has no type ", value.dtype);
  return kTypes[*found];
}

// Returns a value's shape with INT4 packed in bytes: along the last axis, or in L0B along K.
inline Shape stored_shape(const Value& value) {
  Shape shape = value.shape;
  if (!shape.empty())
    shape[shape.size() - (value.space == Space::L0B ? 2 : 1)] /= type_of(value).per_element();
  return shape;
}

}  // namespace piton::swft
