// Checks the invariants of the tile IR, and so states them:
//  - a value is defined before it is used, in the same block or an enclosing one;
//  - an op has the operands, attributes, results and regions that its row in opcode.h gives;
//  - extents are positive, and a tile has at most kMaxRank axes and kMaxTileElements elements;
//  - the operands of an elementwise op share a type that the op accepts, and broadcast to its
//  result;
//  - views keep the element type, and their shapes and axes fit their source;
//  - attributes that name a choice name one that exists;
//  - parameters are scalars, and pointers among them are i64;
//  - what flows into a result of a control op has that result's type.
#pragma once

#include "ir/tile/ir.h"

namespace piton::tile {

// Throws Fault::Invalid for the first op at fault.
void verify(const Function& function);

// The same for one op without regions, before it joins the function. Scopes are not checked.
void verify(const Function& function, const Op& op, const std::vector<Type>& result_types);

// Also refuses what only a pass may make, since the passes before that one do not expect it.
void verify_source(const Function& function);

}  // namespace piton::tile
