// Runs the compiler's passes: all of them on a kernel, or chosen ones on IR of any stage.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/buffer/program.h"
#include "ir/tile/ir.h"
#include "passes/options.h"
#include "target/target.h"

namespace piton::passes {

// Compiles a kernel as a front end gives it.
buffer::Program compile(const tile::Function& function, const Target& target,
                        const Options& options);

// Finishes a program from a front end that makes buffer IR itself. This verifies the program, and
// runs the passes from the first that takes its stage: none, if it is already synchronised.
buffer::Program compile(buffer::Program program, const Target& target, const Options& options);

// A kernel in either IR.
using Ir = std::variant<tile::Function, buffer::Program>;

// Reads either text form, which the first word tells apart. `file` names the text in errors.
Ir parse_ir(std::string_view text, const Chip& chip, std::string_view file);
std::string print_ir(const Ir& ir);

// Returns the names of the passes, in order.
std::vector<std::string_view> pass_names();
// Returns the passes from `first` to `last`. An empty `first` stands for the first pass of the IR
// that `ir` is in, and an empty `last` for the last pass of all.
std::vector<std::string_view> passes_between(const Ir& ir, std::string_view first,
                                             std::string_view last);

// Runs the named passes, and verifies the IR before the first and after each. Throws
// Fault::Invalid if a name is unknown, or if the IR is not at the stage that a pass needs.
Ir run_passes(Ir ir, std::span<const std::string_view> names, const Target& target,
              const Options& options);

// Runs the pipeline on a front end's kernel, up to and including the pass `last`.
Ir compile_until(const tile::Function& function, std::string_view last, const Target& target,
                 const Options& options);

}  // namespace piton::passes
