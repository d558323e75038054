// Cuts a computation on tiles into equal pieces along an axis. `split-subtiles` and `cut-stages`
// use it to find which pieces of its operands each piece of a result needs, and to emit the cut
// ops.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "ir/tile/builder.h"

namespace piton::passes {

// Piece number `index` of `count` along an axis.
struct Piece {
  int axis;
  int64_t count;
  tile::Value index;  // an i32

  Piece along(int other) const { return {other, count, index}; }
};

// Returns the on-chip tile that an op stores or hands to the workspace, if it does either.
tile::Value sent_tile(const tile::Function& function, const tile::Op& op);

tile::Values start_of(tile::Builder& b, const Shape& whole, Piece piece);
tile::Value slice_piece(tile::Builder& b, tile::Value whole, Piece piece);

class Cuts {
 public:
  static constexpr int kWhole = -1;
  // Gives the builder's value for an old one, cut along an axis or whole.
  using PieceOf = std::function<tile::Value(tile::Value old, int axis)>;

  // A cut propagates back from a result to its operands, and stops at values that `is_given`
  // accepts.
  Cuts(const tile::Function& function, int64_t pieces,
       std::function<bool(tile::Value)> is_given = {});

  // These return the first axis along which a sent tile, or a value, can be cut, and record the
  // cuts that this needs of earlier values. They return kWhole if there is no such axis.
  int demand_sent(const tile::Op& op);
  int demand_any(tile::Value value);
  // Returns the axes along which a value must be cut.
  std::vector<int> axes(tile::Value value) const;

  tile::Value emit(tile::Builder& b, const tile::Op& op, Piece piece,
                   const PieceOf& piece_of) const;
  // For a hand-over, adds the piece to the workspace tile `so_far`, if any, and returns that tile.
  tile::Value emit_sent(tile::Builder& b, const tile::Op& op, Piece piece, const PieceOf& piece_of,
                        tile::Value so_far = {}) const;

 private:
  using Cut = std::pair<tile::Value, int>;

  const tile::Type& tile_type(const tile::Op& op) const;
  // Returns the axis along which an operand must be cut for the op to be cut along `axis`. Returns
  // kWhole if each piece needs the whole operand, and nothing if the op cannot be cut that way.
  std::optional<int> operand_axis(const tile::Op& op, size_t index, int axis) const;
  bool push_operands(const tile::Op& op, int axis, std::vector<Cut>& work) const;
  bool demand(std::vector<Cut> work);

  const tile::Function& function_;
  int64_t pieces_;
  std::function<bool(tile::Value)> is_given_;
  // For a value that a loop or a branch carries, the values that must be cut in the same way.
  tile::ValueMap<tile::Values> linked_;
  std::set<Cut> demanded_;
};

}  // namespace piton::passes
