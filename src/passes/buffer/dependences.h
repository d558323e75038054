// The dependences between the nodes of one block, and the choice of those that need a flag or a
// barrier of their own. A node is an instruction, or a whole loop or branch.
#pragma once

#include <vector>

#include "support/source.h"
#include "target/hardware.h"

namespace piton::passes {

// The pipe `to` must not start node `before` until the pipe `from` has finished node `after`. The
// two nodes may be in different iterations of the loop around the block.
struct Dependence {
  int after;
  Unit from;
  int before;
  Unit to;
  int iterations;  // how many iterations later `before` runs

  auto operator<=>(const Dependence&) const = default;
};

// Returns the dependences that the others do not imply, which is a transitive reduction. `nodes`
// has the source line of each node.
std::vector<Dependence> without_implied(std::vector<Dependence> dependences,
                                        const std::vector<Loc>& nodes);

}  // namespace piton::passes
