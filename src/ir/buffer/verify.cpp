#include "ir/buffer/verify.h"

#include <algorithm>

#include "ir/buffer/nesting.h"
#include "ir/buffer/verify_operands.h"
#include "support/stop.h"

namespace piton::buffer {
namespace {

// These limits are far beyond any chip. They keep arithmetic from overflowing, and the host's copy
// of a memory small enough to allocate.
constexpr int64_t kMaxBufferBytes = int64_t{1} << 48;
constexpr int64_t kMaxOverflowingBytes = int64_t{1} << 30;
constexpr int64_t kMaxWorkspaceBytes = int64_t{1} << 36;

constexpr int kInstrsBetweenStops = 4096;

class Verifier {
 public:
  Verifier(const Program& program, const Chip& chip)
      : program_(program),
        chip_(chip),
        nesting_(program.code),
        writers_(program.registers.size()),
        is_accessed_(program.buffers.size()) {}

  void run() {
    check_header();
    for (const BufferId buffer : program_.buffers.ids()) check_buffer(buffer);
    for (const FlagId flag : program_.flags.ids()) check_flag(flag);
    for_each_instr([&](int at, const Instr& instr) {
      verify_operands(program_, at);
      if (instr.out.is_register()) writers_[instr.out.reg] |= instr.assigned.cores;
      if (instr.op == Op::Copy) check_remote_core(instr);
      check_assignment(instr);
      for_each_buffer(instr, [&](BufferId buffer) { is_accessed_[buffer] = true; });
    });
    for_each_instr([&](int at, const Instr& instr) {
      if (instr.op == Op::Rotate)
        require(is_accessed_[instr.out.buffer], "names a buffer that nothing reads or writes");
      if (has_reached(Stage::Cores)) check_cores(at, instr);
    });
    if (!program_.imported) check_flag_counts();
    for (const BufferId buffer : program_.buffers.ids()) check_addresses(buffer);
  }

 private:
  bool has_reached(Stage stage) const { return program_.stage >= stage; }

  template <class Check>
  void for_each_instr(const Check& check) {
    for (int at = 0; at < std::ssize(program_.code); ++at) {
      culprit_ = {.instr = at};
      if (at % kInstrsBetweenStops == kInstrsBetweenStops - 1) stop_point(program_.code[at].loc);
      check(at, program_.code[at]);
    }
  }

  [[noreturn]] void reject(std::string_view complaint) const {
    Loc loc = program_.loc;
    std::string subject = "the program";
    if (culprit_.instr) {
      loc = program_.code[*culprit_.instr].loc;
      subject = name(program_.code[*culprit_.instr].op);
    } else if (culprit_.buffer) {
      loc = program_.buffers[culprit_.buffer].loc;
      subject = cat('b', culprit_.buffer.index);
    } else if (culprit_.flag) {
      subject = cat('f', culprit_.flag.index);
    }
    throw InvalidProgram(loc, cat(subject, ' ', complaint), culprit_);
  }

  void require(bool holds, std::string_view complaint) const {
    if (!holds) reject(complaint);
  }

  // A program's text does not name its chip, so a rule that depends on the chip names it.
  [[noreturn]] void reject_for_chip(std::string_view complaint) const {
    reject(cat(complaint, " (the chip is the ", chip_.name, ')'));
  }

  void require_for_chip(bool holds, std::string_view complaint) const {
    if (!holds) reject_for_chip(complaint);
  }

  void check_given_registers() const {
    const RegId end = param_register(ParamId(program_.params.size()));
    require(std::ssize(program_.registers) >= end.index, "lacks a register for a parameter");
    for (int index = 0; index < end.index; ++index)
      require(!program_.registers[RegId(index)].constant, "has a parameter that is a constant");
    for (const ParamId param : program_.params.ids()) {
      require(!program_.params[param].is_pointer ||
                  program_.registers[param_register(param)].dtype == DType::I64,
              "takes pointers as i64");
    }
  }

  void check_header() {
    check_given_registers();
    require(!program_.imported || has_reached(Stage::Synchronised),
            "is imported, and so must be at the stage `synchronised`");
    require(
        program_.workspace_bytes == 0 ||
            (program_.workspace_bytes > 0 && program_.workspace_bytes <= kMaxOverflowingBytes &&
             program_.imported && !program_.params.empty() && program_.params.back().is_pointer),
        "has a workspace_bytes that is huge, or that no imported pointer parameter stands for");
    const Shape& divisors = program_.grid_divisors;
    require(program_.grid_cap >= 0 &&
                (divisors.empty() || (divisors.size() == 3 && std::ranges::min(divisors) > 0 &&
                                      std::ranges::max(divisors) <= INT32_MAX)),
            "needs no grid_divisors or three positive ones, and a grid_cap that is not negative");
    require(std::ranges::equal(program_.cores, chip_.cores, {}, &CoreUse::name, &CoreKind::name),
            "is for a chip with other kinds of core");
    const int most = chip_.vector_cores_per_ai_core();
    require_for_chip(program_.vector_cores >= 1 && program_.vector_cores <= most &&
                         program_.blocks_per_ai_core >= 1 && program_.blocks_per_ai_core <= most,
                     "needs from one Vector core to as many as an AI Core has");
    for (int core = 0; core < std::ssize(chip_.cores); ++core) {
      const int64_t instances = program_.cores[core].instances;
      require_for_chip(instances >= 0 &&
                           instances * program_.blocks_per_ai_core <= chip_.cores[core].per_ai_core,
                       "uses more cores than an AI Core has");
      if (instances > 0) used_cores_ |= core_bit(core);
    }
    if (has_reached(Stage::Cores)) {
      require(used_cores_ != 0, "uses no core");
    } else {
      require(used_cores_ == 0, "has cores before the stage `cores`");
    }
  }

  void check_buffer(BufferId id) {
    culprit_ = {.buffer = id};
    const Buffer& buffer = program_.buffers[id];
    require(buffer.space <= Space::Workspace, "must be on chip or in the workspace");
    require(buffer.bytes >= 0 && buffer.bytes <= kMaxBufferBytes, "has a negative or huge size");
    require(buffer.copies >= 1 && (buffer.copies <= 2 || program_.imported),
            "must have one or two copies");
    require(buffer.space != Space::Workspace || program_.workspace_bytes == 0,
            "is in the workspace, which this program reaches through a parameter");
  }

  void check_addresses(BufferId id) {
    culprit_ = {.buffer = id};
    const Buffer& buffer = program_.buffers[id];
    if (!has_reached(Stage::Addresses))
      return require(buffer.addresses.empty(), "has an address before the stage `addresses`");
    if (buffer.addresses.empty() && !is_accessed_[id]) return;
    require(std::ssize(buffer.addresses) == buffer.copies, "needs an address for each copy");
    const Memory& memory = chip_.memory(buffer.space);
    int64_t limit = program_.overflows ? kMaxOverflowingBytes : memory.bytes;
    if (buffer.space == Space::Workspace) limit = kMaxWorkspaceBytes;
    for (const int64_t address : buffer.addresses) {
      if (address < 0 || address > limit - buffer.bytes)
        reject_for_chip(cat("is not inside ", name(buffer.space), ", which has ", limit, " bytes"));
      if (address % memory.alignment != 0)
        reject_for_chip(cat("is not aligned to ", memory.alignment, " bytes"));
    }
    require(buffer.copies == 1 || program_.imported ||
                std::abs(buffer.addresses[0] - buffer.addresses[1]) >= buffer.bytes,
            "has copies that overlap");
  }

  bool chip_has(Unit unit) const {
    return unit.core >= 0 && unit.core < std::ssize(chip_.cores) &&
           std::ranges::count(chip_.cores[unit.core].pipes, unit.pipe) > 0;
  }

  void check_flag(FlagId id) {
    culprit_ = {.flag = id};
    const Flag& flag = program_.flags[id];
    require_for_chip(chip_has(flag.from) && chip_has(flag.to),
                     "names a pipe that its core does not have");
    if (flag.initial < 0 || flag.initial > kMaxFlagCount)
      reject(cat("must start with a count from 0 to ", kMaxFlagCount));
  }

  // Follows the count of each flag within a core. Every block must leave the counts as it found
  // them, so one walk covers all paths. The executor checks flags between cores as it runs.
  void check_flag_counts() {
    struct Use {
      FlagId flag;
      int count_before;
      int at;
    };
    IdVector<FlagId, int> counts;
    for (const Flag& flag : program_.flags) counts.push_back(flag.initial);
    IdVector<FlagId, int> counts_at_start = counts;
    std::vector<Use> uses;  // in the blocks that are open
    const auto leave = [&](const Block& block) {
      const auto own = std::ranges::lower_bound(uses, block.begin, {}, &Use::at);
      for (auto use = uses.end(); use != own; --use)
        counts_at_start[use[-1].flag] = use[-1].count_before;
      for (auto use = own; use != uses.end(); ++use) {
        culprit_ = {.instr = use->at};
        require(counts[use->flag] == counts_at_start[use->flag],
                "is in a block that does not set this flag as often as it waits for it");
      }
      uses.erase(own, uses.end());
    };
    for_each_instr([&](int at, const Instr& instr) {
      if (instr.ends_block()) leave(nesting_.block_at(at));
      const FlagId flag = instr.attrs.flag;
      if (!flag || program_.flags[flag].crosses_cores()) return;
      uses.push_back({flag, counts[flag], at});
      counts[flag] += instr.op == Op::SetFlag ? 1 : -1;
      require(counts[flag] >= 0, "would wait for ever, since no set comes before it");
      require(counts[flag] <= kMaxFlagCount, "sets a flag too often before a wait takes it");
    });
    leave(nesting_[Nesting::kTopLevel]);
  }

  void require_unit(const Instr& instr, Unit unit) const {
    if (instr.assigned.pipe != unit.pipe || instr.assigned.cores != core_bit(unit.core))
      reject_for_chip(cat("must run on ", chip_.unit_name(unit)));
  }

  // An instruction on UB runs on Vector, or on that core's Scalar unit one element at a time.
  void require_vector_core(const Instr& instr) const {
    const Unit vector = chip_.unit_of(Pipe::Vector);
    const bool loops = instr.assigned.pipe == Pipe::Scalar;
    require_unit(instr, loops ? Unit{vector.core, Pipe::Scalar} : vector);
  }

  void check_transfer_pipe(const Instr& instr) const {
    const Operand& tile = Transfer(instr).tile();
    const bool is_on_scalar = instr.assigned.pipe == Pipe::Scalar;
    require(!is_on_scalar || !instr.assigned.steps.empty(), "needs a step, as it runs on Scalar");
    if (tile.is_register()) return require(is_on_scalar, "must run on Scalar");
    const Space space = program_.space_of(tile);
    const Route& route = instr.op == Op::Load ? chip_.route(Space::GM, space, instr.loc)
                                              : chip_.route(space, Space::GM, instr.loc);
    // Scalar loads the elements of a gather itself, if they do not make whole blocks. The vendor's
    // library also has it store those that are not aligned.
    const bool by_element =
        is_on_scalar && (instr.op == Op::Load || (instr.op == Op::Store && program_.imported));
    require_unit(instr, by_element ? Unit{route.unit.core, Pipe::Scalar} : route.unit);
  }

  // A copy from one kind of core to the other must say which core of that kind it writes to.
  void check_remote_core(const Instr& instr) const {
    const Space to = program_.space_of(instr.out);
    const Space from = instr.ins[0].is_view() ? program_.space_of(instr.ins[0]) : to;
    if (!chip_.crosses_cores(from, to))
      return require_for_chip(!instr.attrs.remote_core,
                              "has a remote_core, but stays within one core");
    const Unit sender = chip_.route(from, to, instr.loc).unit;
    require(sender.core == chip_.core_with(from), "reads the memory of another core");
    require((to == Space::UB || to == Space::L1) && instr.out.dtype != DType::Bool,
            "can send another core only numbers, to its UB or its L1");
    int64_t cores = to == Space::UB ? program_.vector_cores : 1;
    if (has_reached(Stage::Cores)) cores = program_.cores[chip_.core_with(to)].instances;
    const int64_t core = instr.attrs.remote_core.value_or(-1);
    require_for_chip(core >= 0 && core < cores, "needs a remote_core that the program uses");
  }

  // A copy with steps is work within one core. Any other copy is priced by its route.
  void check_copy_pipe(const Instr& instr) const {
    const Space to = program_.space_of(instr.out);
    if (!instr.assigned.steps.empty() && !program_.touches_gm(instr)) {
      if (to == Space::UB) return require_vector_core(instr);
      return require_unit(instr, {chip_.core_with(to), instr.assigned.pipe});
    }
    require(instr.ins[0].is_view(), "needs steps, since no route starts at a register");
    require_unit(instr, chip_.route(program_.space_of(instr.ins[0]), to, instr.loc).unit);
  }

  void check_pipe(const Instr& instr) const {
    if (instr.is_transfer()) return check_transfer_pipe(instr);
    switch (instr.op) {
      case Op::Copy: return check_copy_pipe(instr);
      case Op::Mmad: return require_unit(instr, chip_.unit_of(Pipe::Cube));
      case Op::SetFlag: return require_unit(instr, program_.setter_of(instr));
      case Op::WaitFlag: return require_unit(instr, program_.flags[instr.attrs.flag].to);
      case Op::Work:
      case Op::Barrier: return;
      case Op::Declare:
      case Op::Rotate: break;
      case Op::Read:
      case Op::Print:
      case Op::Watch:
      case Op::Assert:
        if (instr.ins[0].is_view() && program_.space_of(instr.ins[0]) == Space::UB)
          require_vector_core(instr);
        break;
      default:
        if (instr.out.is_view()) return require_vector_core(instr);
    }
    require(instr.assigned.pipe == Pipe::Scalar, "must run on Scalar");
  }

  void check_assignment(const Instr& instr) const {
    const Assignment& assigned = instr.assigned;
    if (instr.attrs.set_by)
      require_for_chip(chip_has(program_.setter_of(instr)),
                       "is set by a pipe that its core does not have");
    if (!has_reached(Stage::Pipes))
      return require(assigned == Assignment{}, "has a pipe or steps before the stage `pipes`");
    require(assigned.cores >> chip_.cores.size() == 0, "runs on a core that does not exist");
    for (int core = 0; core < std::ssize(chip_.cores); ++core) {
      require_for_chip(!instr.runs_on(core) || chip_has({core, assigned.pipe}),
                       "runs on a pipe that its core does not have");
    }
    for (const Step& step : assigned.steps) {
      require(step.count >= 0 && step.count <= kMaxStepCount && step.units >= 0 &&
                  step.units <= kMaxStepCount,
              "has a step with an impossible count");
    }
    const bool works_on_tiles = (instr.out.is_view() && instr.op != Op::Rotate) ||
                                instr.op == Op::Work || instr.op == Op::Atomic;
    require(!assigned.scratch ||
                (program_.buffers.contains(assigned.scratch) &&
                 program_.buffers[assigned.scratch].space == Space::UB && works_on_tiles),
            "takes a scratch buffer only in UB, and only if it works on tiles");
    check_pipe(instr);
  }

  void check_cores(int at, const Instr& instr) const {
    if (instr.op == Op::Declare) return;
    const unsigned cores = instr.assigned.cores;
    require(cores != 0, "runs on no core");
    require((cores & ~used_cores_) == 0, "runs on a core that the program does not use");
    if (nesting_.block_of(at) != Nesting::kTopLevel) {
      const unsigned around = program_.code[nesting_.block_at(at).first].assigned.cores;
      if (instr.ends_block()) require(cores == around, "must run on the cores that began it");
      require((cores & ~around) == 0, "runs on a core that skips the loop or branch around it");
    }
    const auto check_read = [&](RegId reg) {
      const bool is_written = reg && writers_[reg] != 0;
      require(!is_written || (cores & ~writers_[reg]) == 0,
              "reads a register that only another core writes");
    };
    if (instr.out.is_view()) check_read(instr.out.reg);
    for (const Operand& in : instr.ins) check_read(in.reg);
  }

  const Program& program_;
  const Chip& chip_;
  const Nesting nesting_;
  InvalidProgram::Culprit culprit_;
  unsigned used_cores_ = 0;
  IdVector<RegId, unsigned> writers_;  // the cores that write each register
  IdVector<BufferId, bool> is_accessed_;
};

}  // namespace

void verify(const Program& program, const Chip& chip) { Verifier(program, chip).run(); }

}  // namespace piton::buffer
