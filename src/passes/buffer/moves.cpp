#include "passes/buffer/moves.h"

#include "support/error.h"

namespace piton::passes {

using namespace buffer;

void emit_move(Emitter& out, const Chip& chip, const Operand& to, const Operand& from, Attrs attrs,
               std::optional<int64_t> split_axis) {
  const bool is_remote =
      from.is_view() && chip.crosses_cores(out.program.space_of(from), out.program.space_of(to));
  const int cores = out.program.space_of(to) == Space::UB ? out.program.vector_cores : 1;
  if (split_axis && (!is_remote || from.shape[*split_axis] != cores * to.shape[*split_axis])) {
    fail(Fault::Invalid, out.loc,
         "a move with split_axis needs one part for each Vector core of the ", chip.name,
         ", sent from the Cube core");
  }
  if (!is_remote) {
    out.emit(Op::Copy, to, {from}, attrs);
    return;
  }
  const Space source = out.program.space_of(from);
  const Route& route = chip.route(source, out.program.space_of(to), out.loc);
  if (route.unit.core != chip.core_with(source)) {
    fail(Fault::Unsupported, out.loc, "the route ", route.key, " of the ", chip.name, " runs on ",
         chip.unit_name(route.unit),
         ", but a core cannot read another core's memory. Give the route a pipe of the core that "
         "has ",
         name(source));
  }
  for (int core = 0; core < cores; ++core) {
    Operand part = from;
    if (split_axis) {
      part.shape = to.shape;
      part.offset += core * to.shape[*split_axis] * from.strides[*split_axis];
    }
    attrs.remote_core = core;
    out.emit(Op::Copy, to, {part}, attrs);
    attrs.fresh = false;  // the next copy must keep what this one wrote
  }
}

}  // namespace piton::passes
