// Cutting a computation on tiles into equal pieces along an axis: what each piece of a result needs
// of its operands, and how to emit the op that makes it.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "ir/tile/builder.h"

namespace piton::passes {

struct Piece {
  int axis;
  int64_t count;
  tile::Value index;  // an i32

  Piece along(int other) const { return {other, count, index}; }
};

// The on-chip tile that an op stores or hands to the workspace, if it does either.
tile::Value sent_tile(const tile::Function& function, const tile::Op& op);

tile::Values start_of(tile::Builder& b, const Shape& whole, Piece piece);
tile::Value slice_piece(tile::Builder& b, tile::Value whole, Piece piece);

class Cuts {
 public:
  static constexpr int kWhole = -1;
  // Gives the builder's value for an old one, cut along an axis or whole.
  using PieceOf = std::function<tile::Value(tile::Value old, int axis)>;

  // A cut is carried back no further than a value that `is_given`.
  Cuts(const tile::Function& function, int64_t pieces,
       std::function<bool(tile::Value)> is_given = {});

  // Each finds the first axis that works, and records the cuts that it needs. If none does, kWhole.
  int demand_sent(const tile::Op& op);
  int demand_any(tile::Value value);
  // The axes along which a value is needed cut.
  std::vector<int> axes(tile::Value value) const;

  tile::Value emit(tile::Builder& b, const tile::Op& op, Piece piece,
                   const PieceOf& piece_of) const;
  // For a hand-over, adds the piece to the workspace tile `so_far`, if any, and returns that tile.
  tile::Value emit_sent(tile::Builder& b, const tile::Op& op, Piece piece, const PieceOf& piece_of,
                        tile::Value so_far = {}) const;

 private:
  using Cut = std::pair<tile::Value, int>;

  const tile::Type& tile_type(const tile::Op& op) const;
  // The axis along which an operand must be cut so that the op is cut along `axis`; or kWhole; or
  // nothing, if the op cannot be cut so.
  std::optional<int> operand_axis(const tile::Op& op, size_t index, int axis) const;
  bool push_operands(const tile::Op& op, int axis, std::vector<Cut>& work) const;
  bool demand(std::vector<Cut> work);

  const tile::Function& function_;
  int64_t pieces_;
  std::function<bool(tile::Value)> is_given_;
  tile::ValueMap<tile::Values> linked_;  // a control op's slot is cut alike wherever it appears
  std::set<Cut> demanded_;
};

}  // namespace piton::passes
