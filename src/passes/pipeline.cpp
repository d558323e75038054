// The order of the passes is here, and nowhere else.
#include "passes/pipeline.h"

#include <array>

#include "ir/tile/eliminate_dead_code.h"
#include "ir/tile/text.h"
#include "ir/tile/verify.h"
#include "passes/buffer/assign_cores.h"
#include "passes/buffer/assign_pipes.h"
#include "passes/buffer/bufferize.h"
#include "passes/buffer/insert_sync.h"
#include "passes/buffer/multibuffer.h"
#include "passes/buffer/pad_rows.h"
#include "passes/buffer/plan_memory.h"
#include "passes/buffer/reuse_in_place.h"
#include "passes/tile/analyze_access.h"
#include "passes/tile/cut_stages.h"
#include "passes/tile/fuse_dots.h"
#include "passes/tile/legalize_math.h"
#include "passes/tile/loop_over_grid.h"
#include "passes/tile/lower_grid_barriers.h"
#include "passes/tile/pipeline_stages.h"
#include "passes/tile/place_tiles.h"
#include "passes/tile/split_subtiles.h"

namespace piton::passes {
namespace {

using buffer::Program;
using tile::Function;
using tile::Opcode;

struct Target {
  const Chip& chip;
  const Options& options;
};

struct TilePass {
  std::string_view name;
  bool (*applies)(const Function& function, Target target);
  Function (*run)(const Function& function, Target target);
};

struct BufferPass {
  std::string_view name;
  void (*run)(Program& program, Target target);
};

bool always(const Function& /*function*/, Target /*target*/) { return true; }

template <bool Options::* kOption>
bool if_option(const Function& /*function*/, Target target) {
  return target.options.*kOption;
}

template <Opcode kOpcode>
bool if_any(const Function& function, Target /*target*/) {
  bool found = false;
  tile::walk(function.body, [&](const tile::Op& op) { found |= op.opcode == kOpcode; });
  return found;
}

constexpr std::string_view kImport = "import";
constexpr std::string_view kSplitSubtiles = "split-subtiles";
constexpr std::string_view kBufferize = "bufferize";

// clang-format off
constexpr std::array kTilePasses{
    TilePass{"loop-over-grid",  if_option<&Options::loop_over_grid>, [](const Function& f, Target) { return loop_over_grid(f); }},
    TilePass{"analyze-access",  always,                              [](const Function& f, Target t) { return analyze_access(f, t.options.as_vendor); }},
    // From here on, it matters whether a tile comes straight from a regular DMA.
    TilePass{"fuse-dots",       if_any<Opcode::Dot>,                 [](const Function& f, Target t) { return fuse_dots(f, t.chip); }},
    TilePass{"place-tiles",     always,                              [](const Function& f, Target) { return place_tiles(f); }},
    TilePass{"legalize-math",   always,                              [](const Function& f, Target t) { return legalize_math(f, t.chip); }},
    TilePass{"pipeline-stages", if_any<Opcode::Move>,                [](const Function& f, Target t) { return pipeline_stages(f, t.options.workspace_depth); }},
    TilePass{kSplitSubtiles,    if_option<&Options::subtile>,        [](const Function& f, Target t) { return split_subtiles(f, t.chip.vector_cores_per_ai_core(), t.options.as_vendor); }},
    TilePass{"cut-stages",      if_any<Opcode::Move>,                [](const Function& f, Target t) { return cut_stages(f, t.options.vector_pieces, t.options.cube_pieces); }},
    TilePass{"lower-meetings",  if_any<Opcode::GridBarrier>,                [](const Function& f, Target t) { return lower_grid_barriers(f, t.chip.vector_cores_per_ai_core()); }},
};

constexpr std::array kBufferPasses{
    // Before pipes, since the copies that it removes may have no route.
    BufferPass{"reuse-in-place", [](Program& p, Target) { reuse_in_place(p); }},
    BufferPass{"pad-rows",       [](Program& p, Target t) { pad_rows(p, t.chip); }},
    BufferPass{"assign-pipes",   [](Program& p, Target t) { assign_pipes(p, t.chip); }},
    BufferPass{"assign-cores",   [](Program& p, Target t) { assign_cores(p, t.chip); }},
    // After merging, so that a chain from a load to a store is doubled as one.
    BufferPass{"multibuffer",    [](Program& p, Target t) { multibuffer(p, t.options); }},
    BufferPass{"plan-memory",    [](Program& p, Target t) { plan_memory(p, t.chip, t.options.allow_overflow); }},
    // Last, because buffers that share an address need ordering too.
    BufferPass{"insert-sync",    [](Program& p, Target t) { insert_sync(p, t.options); }},
};
// clang-format on

}  // namespace

Program compile(const Function& function, const Chip& chip, const Options& options,
                const Observer& observe) {
  const Target target{chip, options};
  Function tiles;
  const auto settle = [&](const Function& made) {
    tile::verify(made);
    tiles = tile::eliminate_dead_code(made);
  };
  const auto show = [&](std::string_view pass) {
    if (observe) observe(pass, [&] { return tile::print(tiles); });
  };
  tile::verify_source(function);
  tiles = tile::eliminate_dead_code(function);
  show(kImport);
  for (const auto& [param, earlier] : options.aliases)
    tiles.params.at(param).same_memory_as = ParamId(earlier);
  const bool is_split_by_author = if_any<Opcode::SubCore>(tiles, target);
  bool is_split_by_vendor = false;
  for (const TilePass& pass : kTilePasses) {
    if (pass.name == kSplitSubtiles) is_split_by_vendor = vendor_can_split(tiles);
    if (pass.applies(tiles, target)) settle(pass.run(tiles, target));
    show(pass.name);
  }

  Program program = bufferize(tiles, chip);
  program.loops_over_grid = options.loop_over_grid;
  program.splits_subtiles = program.vector_cores > 1 && !is_split_by_author;
  program.twins_can_race = program.vector_cores > 1 && (is_split_by_author || is_split_by_vendor);
  program.orders_cores = options.order_gm_between_cores;
  program.locks_merges = options.lock_merges;
  return compile(std::move(program), chip, options, observe);
}

Program compile(Program program, const Chip& chip, const Options& options,
                const Observer& observe) {
  const Target target{chip, options};
  const auto show = [&](std::string_view pass) {
    if (observe) observe(pass, [&] { return print(program); });
  };
  show(kBufferize);
  for (const BufferPass& pass : kBufferPasses) {
    pass.run(program, target);
    show(pass.name);
  }
  return program;
}

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names{kImport};
  for (const TilePass& pass : kTilePasses) names.push_back(pass.name);
  names.push_back(kBufferize);
  for (const BufferPass& pass : kBufferPasses) names.push_back(pass.name);
  return names;
}

}  // namespace piton::passes
