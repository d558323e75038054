#include "execute/machine.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

#include "support/error.h"
#include "support/stop.h"

namespace piton::execute {

using namespace buffer;

// This is the estimated work between two checks for Ctrl-C. It is small because an estimate can be
// hundreds of times too low, as for a sort or under a watcher.
constexpr int64_t kWorkBetweenStops = 1 << 18;

namespace {

// Returns the counter of a loop over the grid that runs one program in each iteration. A pipelined
// loop has none, since it interleaves several programs.
RegId grid_counter(const Program& program) {
  std::vector<RegId> start_at_block;
  for (const Instr& instr : program.code) {
    if (instr.op != Op::Math || !instr.out.is_register()) continue;
    if (instr.attrs.math == MathOp::Cast && instr.ins[0].reg == program_id_register(kBlockAxis))
      start_at_block.push_back(instr.out.reg);
    const bool steps_by_blocks = instr.attrs.math == MathOp::Add && instr.ins[0] == instr.out &&
                                 instr.ins[1].reg == num_programs_register(kBlockAxis);
    if (steps_by_blocks && std::ranges::count(start_at_block, instr.out.reg) > 0)
      return instr.out.reg;
  }
  return {};
}

}  // namespace

void Arena::Free::operator()(void* memory) const { std::free(memory); }  // NOLINT(*-no-malloc)

std::byte* Arena::reserve(int64_t bytes) {
  constexpr int64_t kAlignment = 4096;
  if (bytes > capacity_) {
    memory_.reset(std::calloc(bytes + kAlignment + simd::kOverRead, 1));  // NOLINT(*-no-malloc)
    capacity_ = memory_ ? bytes : -1;
    if (!memory_) throw std::bad_alloc();
  }
  const auto address = reinterpret_cast<intptr_t>(memory_.get());
  return static_cast<std::byte*>(memory_.get()) + (round_up(address, kAlignment) - address);
}

void CrossFlags::reset(const Program& program) {
  program_ = &program;
  passed_.fill(0);
  is_in_lockstep_ = true;
  counts_.resize(program.flags.size());
  for (size_t flag = 0; flag < counts_.size(); ++flag) {
    for (auto& waiters : counts_[flag]) waiters.fill(program.flags[FlagId(flag)].initial);
  }
}

void CrossFlags::set(int flag, int instance) {
  for (int64_t& count : counts_[flag][instance]) ++count;
  ++changes;
}

bool CrossFlags::try_wait(int flag, int instance) {
  const std::span setters(counts_[flag].data(),
                          program_->cores[program_->flags[FlagId(flag)].from.core].instances);
  if (setters.empty() ||
      std::ranges::any_of(setters, [&](const auto& waiters) { return waiters[instance] == 0; }))
    return false;
  for (auto& waiters : setters) --waiters[instance];
  ++changes;
  return true;
}

bool CrossFlags::try_pass_lockstep(int instance, int instances) {
  const bool is_next = instance == 0 ? passed_[0] == passed_[instances - 1]
                                     : passed_[instance] < passed_[instance - 1];
  if (is_in_lockstep_ && !is_next) return false;
  ++passed_[instance];
  ++changes;
  return true;
}

bool CrossFlags::end_lockstep() { return std::exchange(is_in_lockstep_, false); }

void Machine::bind(const CoreImage& image, LaunchState& shared, int instance, std::byte* workspace,
                   CrossFlags& flags) {
  image_ = &image;
  launch = &shared;
  instance_ = instance;
  workspace_ = workspace;
  flags_ = &flags;
  memory_ = arena_.reserve(image.arena_bytes);
  const Program& program = *shared.program;
  workspace_param_ = program.workspace_bytes > 0 ? ParamId(program.argument_count()) : ParamId{};
  state_ = base_of(image.state) + image.state.offsets[0];
  cleared_.clear();
  for (const Cleared& range : image.cleared) {
    const bool is_done_by_first = instance > 0 && range.is_shared && range.instance_stride == 0;
    if (!is_done_by_first)
      cleared_.emplace_back(base_of(range) + range.begin, range.end - range.begin);
  }
  // The first core of a block clears the workspace for all of them.
  const auto is_used = [](const CoreUse& use) { return use.instances > 0; };
  const auto first_kind = std::ranges::find_if(program.cores, is_used) - program.cores.begin();
  if (workspace_param_ && instance == 0 && image.kind == first_kind)
    cleared_.emplace_back(workspace, program.workspace_bytes);
  registers_ = shared.registers;
  registers_[kSubCore.index] = instance;
  regions_.resize(image.regions.size());
  other_copies_.resize(image.regions.size());
  for (size_t i = 0; i < image.regions.size(); ++i) {
    const Region& region = image.regions[i];
    std::byte* base = base_of(region);
    regions_[i] = base + region.offsets[0];
    other_copies_[i] = base + region.offsets.back();
  }
  regions_[0] = reinterpret_cast<std::byte*>(registers_.data());
}

// Of the registers, only the program ids need to be reset. Every other is written before it is
// read. It does not matter which copy of a multibuffered buffer comes first.
void Machine::start(int64_t number) {
  block = number;
  pc_ = 0;
  polled_pc_ = kNotPolling;
  trace.clear();
  for (const std::span<std::byte> range : cleared_) std::memset(range.data(), 0, range.size());
  const Grid& grid = launch->grid;
  const bool is_flat = grid[1] == 1 && grid[2] == 1;
  registers_[program_id_register(0).index] = is_flat ? number : number / (grid[1] * grid[2]);
  registers_[program_id_register(1).index] = is_flat ? 0 : number / grid[2] % grid[1];
  registers_[program_id_register(2).index] = is_flat ? 0 : number % grid[2];
  registers_[program_id_register(kBlockAxis).index] = number;
  if (!workspace_param_) return;
  // The program adds its block's offset to the pointer, and so arrives at this runner's memory.
  const auto host = reinterpret_cast<intptr_t>(workspace_);
  workspace_storage_ = {host, launch->workspace_bytes, workspace_address(workspace_)};
  registers_[param_register(workspace_param_).index] = host - number * launch->workspace_bytes;
}

std::string program_id(const Grid& grid, int64_t block) {
  return cat('(', block / (grid[1] * grid[2]), ", ", block / grid[2] % grid[1], ", ",
             block % grid[2], ')');
}

std::string Machine::program_id() const {
  const Grid& grid = launch->grid;
  const int64_t programs = grid[0] * grid[1] * grid[2];
  const int64_t blocks = reg(num_programs_register(kBlockAxis));
  if (blocks >= programs) return execute::program_id(grid, block);
  // The vendor's programs may merge programs, and number them in another order.
  if (launch->program->imported) return cat("of block ", block);
  if (block + blocks >= programs) return execute::program_id(grid, block);
  const RegId counter = grid_counter(*launch->program);
  if (!counter) return cat("of block ", block);
  // Before and after the loop, the counter holds none of this block's programs.
  const int64_t current = static_cast<int32_t>(reg(counter));
  const bool is_in_loop = current >= 0 && current < programs && current % blocks == block;
  return execute::program_id(grid, is_in_loop ? current : block);
}

void Machine::outside_tile(const Place& place) const {
  fail(Fault::Memory, place.loc, "program ", program_id(),
       " takes a slice or an element outside its tile");
}

// An empty view may lie anywhere, since nothing accesses it.
std::byte* Machine::at_with_extents(const Place& place) const {
  const auto is_zero = [&](const Place::Extent& extent) { return reg(extent.reg) == 0; };
  if (std::ranges::any_of(place.extents, is_zero)) return regions_[place.region];
  int64_t lowest = place.lowest;
  int64_t highest = place.highest;
  for (const auto& [extent_reg, most, stride] : place.extents) {
    const int64_t extent = reg(extent_reg);
    if (extent < 0 || extent > most) {
      fail(Fault::Memory, place.loc, "program ", program_id(), " takes ", extent,
           " elements along an axis that has room for ", most);
    }
    (stride < 0 ? lowest : highest) -= (extent - 1) * stride;
  }
  const int64_t moved = reg(place.reg);
  if (moved < lowest || moved > highest) outside_tile(place);
  return regions_[place.region] + place.offset + moved * place.element_bytes;
}

// Ends one iteration of a polling loop. The core is stuck if the iteration wrote nothing new to GM
// and left its registers and its UB exactly as the previous iteration did.
Machine::Status Machine::finish_poll() {
  const std::span state(state_, image_->state_bytes);
  const bool repeats = !changed_gm && polled_pc_ == pc_ && polled_registers_ == registers_;
  if (repeats && std::ranges::equal(polled_memory_, state)) return Status::Stuck;
  polled_pc_ = pc_;
  polled_registers_ = registers_;
  // Copying UB is costly, so that is done only once the registers have stopped changing.
  polled_memory_.clear();
  if (repeats) polled_memory_.assign(state.begin(), state.end());
  return Status::Polled;
}

void Machine::pass_stop_point(const Action& action) {
  unchecked_work_ = 0;
  stop_point(action.loc);
  if (trace.size() > kMaxTraceWords) {
    fail(Fault::Limit, action.loc, "program ", program_id(), " traces more than ",
         kMaxTraceWords * sizeof(Word) >> 20,
         " MiB of addresses outside any loop. Use a run-time loop in place of an unrolled one");
  }
}

Machine::Status Machine::run(int64_t budget) {
  const Action* const actions = image_->actions.data();
  int64_t* const r = registers_.data();
  const bool traces = launch->traces;
  changed_gm = false;
  const auto test = [&](const Action& action) {
    const bool holds = (r[action.regs[0]] & 1) != 0;
    if (traces) trace.push_back(holds ? 1 : 0);
    return holds;
  };
  const auto stop = [&](const Action* at, Status status) {
    pc_ = static_cast<int>(at - actions);
    yielded_at_ = at;
    polled_pc_ = kNotPolling;
    return status;
  };
  for (const Action* next = actions + pc_;;) {
    const Action& action = *next++;
    if (action.kind == Action::Scalar) {
      action.scalar(r + action.regs[0], r + action.regs[1], r + action.regs[2], r + action.regs[3]);
      continue;
    }
    budget -= action.work;
    unchecked_work_ += action.work;
    if (unchecked_work_ > kWorkBetweenStops) [[unlikely]]
      pass_stop_point(action);
    switch (action.kind) {
      case Action::Tile: action.tile(*this); break;
      case Action::Rotate: std::swap(regions_[action.target], other_copies_[action.target]); break;
      case Action::Choose: {
        const Region& region = image_->regions[action.target];
        regions_[action.target] = base_of(region) + region.offsets[action.regs[0]];
        other_copies_[action.target] =
            base_of(region) + (action.regs[0] == 0 ? region.offsets.back() : region.offsets[0]);
        break;
      }
      case Action::SetFlag: flags_->set(action.target, instance_); break;
      case Action::WaitFlag:
        if (!flags_->try_wait(action.target, instance_)) return stop(&action, Status::Blocked);
        break;
      case Action::Lockstep:
        if (!flags_->try_pass_lockstep(instance_, launch->program->cores[image_->kind].instances))
          return stop(&action, Status::Blocked);
        break;
      case Action::Jump: next = actions + action.target; break;
      case Action::Branch:
        if (!test(action)) next = actions + action.target;
        break;
      case Action::Repeat:
        if (!test(action)) break;
        next = actions + action.target;
        if (budget < 0) return stop(next, Status::Paused);
        break;
      case Action::Poll:
        if (!test(action)) break;
        pc_ = action.target;
        yielded_at_ = &action;
        return finish_poll();
      default: return stop(&action, Status::Done);
    }
  }
}

}  // namespace piton::execute
