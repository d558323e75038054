// Text forms of what the core gets from Python as objects, for tests that have no Python.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "frontend/swft/stage.h"
#include "target/target.h"

namespace piton::fuzz {

// A path below tests/fuzz.
std::filesystem::path path_of(std::string_view relative);
std::string contents_of(const std::filesystem::path& path);

// Each line is `key number`, `key "text"`, or `key none`, which drops a parameter. After a first
// line `extends NAME`, they change the chip seeds/chip/NAME.
Parameters read_parameters(std::string_view text);
std::shared_ptr<const Chip> seed_chip(std::string_view name);
// Returns a target of this chip, with the lowering choices of the default toolchain.
piton::Target target_of(std::shared_ptr<const Chip> chip);

//     blocks 2
//     value FP16 GM [4, 32] ND        the values are numbered from 0
//     constant INT32 7
//     param "x" 0 split
//     op reduce (3, 1) {axis=1} "add"
swft::Stage read_stage(std::string_view text);

}  // namespace piton::fuzz
