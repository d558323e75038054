// The verifier of the tile IR. It checks what holds at every stage (stages.h has the rest):
//  - a value is defined before it is used, in the same block or an enclosing one;
//  - an op has the operands, attributes, results and regions that its row in opcode.h gives;
//  - extents are positive, and a tile has at most kMaxRank axes and kMaxTileElements elements;
//  - an elementwise op accepts the one type of its operands, and they broadcast to its result;
//  - a view keeps the element type, and its shape and axes fit its source;
//  - parameters are scalars, and the pointers among them are i64;
//  - whatever flows into a result of a loop or a branch has that result's type.
#pragma once

#include "ir/tile/ir.h"
#include "support/error.h"

namespace piton::tile {

// The error that the verifier throws. It names the op at fault, so that the parser can give a line.
class InvalidFunction : public Error {
 public:
  InvalidFunction(Loc loc, const std::string& complaint, const Op* culprit)
      : Error(Fault::Invalid, loc, "invalid tile IR: " + complaint), culprit(culprit) {}

  const Op* culprit;  // null if the fault is in the function's header
};

void verify(const Function& function);

// Checks one op without regions, before it joins the function. Scopes are not checked.
void verify(const Function& function, const Op& op, const std::vector<Type>& result_types);

}  // namespace piton::tile
