// A GmView is a rectangular part of a tensor in GM. It emits the transfers between that and a tile.
//
// On chip, a tile is always held by rows, whatever its format. In GM, an NZ tensor [..., R, C] lies
// as [..., C / c0, R, c0], so its transfers walk the tile in that order.
#pragma once

#include <span>

#include "frontend/swft/types.h"
#include "passes/buffer/emitter.h"

namespace piton::swft {

class GmView {
 public:
  using Operand = buffer::Operand;

  GmView() = default;
  // Makes a view of a whole tensor.
  GmView(const Value& tensor, Operand address, ParamId origin);

  // Returns a view with the same layout that begins at `starts`, i64 registers that count elements.
  GmView from(passes::Emitter& out, std::span<const Operand> starts) const;
  // Loads or stores the tile, as far along each axis as `ends` say. A register is one element.
  void transfer(passes::Emitter& out, buffer::Op op, const Operand& tile,
                std::span<const Operand> ends) const;

  Operand address;
  ParamId origin = {};

 private:
  struct Axis {
    int64_t extent;
    int64_t tile_stride;  // in elements
    int64_t gm_stride;    // in bytes
    Operand end;
  };

  void emit(passes::Emitter& out, buffer::Op op, Operand tile, const Operand& base,
            std::span<const Axis> axes) const;

  DType dtype_ = DType::I8;
  Shape strides_;               // in bytes; for NZ, those within one column of fractals
  int64_t columns_ = 0;         // c0, the width of a fractal, or 0 for a row-major tensor
  int64_t fractal_stride_ = 0;  // from one column of fractals to the next
};

// Emits an Add, a Mul or a DivS of an i64 register and a number, or folds it if it can.
buffer::Operand compute(passes::Emitter& out, MathOp op, const buffer::Operand& a, int64_t b);

}  // namespace piton::swft
