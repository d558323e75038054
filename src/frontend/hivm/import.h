// Imports HIVM, the program that the vendor's compiler ends with, into the buffer IR.
//
// The result is at the stage `synchronised`, and no pass runs on it. It keeps the vendor's
// addresses, double buffering, flags, barriers, Scalar loops and source lines.
// docs/reference/ir.md says what can be imported.
#pragma once

#include <string_view>

#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::hivm {

// Returns whether a text starts as MLIR does, and not as one of Piton's own IRs.
bool is_mlir(std::string_view text);

// `text` is in MLIR's generic form, and `file` names it in errors. Throws Fault::Invalid if it is
// malformed, and Fault::Unsupported for an op or a library routine that cannot be imported.
buffer::Program import_program(std::string_view text, const Chip& chip, std::string_view file);

}  // namespace piton::hivm
