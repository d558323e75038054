#include "frontend/hivm/launcher.h"

#include <algorithm>

namespace piton::hivm {
namespace {

constexpr int64_t kGridAxes = 3;
constexpr int64_t kOriginalAxes = 2;
constexpr std::string_view kPassesOriginal = "piton.passes_original_grid";

Scalar given_extent(int64_t axis) { return {{DType::I32, buffer::num_programs_register(axis)}}; }

Scalar divided_extent(Importer& in, int64_t axis) {
  const Shape& divisors = in.program.grid_divisors;
  if (divisors.empty() || divisors[axis] == 1) return given_extent(axis);
  const Scalar divisor = in.constant(DType::I32, divisors[axis]);
  if (in.module.root.has("piton.divides_grid_exactly")) {
    in.refuse_if(in.untimed([&] {
      return in.negate(in.equals(in.binary(MathOp::RemS, given_extent(axis), divisor), 0));
    }),
                 "its launcher refuses a grid that is no multiple of the programs that it merges");
  }
  return in.untimed([&] {
    const Scalar last = in.add(given_extent(axis), in.constant(DType::I32, -1));
    return in.add(in.binary(MathOp::DivS, last, divisor), in.constant(DType::I32, 1));
  });
}

}  // namespace

size_t read_grid_changes(Importer& in) {
  const mlir::Operation& root = in.module.root;
  buffer::Program& program = in.program;
  if (root.has("piton.grid_divisors")) program.grid_divisors = root.integers("piton.grid_divisors");
  if (root.has("piton.grid_cap")) program.grid_cap = root.integer("piton.grid_cap");
  program.is_persistent = root.has("piton.is_persistent");
  const auto is_valid = [](int64_t divisor) { return divisor > 0 && divisor <= INT32_MAX; };
  const Shape& divisors = program.grid_divisors;
  in.require_valid((divisors.empty() || divisors.size() == kGridAxes) &&
                       std::ranges::all_of(divisors, is_valid) &&
                       (program.grid_cap == 0 || is_valid(program.grid_cap)),
                   "has invalid changes to its grid");
  return kGridAxes + (root.has(kPassesOriginal) ? kOriginalAxes : 0);
}

Values grid_arguments(Importer& in) {
  const buffer::Program& program = in.program;
  Scalar x = divided_extent(in, 0);
  const Scalar y = divided_extent(in, 1);
  const Scalar z = divided_extent(in, 2);
  if (program.grid_cap > 0) {
    in.refuse_if(in.untimed([&] { return in.negate(in.equals(in.mul(y, z), 1)); }),
                 "its launcher refuses a grid of several axes");
    x = in.untimed(
        [&] { return in.binary(MathOp::Min, x, in.constant(DType::I32, program.grid_cap)); });
  }
  if (program.is_persistent) {
    x = in.untimed(
        [&] { return in.binary(MathOp::DivS, given_extent(buffer::kBlockAxis), in.mul(y, z)); });
  }
  if (in.module.root.has(kPassesOriginal)) return {given_extent(0), given_extent(1), x, y, z};
  return {x, y, z};
}

}  // namespace piton::hivm
