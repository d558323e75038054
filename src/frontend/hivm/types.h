// Reads the types of HIVM's values, which are scalars and memrefs.
#pragma once

#include <limits>
#include <optional>
#include <string_view>

#include "support/dtype.h"
#include "support/shape.h"
#include "support/source.h"
#include "target/hardware.h"

namespace piton::hivm {

// This is MLIR's mark for a size, a stride or an offset that is known only at run time.
inline constexpr int64_t kDynamic = std::numeric_limits<int64_t>::min();

struct Type {
  DType dtype = DType::I64;         // an `index` is an i64
  std::optional<Space> space = {};  // only a memref has one
  Shape shape = {};
  Shape strides = {};
  int64_t offset = 0;
};

// Throws Fault::Unsupported, at `loc`, for an element type or a memory that cannot be imported.
Type read_type(std::string_view text, Loc loc);

}  // namespace piton::hivm
