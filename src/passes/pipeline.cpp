// The order of the passes is here, and nowhere else.
#include "passes/pipeline.h"

#include <algorithm>
#include <array>

#include "ir/buffer/text.h"
#include "ir/buffer/verify.h"
#include "ir/tile/eliminate_dead_code.h"
#include "ir/tile/stages.h"
#include "ir/tile/text.h"
#include "ir/tile/verify.h"
#include "passes/buffer/add_hidden_work.h"
#include "passes/buffer/assign_cores.h"
#include "passes/buffer/assign_pipes.h"
#include "passes/buffer/bufferize.h"
#include "passes/buffer/insert_select_waits.h"
#include "passes/buffer/insert_sync.h"
#include "passes/buffer/multibuffer.h"
#include "passes/buffer/pad_rows.h"
#include "passes/buffer/plan_memory.h"
#include "passes/buffer/reuse_in_place.h"
#include "passes/buffer/splat_scalars.h"
#include "passes/buffer/spread_lanes.h"
#include "passes/tile/analyze_access.h"
#include "passes/tile/cut_stages.h"
#include "passes/tile/expand_math.h"
#include "passes/tile/fuse_dots.h"
#include "passes/tile/legalize_math.h"
#include "passes/tile/lock_atomics.h"
#include "passes/tile/loop_over_grid.h"
#include "passes/tile/lower_grid_barriers.h"
#include "passes/tile/pipeline_stages.h"
#include "passes/tile/place_tiles.h"
#include "passes/tile/route_hand_overs.h"
#include "passes/tile/split_subtiles.h"

namespace piton::passes {
namespace {

using buffer::Program;
using tile::Function;
using tile::Opcode;

// A context is everything besides the IR that a pass may depend on.
struct Context {
  Context(const Target& target, const Options& options)
      : chip(*target.chip), toolchain(target.toolchain), options(options) {}

  const Chip& chip;
  const Toolchain& toolchain;
  Options options;
  bool may_route_hand_overs = true;  // false keeps them in the workspace on any chip
  bool is_short_of_memory = false;   // the kernel has overflowed once already
};

// A pass takes IR at the stage `needs`, and leaves it at the stage `gives`.
struct TilePass {
  std::string_view name;
  tile::Stage needs;
  tile::Stage gives;
  bool (*applies)(const Function& function, const Context& context);
  Function (*run)(const Function& function, const Context& context);
};

struct BufferPass {
  std::string_view name;
  buffer::Stage needs;
  buffer::Stage gives;
  void (*run)(Program& program, const Context& context);
};

bool always(const Function& /*function*/, const Context& /*context*/) { return true; }

template <bool Options::* kOption>
bool if_option(const Function& /*function*/, const Context& context) {
  return context.options.*kOption;
}

template <bool Toolchain::* kChoice>
bool if_choice(const Function& /*function*/, const Context& context) {
  return context.toolchain.*kChoice;
}

template <Opcode kOpcode>
bool if_any(const Function& function, const Context& /*context*/) {
  return tile::contains_op(function, kOpcode);
}

// The lock only adds time, and would hide races from the checker.
bool if_locks_atomics(const Function& /*function*/, const Context& context) {
  return context.toolchain.follows_library && !context.options.as_vendor;
}

bool if_has_routes(const Function& function, const Context& context) {
  return context.may_route_hand_overs && has_hand_over_routes(context.chip) &&
         tile::contains_op(function, Opcode::Move);
}

// Runs `split-subtiles`, and records that the compiler, not the author, shared the work among the
// Vector cores. The executor and the checker need to know that.
Function split_and_record(const Function& function, const Context& context) {
  Function split = split_subtiles(function, context.chip.vector_cores_per_ai_core(),
                                  context.toolchain, context.options.as_vendor);
  if (!contains_op(function, Opcode::SubCore) && contains_op(split, Opcode::SubCore))
    split.properties = {.splits_subtiles = true,
                        .vendor_splits = vendor_can_split(function, context.toolchain)};
  return split;
}

void reuse_buffers(Program& program, const Context& context) {
  const bool is_ordered = context.toolchain.plans_in_program_order;
  reuse_in_place(program, {.masks_overwrite_tiles = is_ordered,
                           .prefers_last_input = is_ordered && context.is_short_of_memory,
                           .keeps_carried_tiles = is_ordered,
                           .parts_loads_from_stores =
                               is_ordered && !context.is_short_of_memory &&
                               multibuffers_ub(program, context.toolchain, context.options)});
}

// This step takes a front end's kernel in. It drops dead code, and notes which parameters alias.
constexpr std::string_view kImport = "import";
// This step goes from the tile IR to the buffer IR.
constexpr std::string_view kBufferize = "bufferize";

using enum tile::Stage;
using enum buffer::Stage;

// clang-format off
constexpr std::array kTilePasses{
    TilePass{"loop-over-grid",  Source, Source, if_option<&Options::loop_over_grid>, [](const Function& f, const Context&) { return loop_over_grid(f); }},
    TilePass{"analyze-access",  Source, Dmas,   always,                              [](const Function& f, const Context& c) { return analyze_access(f, c.toolchain, c.options.as_vendor); }},
    // The next two passes need to know whether a tile comes straight from a regular DMA.
    TilePass{"fuse-dots",       Dmas,   Dmas,   if_any<Opcode::Dot>,                 [](const Function& f, const Context& c) { return fuse_dots(f, c.chip); }},
    TilePass{"place-tiles",     Dmas,   Placed, always,                              [](const Function& f, const Context& c) { return place_tiles(f, c.toolchain); }},
    TilePass{"legalize-math",   Placed, Placed, always,                              [](const Function& f, const Context& c) { return legalize_math(f, c.toolchain); }},
    TilePass{"pipeline-stages", Placed, Placed, if_any<Opcode::Move>,                [](const Function& f, const Context& c) { return pipeline_stages(f, c.options.workspace_depth, c.toolchain); }},
    TilePass{"split-subtiles",  Placed, Placed, if_option<&Options::subtile>,        split_and_record},
    TilePass{"cut-stages",      Placed, Placed, if_any<Opcode::Move>,                [](const Function& f, const Context& c) { return cut_stages(f, c.options.vector_pieces, c.options.cube_pieces, c.chip, c.toolchain); }},
    // The passes above recognise a hand-over by its being in the workspace, so this one follows them.
    TilePass{"route-hand-overs", Placed, Placed, if_has_routes,                      [](const Function& f, const Context& c) { return route_hand_overs(f, c.chip); }},
    // This pass follows the split, which decides how many cores arrive at a grid barrier.
    TilePass{"lower-meetings",  Placed, Placed, if_any<Opcode::GridBarrier>,         [](const Function& f, const Context& c) { return lower_grid_barriers(f, c.chip.vector_cores_per_ai_core()); }},
    // This pass follows the grid barriers' spin loops, so that it never shares their counter.
    TilePass{"lock-atomics",    Placed, Placed, if_locks_atomics,                    [](const Function& f, const Context&) { return lock_atomics(f); }},
    // This pass is last, since the others take every `move` for a hand-over.
    TilePass{"expand-math",     Placed, Placed, if_choice<&Toolchain::expands_math>, [](const Function& f, const Context&) { return expand_math(f); }},
};

constexpr std::array kBufferPasses{
    BufferPass{"spread-lanes",        Buffers,   Buffers,      [](Program& p, const Context& c) { if (c.toolchain.spreads_strided_lanes) spread_lanes(p, c.chip); }},
    // This pass comes before pipes, since the copies that it removes may have no route.
    BufferPass{"reuse-in-place",      Buffers,   Buffers,      reuse_buffers},
    BufferPass{"pad-rows",            Buffers,   Buffers,      [](Program& p, const Context& c) { pad_rows(p, c.chip, c.toolchain); }},
    BufferPass{"splat-scalars",       Buffers,   Buffers,      [](Program& p, const Context& c) { if (c.toolchain.splats_compared_scalars) splat_scalars(p); }},
    BufferPass{"assign-pipes",        Buffers,   Pipes,        [](Program& p, const Context& c) { assign_pipes(p, c.chip, c.toolchain); }},
    BufferPass{"add-hidden-work",     Pipes,     Pipes,        [](Program& p, const Context& c) { if (c.toolchain.follows_library) add_hidden_work(p, c.chip, c.toolchain); }},
    BufferPass{"insert-select-waits", Pipes,     Pipes,        [](Program& p, const Context& c) { if (c.toolchain.select_waits_for_vector) insert_select_waits(p, c.chip, c.toolchain); }},
    BufferPass{"assign-cores",        Pipes,     Cores,        [](Program& p, const Context& c) { assign_cores(p, c.chip); }},
    // Buffers have been merged by now, so a chain from a load to a store is doubled as one buffer.
    BufferPass{"multibuffer",         Cores,     Cores,        [](Program& p, const Context& c) { multibuffer(p, c.toolchain, c.options); }},
    BufferPass{"plan-memory",         Cores,     Addresses,    [](Program& p, const Context& c) { plan_memory(p, c.chip, c.toolchain, c.options.allow_overflow); }},
    // This pass is last, because buffers that share an address need ordering too.
    BufferPass{"insert-sync",         Addresses, Synchronised, [](Program& p, const Context& c) { insert_sync(p, c.options); }},
};
// clang-format on

// Runs a check, and throws what it finds as a fault of the given kind, after an explanation.
template <class Check, class... Parts>
void explain_failure(const Check& check, Fault fault, const Parts&... explanation) {
  try {
    check();
  } catch (const Error& error) {
    if (error.fault != Fault::Invalid) throw;
    fail(fault, error.loc, explanation..., error.what());
  }
}

// A pass that turns valid IR into invalid IR has a bug.
template <class Check>
void check_output_of(std::string_view pass, const Check& check) {
  explain_failure(check, Fault::Internal, "internal error, after the pass ", pass, ": ");
}

Function import(const Function& function, const Context& context) {
  tile::verify(function);
  tile::verify_stage(function, Source);
  Function imported = tile::eliminate_dead_code(function);
  for (const auto& [param, earlier] : context.options.aliases)
    imported.params.at(param).same_memory_as = ParamId(earlier);
  return imported;
}

// Runs passes on one kernel, whose IR is valid between any two of them.
class Runner {
 public:
  Runner(Ir ir, const Context& context) : ir_(std::move(ir)), context_(context) {}

  Ir run(std::span<const std::string_view> names) {
    for (const std::string_view name : names) {
      if (const auto index = find_named<size_t>(kTilePasses, name)) {
        run(kTilePasses[*index]);
      } else if (const auto other = find_named<size_t>(kBufferPasses, name)) {
        run(kBufferPasses[*other]);
      } else if (name == kImport) {
        ir_ = import(function_at(Source, name), context_);
      } else {
        run_bufferize();
      }
    }
    return std::move(ir_);
  }

 private:
  const Function& function_at(tile::Stage stage, std::string_view pass) {
    const auto* function = std::get_if<Function>(&ir_);
    if (function == nullptr) fail(Fault::Invalid, {}, pass, " takes tile IR, not buffer IR");
    if (tile_stage_ != stage) {
      explain_failure([&] { tile::verify_stage(*function, stage); }, Fault::Invalid, pass,
                      " takes tile IR at the stage `", AttrSyntax::show(stage), "`: ");
    }
    tile_stage_ = stage;
    return *function;
  }

  void run(const TilePass& pass) {
    const Function& function = function_at(pass.needs, pass.name);
    tile_stage_ = pass.gives;
    if (!pass.applies(function, context_)) return;
    const Function made = pass.run(function, context_);
    check_output_of(pass.name, [&] { tile::verify(made); });
    ir_ = tile::eliminate_dead_code(made);
    check_output_of(pass.name, [&] { tile::verify_stage(std::get<Function>(ir_), pass.gives); });
  }

  // Hand-written tile IR can be valid and yet ask for an instruction that the chip does not have,
  // so an invalid program here counts as bad input.
  void run_bufferize() {
    Program program = bufferize(function_at(Placed, kBufferize), context_.chip);
    program.loops_over_grid = context_.options.loop_over_grid;
    program.orders_cores = context_.options.order_gm_between_cores;
    program.shares_merge_lock = context_.toolchain.locks_merged_stores;
    program.locks_merges = context_.options.lock_merges || program.shares_merge_lock;
    buffer::verify(program, context_.chip);
    ir_ = std::move(program);
  }

  void run(const BufferPass& pass) {
    auto* program = std::get_if<Program>(&ir_);
    if (program == nullptr)
      fail(Fault::Invalid, {}, pass.name, " takes buffer IR: run ", kBufferize, " first");
    if (program->stage != pass.needs) {
      fail(Fault::Invalid, {}, pass.name, " takes buffer IR at the stage `",
           AttrSyntax::show(pass.needs), "`, not `", AttrSyntax::show(program->stage), '`');
    }
    pass.run(*program, context_);
    program->stage = pass.gives;
    check_output_of(pass.name, [&] { buffer::verify(*program, context_.chip); });
  }

  Ir ir_;
  const Context& context_;
  std::optional<tile::Stage> tile_stage_;  // that the function is known to be at
};

ptrdiff_t position_of(std::string_view pass) {
  const std::vector<std::string_view> names = pass_names();
  const auto found = std::ranges::find(names, pass);
  if (found == names.end())
    fail(Fault::Invalid, {}, "unknown pass '", pass, "': the passes are ", join(names, ", "));
  return found - names.begin();
}

// Imports a front end's kernel, and runs the pipeline on it up to and including the pass `last`.
Ir run_until(const Function& function, std::string_view last, const Context& context) {
  Ir ir = import(function, context);
  const std::vector<std::string_view> names = passes_between(ir, kImport, last);
  return Runner(std::move(ir), context).run(std::span(names).subspan(1));
}

// Returns whether a kernel fits the chip if its hand-overs take the direct routes. It may fit only
// without them, since a tile that waits in the workspace takes no room in UB or L1.
bool fits_with_direct_hand_overs(const Function& function, const Target& target, Options options) {
  options.allow_overflow = false;
  try {
    run_until(function, "plan-memory", {target, options});
  } catch (const Error& error) {
    if (error.fault == Fault::Limit) throw;
    // Any other error is left to the pass that raises it, so the IR before that pass can be shown.
    return error.fault != Fault::Capacity;
  }
  return true;
}

// Runs the pipeline as a release does that tries again after an overflow: first with loads and
// stores in the same buffers, and then without multibuffering. The IR after any pass is that of the
// last try.
Ir run_with_retries(const Function& function, std::string_view last, Context context) {
  const auto attempt = [&]() -> std::optional<Ir> {
    Context strict = context;
    strict.options.allow_overflow = false;
    try {
      Ir ir = run_until(function, last.empty() ? last : "plan-memory", strict);
      if (last.empty()) return ir;
    } catch (const Error& error) {
      if (error.fault == Fault::Capacity) return std::nullopt;
      if (last.empty() || error.fault == Fault::Limit) throw;
    }
    return run_until(function, last, context);
  };
  while (true) {
    if (std::optional<Ir> ir = attempt()) return std::move(*ir);
    context.is_short_of_memory = true;
    if (!context.options.multibuffer) break;
    if (std::optional<Ir> ir = attempt()) return std::move(*ir);
    context.is_short_of_memory = false;
    context.options.multibuffer = false;
    context.options.workspace_depth = 1;
  }
  return run_until(function, last, context);
}

}  // namespace

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names{kImport};
  for (const TilePass& pass : kTilePasses) names.push_back(pass.name);
  names.push_back(kBufferize);
  for (const BufferPass& pass : kBufferPasses) names.push_back(pass.name);
  return names;
}

std::vector<std::string_view> passes_between(const Ir& ir, std::string_view first,
                                             std::string_view last) {
  if (first.empty()) first = std::holds_alternative<Function>(ir) ? kImport : kBufferPasses[0].name;
  if (last.empty()) last = kBufferPasses.back().name;
  const ptrdiff_t begin = position_of(first);
  const ptrdiff_t end = position_of(last) + 1;
  if (end <= begin) fail(Fault::Invalid, {}, "the pass ", last, " comes before ", first);
  const std::vector<std::string_view> names = pass_names();
  return {names.begin() + begin, names.begin() + end};
}

Ir run_passes(Ir ir, std::span<const std::string_view> names, const Target& target,
              const Options& options) {
  for (const std::string_view name : names) position_of(name);
  if (const auto* function = std::get_if<Function>(&ir)) {
    tile::verify(*function);
  } else {
    buffer::verify(std::get<Program>(ir), *target.chip);
  }
  return Runner(std::move(ir), {target, options}).run(names);
}

Ir compile_until(const Function& function, std::string_view last, const Target& target,
                 const Options& options) {
  Context context(target, options);
  const bool reaches_routing = last.empty() || position_of(last) >= position_of("route-hand-overs");
  if (reaches_routing && has_hand_over_routes(context.chip) && contains_op(function, Opcode::Dot))
    context.may_route_hand_overs = fits_with_direct_hand_overs(function, target, options);
  if (target.toolchain.retries_after_overflow) return run_with_retries(function, last, context);
  return run_until(function, last, context);
}

Program compile(const Function& function, const Target& target, const Options& options) {
  return std::get<Program>(compile_until(function, "", target, options));
}

Program compile(Program program, const Target& target, const Options& options) {
  std::vector<std::string_view> names;
  for (const BufferPass& pass : kBufferPasses) {
    if (pass.needs >= program.stage) names.push_back(pass.name);
  }
  return std::get<Program>(run_passes(std::move(program), names, target, options));
}

Ir parse_ir(std::string_view text, const Chip& chip, std::string_view file) {
  Scanner in(text, file);
  if (in.next_word() == "func") return tile::parse(text, file);
  if (in.next_word() == "program") return buffer::parse(text, chip, file);
  in.reject("expected `func`, which begins tile IR, or `program`, which begins buffer IR");
}

std::string print_ir(const Ir& ir) {
  return std::visit([](const auto& kernel) { return print(kernel); }, ir);
}

}  // namespace piton::passes
