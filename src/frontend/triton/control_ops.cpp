// This file translates Triton's calls, loops, branches, grid queries and debugging ops.
#include <algorithm>

#include "frontend/triton/importer.h"

namespace piton::triton {
namespace {

void call(Importer& in, const Operation& op) { in.define_all(op, in.call(op)); }

// Piton's front end puts a call to the external function `parallel_loop` in a loop over `parallel`.
bool is_marked_parallel(const Operation& loop) {
  return std::ranges::any_of(loop.regions.at(0).at(0).ops, [](const Operation& op) {
    return op.name == "tt.extern_elementwise" && op.string("symbol") == kParallelLoopMarker;
  });
}

void for_loop(Importer& in, const Operation& op) {
  Values operands = in.operands(op);
  in.require(operands.size() == 3 + in.operands(op, 3).size(), op,
             "needs a start, a stop and a step");
  for (size_t i = 0; i < 3; ++i) operands[i] = in.uniform(operands[i]);
  const auto kind = is_marked_parallel(op) ? tile::LoopKind::Parallel : tile::LoopKind::Serial;
  in.define_all(op, in.b.control({Opcode::For, operands, {.kind = kind}}, in.operands(op, 3).size(),
                                 [&](size_t, tile::Block& body) {
                                   in.note_initial_values(body.args, operands);
                                   body.yields = in.inline_region(op.regions.at(0), body.args);
                                 }));
}

// Turns `while (test) body` into `do { go = test; if (go) body } while (go)`.
void while_loop(Importer& in, const Operation& op) {
  const Values inits = in.operands(op);
  in.define_all(op,
                in.b.control({Opcode::Loop, inits}, inits.size(), [&](size_t, tile::Block& trip) {
                  Values tested = in.inline_region(op.regions.at(0), trip.args);
                  trip.condition = tested.at(0);
                  tested.erase(tested.begin());
                  in.require(tested.size() == inits.size(), op, "must pass on what it carries");
                  trip.yields = in.b.branch(trip.condition, [&](bool again) {
                    return again ? in.inline_region(op.regions.at(1), tested) : tested;
                  });
                }));
}

void branch(Importer& in, const Operation& op) {
  in.define_all(op, in.branch(in.operand(op, 0), [&](bool taken) {
    return in.inline_region(op.regions.at(taken ? 0 : 1), {});
  }));
}

template <Opcode kOpcode>
void grid_axis(Importer& in, const Operation& op) {
  in.define(op, in.b.emit(kOpcode, {}, {DType::I32}, {.axis = op.integer("axis")}));
}

void poison(Importer& in, const Operation& op) {
  const SourceType type = in.parse_type(op.result_types.at(0));
  if (type.is_window) return in.define_all(op, Values(window_parts(type.type.rank()), in.b.i64(0)));
  in.define(op, in.b.emit(Opcode::Undef, {}, type.type));
}

void print(Importer& in, const Operation& op) {
  const Shape is_signed = op.integers("isSigned");
  const bool hex = op.integer("hex") != 0;
  if (op.operands.empty()) in.b.emit({Opcode::Print, {Value{}}, {}, op.string("prefix")}, {});
  for (size_t i = 0; i < op.operands.size(); ++i) {
    std::string prefix = op.string("prefix");
    if (op.operands.size() > 1) prefix += cat("(operand ", i, ") ");
    in.b.emit({Opcode::Print,
               {in.operand(op, i)},
               {.is_signed = is_signed.at(i) != 0, .hex = hex},
               prefix},
              {});
  }
}

void check(Importer& in, const Operation& op) {
  in.b.emit({Opcode::Assert, {in.operand(op, 0)}, {}, op.string("message")}, {});
}

void barrier(Importer& in, const Operation& /*op*/) { in.b.emit({Opcode::Barrier}, {}); }

// `tl.assume` is a promise to the optimiser, and computes nothing.
void assume(Importer& /*in*/, const Operation& /*op*/) {}

}  // namespace

Handlers control_handlers() {
  return {
      {"tt.call", call},
      {"scf.for", for_loop},
      {"scf.while", while_loop},
      {"scf.if", branch},
      {"tt.get_program_id", grid_axis<Opcode::ProgramId>},
      {"tt.get_num_programs", grid_axis<Opcode::NumPrograms>},
      {"ub.poison", poison},
      {"tt.print", print},
      {"tt.assert", check},
      {"gpu.barrier", barrier},
      {"llvm.intr.assume", assume},
  };
}

}  // namespace piton::triton
