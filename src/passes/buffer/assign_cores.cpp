#include "passes/buffer/assign_cores.h"

#include <utility>

#include "support/error.h"
#include "support/stop.h"

namespace piton::passes {
namespace {

using namespace buffer;

// Returns, for each register, the cores that read it.
IdVector<RegId, unsigned> spread_needs(Program& program) {
  IdVector<RegId, unsigned> needs(program.registers.size());
  bool changed = true;
  const auto widen = [&](unsigned& cores, unsigned more) {
    changed |= (more & ~cores) != 0;
    cores |= more;
  };
  while (std::exchange(changed, false)) {
    stop_point(program.loc);
    struct Open {
      std::vector<Instr*> markers;
      unsigned cores = 0;
    };
    std::vector<Open> open(1);
    for (auto instr = program.code.rbegin(); instr != program.code.rend(); ++instr) {
      if (instr->op == Op::EndIf || instr->op == Op::EndLoop) open.emplace_back();
      if (instr->is_control()) open.back().markers.push_back(&*instr);
      if (instr->op == Op::If || instr->op == Op::Loop) {
        for (Instr* marker : open.back().markers) widen(marker->assigned.cores, open.back().cores);
        open.pop_back();
      }
      if (instr->out.is_register()) {
        open.back().cores |= needs[instr->out.reg];
        if (instr->op != Op::Read) widen(instr->assigned.cores, needs[instr->out.reg]);
      }
      open.back().cores |= instr->assigned.cores;
      if (instr->out.is_view() && instr->out.reg)
        widen(needs[instr->out.reg], instr->assigned.cores);
      for (const Operand& in : instr->ins) {
        if (in.reg) widen(needs[in.reg], instr->assigned.cores);
      }
    }
  }
  return needs;
}

void hand_over_scalars(Program& program, const IdVector<RegId, unsigned>& needs, const Chip& chip) {
  std::vector<Instr> code;
  for (const Instr& instr : program.code) {
    code.push_back(instr);
    const unsigned elsewhere =
        instr.op == Op::Read ? needs[instr.out.reg] & ~instr.assigned.cores : 0;
    if (elsewhere == 0) continue;
    const Operand& element = instr.ins[0];
    Instr send = instr;
    send.op = Op::Copy;
    send.out = program.add_buffer(Space::Workspace, element.dtype, element.shape, instr.loc);

    send.attrs.fresh = true;
    send.assigned.pipe = chip.route(Space::UB, Space::GM, instr.loc).unit.pipe;
    send.assigned.steps.clear();
    Instr receive = instr;
    receive.ins = {send.out};
    receive.assigned.cores = elsewhere;
    receive.assigned.steps = {{"scalar_gm_load"}};
    code.insert(code.end(), {send, receive});
  }
  program.code = std::move(code);
}

}  // namespace

void assign_cores(Program& program, const Chip& chip) {
  const int vector = chip.unit_of(Pipe::Vector).core;
  unsigned used = 0;
  for (const Instr& instr : program.code) used |= instr.assigned.cores;
  if (used == 0) used = 1U << vector;
  const unsigned lead = (used >> vector & 1U) != 0 ? 1U << vector : used;
  for (Instr& instr : program.code) {
    const bool must_run =
        instr.op == Op::Print || instr.op == Op::Assert || instr.attrs.is_volatile;
    if (instr.assigned.cores == 0 && must_run) instr.assigned.cores = lead;
    if (instr.op == Op::Barrier) instr.assigned.cores = used;
  }
  hand_over_scalars(program, spread_needs(program), chip);
  std::erase_if(program.code, [](const Instr& instr) {
    return instr.assigned.cores == 0 && instr.op != Op::Declare;
  });

  const bool is_mixed = (used & (used - 1)) != 0;
  if (!is_mixed && program.vector_cores > 1) {
    fail(Fault::Unsupported, program.loc,
         "sub_vec_id needs a kernel that uses both Cube and Vector");
  }
  const CoreKind& cube = chip.cores[chip.core_with(Space::L0C)];
  if (used != 1U << vector && cube.per_ai_core > 1) {
    fail(Fault::Unsupported, program.loc, "the ", chip.name, " has ", cube.per_ai_core,
         " Cube cores in an AI Core, and Piton models only one");
  }
  if (used == 1U << vector) program.blocks_per_group = chip.vector_cores_per_ai_core();
  for (int core = 0; core < std::ssize(chip.cores); ++core) {
    const int instances = is_mixed && core == vector ? program.vector_cores : 1;
    program.cores.push_back({chip.cores[core].name, (used >> core & 1U) != 0 ? instances : 0});
  }
}

}  // namespace piton::passes
