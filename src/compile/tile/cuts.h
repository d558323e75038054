// Cutting a computation on tiles into equal pieces along an axis: what each piece of a result needs
// of its operands, and how to emit the op that makes it.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "ir/builder.h"

namespace piton::compile {

struct Piece {
  int axis;
  int64_t count;
  ir::Value index;  // an i32

  Piece along(int other) const { return {other, count, index}; }
};

// The on-chip tile that an op stores or hands to the workspace, if it does either.
ir::Value sent_tile(const ir::Function& function, const ir::Op& op);

ir::Values start_of(ir::Builder& b, const Shape& whole, Piece piece);
ir::Value slice_piece(ir::Builder& b, ir::Value whole, Piece piece);

class Cuts {
 public:
  static constexpr int kWhole = -1;
  // Gives the builder's value for an old one, cut along an axis or whole.
  using PieceOf = std::function<ir::Value(ir::Value old, int axis)>;

  // A cut is carried back no further than a value that `is_given`.
  Cuts(const ir::Function& function, int64_t pieces, std::function<bool(ir::Value)> is_given = {});

  // Each finds the first axis that works, and records the cuts that it needs. If none does, kWhole.
  int demand_sent(const ir::Op& op);
  int demand_any(ir::Value value);
  // The axes along which a value is needed cut.
  std::vector<int> axes(ir::Value value) const;

  ir::Value emit(ir::Builder& b, const ir::Op& op, Piece piece, const PieceOf& piece_of) const;
  // For a hand-over, adds the piece to the workspace tile `so_far`, if any, and returns that tile.
  ir::Value emit_sent(ir::Builder& b, const ir::Op& op, Piece piece, const PieceOf& piece_of,
                      ir::Value so_far = {}) const;

 private:
  using Cut = std::pair<ir::Value, int>;

  const ir::Type& tile_type(const ir::Op& op) const;
  // The axis along which an operand must be cut so that the op is cut along `axis`; or kWhole; or
  // nothing, if the op cannot be cut so.
  std::optional<int> operand_axis(const ir::Op& op, size_t index, int axis) const;
  bool push_operands(const ir::Op& op, int axis, std::vector<Cut>& work) const;
  bool demand(std::vector<Cut> work);

  const ir::Function& function_;
  int64_t pieces_;
  std::function<bool(ir::Value)> is_given_;
  ir::ValueMap<ir::Values> linked_;  // a control op's slot is cut alike wherever it appears
  std::set<Cut> demanded_;
};

}  // namespace piton::compile
