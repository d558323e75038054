// Finds which kinds of core work on the tiles of an op or a block, once tiles are placed.
#pragma once

#include "ir/tile/ir.h"

namespace piton::passes {

struct Sides {
  bool cube = false;
  bool vector = false;

  bool both() const { return cube && vector; }
};

inline Sides sides_of(const tile::Function& function, const tile::Op& op) {
  Sides sides;
  const auto note = [&](tile::Value value) {
    const tile::Type& type = function.type(value);
    if (type.is_scalar() || !is_on_chip(type.space)) return;
    if (type.space == Space::UB) {
      sides.vector = true;
    } else {
      sides.cube = true;
    }
  };
  tile::for_each_use(op, note);
  for (const tile::Value result : op.results) note(result);
  return sides;
}

inline Sides sides_of(const tile::Function& function, const tile::Block& block) {
  Sides sides;
  for (const tile::Op* op : block.ops) {
    const Sides more = sides_of(function, *op);
    sides = {sides.cube || more.cube, sides.vector || more.vector};
  }
  return sides;
}

}  // namespace piton::passes
