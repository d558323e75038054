#include "passes/buffer/add_hidden_work.h"

#include <algorithm>
#include <set>

#include "ir/buffer/bursts.h"
#include "passes/buffer/vector_steps.h"
#include "support/stop.h"

namespace piton::passes {
namespace {

using namespace buffer;

// Returns whether the instruction is a division by a number that is known only at run time.
bool divides(const Program& program, const Instr& math) {
  return divides_integers(math.attrs.math) && !program.constant(math.ins[1]);
}

// The elementwise instructions that last wrote an index.
struct Chain {
  int64_t divisions = 0;
  int64_t reads = 0;  // of the tiles that it starts from, other than ranges
};

Chain chain_behind(const Program& program, const std::vector<Instr>& earlier, BufferId index) {
  Chain chain;
  std::set<BufferId> wanted{index};
  for (size_t at = earlier.size(); at-- > 0 && !wanted.empty();) {
    const Instr& instr = earlier[at];
    if (!instr.out.is_view() || wanted.erase(instr.out.buffer) == 0 || instr.op == Op::Iota)
      continue;
    if (instr.op != Op::Math) {
      ++chain.reads;
      continue;
    }
    if (divides(program, instr)) ++chain.divisions;
    for (const Operand& in : instr.ins) {
      if (in.is_view()) wanted.insert(in.buffer);
    }
  }
  return chain;
}

// Takes the time from each loop on Scalar whose result only feeds the loops of irregular transfers.
void fold_index_loops(Program& program) {
  // A tile with no later use is carried to the next iteration, and so is needed too.
  enum class Use { None, AsIndex, AsTile };
  IdVector<BufferId, Use> uses(program.buffers.size());
  for (size_t at = program.code.size(); at-- > 0;) {
    Instr& instr = program.code[at];
    const bool is_elementwise = instr.op == Op::Math || instr.op == Op::Copy;
    const bool makes_index =
        is_elementwise && instr.out.is_view() && uses[instr.out.buffer] == Use::AsIndex;
    if (makes_index && instr.op == Op::Math && instr.assigned.pipe == Pipe::Scalar)
      instr.assigned.steps.clear();
    if (instr.out.is_view() && instr.attrs.fresh) uses[instr.out.buffer] = Use::None;
    const bool is_irregular = instr.is_transfer() && Transfer(instr).terms() > 0;
    for (size_t i = 0; i < instr.ins.size(); ++i) {
      if (!instr.ins[i].is_view()) continue;
      const bool steers = is_irregular && i != Transfer::kValue && i != Transfer::kExpected;
      Use& use = uses[instr.ins[i].buffer];
      use = std::max(use, makes_index || steers ? Use::AsIndex : Use::AsTile);
    }
  }
}

std::vector<Step> gather_loop(const Program& program, const std::vector<Instr>& earlier,
                              const Transfer& gather) {
  constexpr int64_t kIntegersPerLane = 8;
  const int64_t lanes = element_count(gather.tile().shape);
  int64_t accesses = 1;
  int64_t divisions = 0;
  for (size_t term = 0; term < gather.terms(); ++term) {
    const Operand& index = gather.index(term);
    if (!index.is_view() || index.strides.back() == 0) continue;  // It leaves the inner loop.
    const Chain chain = chain_behind(program, earlier, index.buffer);
    divisions += chain.divisions;
    accesses += chain.reads;
  }
  std::vector<Step> steps{{"scalar_ub_access", 1, accesses * lanes},
                          {"scalar_integer", 1, kIntegersPerLane * lanes},
                          {"scalar_branch", 1, lanes}};
  if (divisions > 0) steps.push_back({"scalar_divide", 1, divisions * lanes});
  return steps;
}

bool gathers_elements(const Instr& instr) {
  return instr.op == Op::Load && instr.out.is_view() && instr.assigned.pipe == Pipe::Scalar;
}

bool stores_every_other(const Program& program, const Instr& instr) {
  return instr.op == Op::Store && skips_odd_lanes(program, instr) &&
         program.space_of(Transfer(instr).tile()) == Space::UB;
}

// Returns whether a store from UB leaves out a number of leading columns that may not be whole
// blocks.
bool may_start_inside_block(const Program& program, const Instr& instr, const Chip& chip) {
  if (instr.op != Op::Store) return false;
  const Transfer store(instr);
  if (!store.tile().is_view() || program.space_of(store.tile()) != Space::UB || store.terms() > 0)
    return false;
  const std::optional<int64_t> begin = program.constant(store.begin(store.rank() - 1));
  const int64_t per_block = chip.block_bytes / byte_size(store.tile().dtype);
  return store.tile().shape.back() > 1 && (!begin || (*begin > 0 && *begin % per_block != 0));
}

}  // namespace

void add_hidden_work(Program& program, const Chip& chip, const Toolchain& toolchain) {
  fold_index_loops(program);
  const Unit vector = chip.unit_of(Pipe::Vector);
  std::vector<Instr> code;
  const auto add = [&](const Instr& transfer, const char* what, Pipe pipe,
                       std::vector<Step> steps) {
    Instr work{Op::Work};
    work.text = what;
    work.loc = transfer.loc;
    work.assigned = {pipe, core_bit(vector.core), std::move(steps)};
    code.push_back(std::move(work));
  };
  for (Instr& instr : program.code) {
    if (gathers_elements(instr)) {
      stop_point(instr.loc);
      add(instr, "gather", Pipe::Scalar, gather_loop(program, code, Transfer(instr)));
      instr.assigned.steps[0].name = "scalar_gm_load";
    } else if (stores_every_other(program, instr)) {
      const Operand& tile = Transfer(instr).tile();
      const Lowering lowering = interleaving(tile, chip);
      add(instr, "interleave", Pipe::Vector, lowering.steps);
      // The temporary also stands for the interleaved tile, and for the other store's lanes.
      const int64_t bytes = 3 * element_count(tile.shape) * byte_size(tile.dtype);
      code.back().assigned.scratch = program.buffers.add(
          {Space::UB, lowering.scratch_bytes + bytes, "temporary of interleave", instr.loc});
    } else if (toolchain.shifts_stores_on_scalar && may_start_inside_block(program, instr, chip)) {
      const int64_t lanes = element_count(Transfer(instr).tile().shape);
      add(instr, "shift", Pipe::Scalar, {{"scalar_element", 1, lanes}});
    }
    code.push_back(std::move(instr));
  }
  program.code = std::move(code);
}

}  // namespace piton::passes
