#include "execute/launch.h"

#include <algorithm>
#include <tuple>

#include "execute/schedules.h"
#include "support/error.h"

namespace piton::execute {
namespace {

using namespace buffer;

// The register file has spare entries at its end: one that always holds zero, for `decode_copy`,
// and padding because SIMD kernels may read past the end of their inputs.
constexpr size_t kSpareRegisters = 1 + simd::kOverRead / sizeof(int64_t);

// Copies the arguments into their registers, and finds the storage behind each pointer.
void bind_arguments(LaunchState& state, const Launch& launch, GlobalMemory& memory) {
  const Program& program = *state.program;
  if (launch.args.size() != program.argument_count()) {
    fail(Fault::Invalid, program.loc, "expected ", program.argument_count(), " arguments, got ",
         launch.args.size());
  }
  state.arguments.resize(program.params.size());
  for (const ParamId param : program.params.ids()) {
    if (program.is_workspace(param)) continue;
    const int64_t value = launch.args[param.index];
    state.registers[param_register(param).index] = value;
    // An empty tensor has a null pointer.
    if (!program.params[param].is_pointer || value == 0) continue;
    const std::optional<Storage> storage = memory.find(value);
    if (!storage) {
      fail(Fault::Invalid, program.loc, "argument '", program.params[param].name,
           "' cannot be accessed from Triton (cpu tensor?): move it with .npu()");
    }
    state.arguments[param] = *storage;
  }
}

// A reservation holds a range of device addresses until it is destroyed.
class Reservation {
 public:
  Reservation(GlobalMemory& memory, int64_t bytes)
      : address(bytes > 0 ? memory.reserve(bytes) : -1), memory_(memory) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() {
    if (address >= 0) memory_.release(address);
  }

  const int64_t address;

 private:
  GlobalMemory& memory_;
};

// Returns how many programs the launcher starts for a grid that is not empty.
int64_t merged_programs(const Program& program, Grid grid, int ai_cores) {
  for (size_t axis = 0; axis < program.grid_divisors.size(); ++axis)
    grid[axis] = ceil_div(grid[axis], program.grid_divisors[axis]);
  const int64_t others = grid[1] * grid[2];
  if (program.grid_cap > 0) grid[0] = std::min(grid[0], program.grid_cap);
  if (program.is_persistent)
    grid[0] = std::clamp<int64_t>(program.resident_blocks(ai_cores) / others, 1, grid[0]);
  return grid[0] * others;
}

}  // namespace

int64_t block_count(const Program& program, const Grid& grid, int ai_cores) {
  int64_t programs = 1;
  for (const int64_t extent : grid) {
    if (extent < 0)
      fail(Fault::Invalid, program.loc, "the grid (", join(grid, ", "), ") has a negative extent");
    if (__builtin_mul_overflow(programs, extent, &programs) || programs > INT32_MAX / 2) {
      fail(Fault::Limit, program.loc, "the grid (", join(grid, ", "),
           ") has more than 2^30 programs. Use larger tiles, or loop over tiles inside the kernel");
    }
  }
  if (programs > 0) programs = merged_programs(program, grid, ai_cores);
  return program.loops_over_grid ? std::min<int64_t>(programs, program.resident_blocks(ai_cores))
                                 : programs;
}

LaunchResult run(const Executable& executable, const Launch& launch, GlobalMemory& memory,
                 RunnerPool& pool) {
  const Program& program = executable.program;
  const int64_t blocks = block_count(program, launch.grid, launch.ai_cores);
  LaunchState state;
  state.program = &program;
  state.grid = launch.grid;
  state.traces = launch.sink != nullptr;
  state.drops_stray_stores = launch.drops_stray_stores;
  state.registers.resize(program.registers.size() + kSpareRegisters);
  for (const RegId reg : program.registers.ids())
    state.registers[reg.index] = program.registers[reg].constant.value_or(0);
  std::ranges::copy(launch.grid, &state.registers[num_programs_register(0).index]);
  state.registers[num_programs_register(kBlockAxis).index] = blocks;
  bind_arguments(state, launch, memory);
  if (executable.has_unknown_origin) state.storages = memory.all();

  const bool has_counters = program.registers[kBarrierCounter].dtype == DType::I64;
  const int64_t counter_bytes = program.imported ? kSharedCounterBytes + 4 * blocks : 4;
  std::vector<int32_t> counters(has_counters ? counter_bytes / 4 : 0);
  const Reservation counter(memory, has_counters ? counter_bytes : 0);
  if (has_counters) {
    const int64_t host = state.registers[kBarrierCounter.index] =
        reinterpret_cast<intptr_t>(counters.data());
    state.storages.insert(std::ranges::upper_bound(state.storages, host, {}, &Storage::host),
                          {host, counter_bytes, counter.address});
  }
  state.watcher = launch.watcher;
  if (state.watcher != nullptr) state.watcher->begin(state, blocks);

  // As on the chip, each block of the grid has a workspace of its own.
  constexpr int64_t kLine = 512;
  state.workspace_bytes =
      std::max(program.workspace_bytes, round_up(program.peak_bytes(Space::Workspace), kLine));
  const Reservation workspace(memory, blocks * state.workspace_bytes);
  state.workspace = workspace.address;

  const Job job{executable, launch, state, pool, blocks, program.resident_blocks(launch.ai_cores)};
  if (executable.is_ordered) {
    run_in_order(job);
  } else {
    run_in_parallel(job);
  }
  std::ranges::sort(state.out_of_bounds, {}, [](const OutOfBounds& access) {
    return std::tuple(access.loc.file, access.loc.line, access.kind, access.is_store);
  });
  return {std::move(state.out_of_bounds), std::move(state.printed)};
}

}  // namespace piton::execute
