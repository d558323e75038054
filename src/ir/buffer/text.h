// The text form of the buffer IR, which docs/reference/ir.md describes. It loses nothing: a program
// that is printed and read back computes the same values in the same cycles.
//
//     program "double"(%x ptr: i64) @"k.py":3 {
//       b0 = buffer{space=UB, bytes=32} "f32[8]" @4
//       b0:f32[8] = load{gm_dtype=f32, origin=%x} gm[%x; 0 to 8 by 4] @4
//       b0:f32[8] = math{add, fresh} b0:f32[8], b0:f32[8] @5
//     }
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::buffer {

// The program must be valid.
std::string print(const Program& program);

// Reads and verifies a program. An error names `file` and the line of the text.
Program parse(std::string_view text, const Chip& chip, std::string_view file = "buffer IR");

// The names of the registers that come before the parameters, in order.
inline constexpr std::array<Named, kFixedRegisters> kFixedRegisterNames =
    name_table("$program_id0", "$program_id1", "$program_id2", "$block_id", "$num_programs0",
               "$num_programs1", "$num_programs2", "$num_blocks", "$sub_core", "$barrier_counter");

}  // namespace piton::buffer
