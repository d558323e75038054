// What Triton-Ascend's launcher does to the grid of a kernel whose programs its front end has
// merged. HIVM does not say, so Piton's driver adds attributes to the module
// (docs/reference/ir.md).
#pragma once

#include "frontend/hivm/importer.h"

namespace piton::hivm {

// Sets the program's properties from those attributes. Returns how many arguments the launcher
// passes after the kernel's own.
size_t read_grid_changes(Importer& in);

// Returns those arguments: perhaps two extents of the user's grid, and then the launched grid's
// three. The host computes them, so their code takes no time.
Values grid_arguments(Importer& in);

}  // namespace piton::hivm
