#include "check/variants.h"

#include <utility>

#include "ir/buffer/listing.h"
#include "support/error.h"

namespace piton::check {
namespace {

// Prepares a program for a copy of the chip that has no limit on the size of the grid.
std::shared_ptr<runtime::Kernel> without_grid_limit(buffer::Program program, const Chip& chip) {
  auto unlimited = std::make_shared<Chip>(chip);
  unlimited->max_blocks = INT32_MAX;
  return std::make_shared<runtime::Kernel>(std::move(program), unlimited, simd::default_kernels());
}

}  // namespace

std::optional<TrackedKernel> compile_tracked(const tile::Function& function, const Target& target,
                                             const passes::Options& asked,
                                             const std::set<ParamId>& unwritten) {
  Tracked tracked = track_undefined(function, unwritten);
  if (tracked.sites.sinks.empty()) return std::nullopt;
  // This variant is never timed, so it skips the optimisations. The shadows take extra memory,
  // so it may overflow the chip's.
  const passes::Options options{.multibuffer = false,
                                .subtile = false,
                                .order_gm_between_cores = asked.order_gm_between_cores,
                                .aliases = asked.aliases,
                                .allow_overflow = true};
  return TrackedKernel{
      without_grid_limit(passes::compile(tracked.function, target, options), *target.chip),
      std::move(tracked.sites)};
}

std::shared_ptr<runtime::Kernel> compile_as_vendor(const tile::Function& function,
                                                   const Target& target,
                                                   const runtime::Kernel& plain,
                                                   passes::Options options) {
  options.as_vendor = true;
  options.loop_over_grid = false;
  options.aliases.clear();
  buffer::Program program;
  try {
    program = passes::compile(function, target, options);
  } catch (const Overflow&) {
    options.allow_overflow = true;
    program = passes::compile(function, target, options);
  }
  if (listing_of(program) == listing_of(plain.program)) return nullptr;
  return without_grid_limit(std::move(program), *plain.chip);
}

}  // namespace piton::check
