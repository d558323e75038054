#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/buffer/program.h"
#include "ir/tile/ir.h"
#include "passes/options.h"
#include "target/chip.h"

namespace piton::passes {

// Called after each pass with its name, and a way to print what it made.
using Observer =
    std::function<void(std::string_view pass, const std::function<std::string()>& print)>;

buffer::Program compile(const tile::Function& function, const Chip& chip, const Options& options,
                        const Observer& observe = {});

// For a front end that places its own tiles: the passes from `bufferize` on.
buffer::Program compile(buffer::Program program, const Chip& chip, const Options& options,
                        const Observer& observe = {});

std::vector<std::string_view> pass_names();

}  // namespace piton::passes
