#pragma once

#include "ir/ir.h"

namespace piton::compile {

// Which kinds of core work on tiles for an op, once tiles are placed.
struct Sides {
  bool cube = false;
  bool vector = false;

  bool both() const { return cube && vector; }
};

inline Sides sides_of(const ir::Function& function, const ir::Op& op) {
  Sides sides;
  const auto note = [&](ir::Value value) {
    const ir::Type& type = function.type(value);
    if (type.is_scalar() || !is_on_chip(type.space)) return;
    (type.space == Space::UB ? sides.vector : sides.cube) = true;
  };
  ir::for_each_use(op, note);
  for (const ir::Value result : op.results) note(result);
  return sides;
}

inline Sides sides_of(const ir::Function& function, const ir::Block& block) {
  Sides sides;
  for (const ir::Op* op : block.ops) {
    const Sides more = sides_of(function, *op);
    sides = {sides.cube || more.cube, sides.vector || more.vector};
  }
  return sides;
}

}  // namespace piton::compile
