#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "chip/chip.h"
#include "compile/options.h"
#include "ir/ir.h"
#include "program/program.h"

namespace piton::compile {

// Called after each pass with its name, and a way to print what it made.
using Observer =
    std::function<void(std::string_view pass, const std::function<std::string()>& print)>;

program::Program compile(const ir::Function& function, const Chip& chip, const Options& options,
                         const Observer& observe = {});

// For a front end that places its own tiles: the passes from `bufferize` on.
program::Program compile(program::Program program, const Chip& chip, const Options& options,
                         const Observer& observe = {});

std::vector<std::string_view> pass_names();

}  // namespace piton::compile
