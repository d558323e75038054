// This helper of `bufferize` lowers the move of a tile from one memory to another.
#pragma once

#include <optional>

#include "passes/buffer/emitter.h"
#include "target/chip.h"

namespace piton::passes {

// Emits the copies that move `from` to `to`. That is one copy, unless `to` lies in a memory of the
// other kind of core: then there is one for each core of that kind that the program uses. With
// `split_axis`, each such core receives its own part of `from`, and otherwise all of it.
void emit_move(Emitter& out, const Chip& chip, const buffer::Operand& to,
               const buffer::Operand& from, buffer::Attrs attrs,
               std::optional<int64_t> split_axis = {});

}  // namespace piton::passes
