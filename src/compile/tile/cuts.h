// Cutting a computation on tiles into equal pieces along an axis: what each piece of a result needs
// of its operands, and how to emit the op that makes it.
#pragma once

#include <optional>
#include <set>

#include "ir/builder.h"

namespace piton::compile {

class Cuts {
 public:
  static constexpr int kWhole = -1;

  Cuts(const ir::Function& function, int64_t pieces);

  // The axis along which operand `index` must be cut so that `op`, on a tile of `shape`, is cut
  // along `axis`; or kWhole; or nothing, if the op cannot be cut so.
  std::optional<int> operand_axis(const ir::Op& op, size_t index, const Shape& shape,
                                  int axis) const;

  // Records the cuts that this one needs, back to their loads, unless one of them is impossible.
  bool demand_operands(const ir::Op& op, const Shape& shape, int axis);
  // The axes along which a value is needed cut.
  std::vector<int> axes(ir::Value value) const;

 private:
  using Cut = std::pair<ir::Value, int>;

  bool push_operands(const ir::Op& op, const Shape& shape, int axis, std::vector<Cut>& work) const;

  const ir::Function& function_;
  int64_t pieces_;
  ir::ValueMap<ir::Values> linked_;  // a control op's slot is cut alike wherever it appears
  std::set<Cut> demanded_;
};

struct Piece {
  int axis;
  int64_t count;
  ir::Value index;  // an i32
};

// Emits one piece of `op`, which works on a tile of type `whole`, from operands that are already
// cut.
ir::Value emit_piece(ir::Builder& b, const ir::Op& op, ir::Values operands, const ir::Type& whole,
                     Piece piece);

}  // namespace piton::compile
