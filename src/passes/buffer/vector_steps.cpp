#include "passes/buffer/vector_steps.h"

#include <algorithm>
#include <bit>
#include <sstream>
#include <utility>

#include "ir/buffer/loops.h"
#include "support/error.h"

namespace piton::passes {
namespace {

using namespace buffer;

struct Recipe {
  std::vector<std::pair<std::string, int64_t>> steps;
  int64_t temporaries = 0;
  bool widens = false;
  bool loops = false;
  bool estimated = false;
};

// The notation is described in ir/math_ops.def.
Recipe parse_recipe(std::string_view text, bool for_floats) {
  if (const size_t bar = text.find('|'); bar != std::string_view::npos) {
    text = for_floats ? text.substr(0, bar) : text.substr(bar + 1);
  }
  Recipe recipe;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    const size_t star = word.find('*');
    if (word == "?") {
      recipe.estimated = true;
    } else if (word == "loop") {
      recipe.loops = true;
    } else if (word == "f32:") {
      recipe.widens = true;
    } else if (word[0] == 't') {
      recipe.temporaries = std::stoi(word.substr(1));
    } else {
      recipe.steps.emplace_back(word.substr(star + 1),
                                star == std::string::npos ? 1 : std::stoi(word));
    }
  }
  return recipe;
}

// Returns the base-2 logarithm, rounded up.
int64_t halvings(int64_t count) {
  return static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(count - 1)));
}

// A `width` below is the number of bits in an element. A repeat is the amount of each operand that
// a Vector instruction reads at once.
class Lowerer {
 public:
  Lowerer(const Instr& instr, const Chip& chip, const Toolchain& toolchain, bool is_spread)
      : instr_(instr),
        chip_(chip),
        follows_library_(toolchain.follows_library),
        multiplies_on_scalar_(toolchain.multiplies_on_scalar),
        is_spread_(is_spread) {}

  Lowering run() {
    switch (instr_.op) {
      case Op::Math:
        set_shape();
        if (is_cast(instr_.attrs.math)) {
          lower_cast();
        } else {
          lower_math();
        }
        break;
      case Op::Copy:
        set_shape();
        lower_copy();
        break;
      case Op::Iota: lower_iota(); break;
      case Op::Reduce:
      case Op::ArgReduce: lower_reduce(); break;
      case Op::Scan: lower_scan(); break;
      case Op::Sort: lower_sort(); break;
      case Op::Convert:
        row_ = std::max(element_count(instr_.out.shape), element_count(instr_.ins[0].shape));
        add_on_tile("vconv", std::max(bits(instr_.out.dtype), bits(instr_.ins[0].dtype)));
        break;
      case Op::SortRuns:
      case Op::Merge: lower_records(); break;
      case Op::Gather: lower_gather(); break;
      case Op::Histogram: lower_histogram(); break;
      default: fail(Fault::Internal, instr_.loc, "there are no Vector steps for ", name(instr_.op));
    }
    return result_;
  }

 private:
  int64_t elements() const { return rows_ * row_; }
  int64_t repeats(int64_t elements, int width) const {
    return ceil_div(elements * width, chip_.repeat_bytes * 8);
  }

  void set_shape() {
    loops_ = joint_loops(instr_);
    row_ = is_spread_ ? 1 : loops_.back().extent;
    rows_ = element_count(instr_.out.shape) / row_;
  }

  void add(std::string name, int width, int64_t count, int64_t units) {
    if (width == 16 && chip_.has_cost(name + "_f16")) name += "_f16";
    if (count > 0) result_.steps.push_back({std::move(name), count, units});
  }

  // Adds an op on a matrix. A hardware instruction repeats in only one direction, so it takes the
  // longer one, and there is one instruction for each position in the other.
  void add_on_rows(const std::string& name, int width, int64_t rows, int64_t row) {
    const int64_t across = repeats(row, width);
    const int64_t count =
        std::min(rows, across) * ceil_div(std::max(rows, across), chip_.max_repeats);
    const bool is_narrow =
        row * width <= chip_.repeat_bytes * 4 && chip_.has_cost(name + "_narrow");
    add(is_narrow ? name + "_narrow" : name, width, count, rows * across);
  }

  void add_on_tile(const std::string& name, int width, int64_t times = 1) {
    for (int64_t i = 0; i < times; ++i) {
      if (is_spread_ && (name.starts_with("vcmp") || name == "vsel")) {
        add(name, width, elements(), elements());  // A mask cannot have a stride.
      } else if (name[0] == '~') {
        add_on_rows(name.substr(1), 1, 1, elements());
      } else {
        add_on_rows(name, width, rows_, row_);
      }
    }
  }

  // Adds instructions of so many repeats each, of which each waits for the one before.
  void add_in_turn(const std::string& name, int width, int64_t count, int64_t repeats) {
    add(name, width, count, count * repeats);
    result_.steps.push_back({std::string(kBarrierStep), count});
  }

  void add_temporary(int width, int64_t tiles = 1) {
    result_.scratch_bytes += tiles * ceil_div(elements() * width, 8);
  }

  // Scalar reads and writes each element in UB, with `accesses` in all, and takes `integers` more
  // instructions for its addresses, its counter and its result.
  void loop_on_scalar(int64_t elements, int64_t accesses, int64_t integers) {
    result_ = {Pipe::Scalar, {{"scalar_element", 1, elements}}};
    if (!follows_library_) return;
    result_.steps = {{"scalar_ub_access", 1, accesses * elements},
                     {"scalar_integer", 1, integers * elements},
                     {"scalar_branch", 1, elements}};
  }

  // For each value, Vector copies all the bins while Scalar waits.
  void lower_histogram() {
    const int64_t values = element_count(instr_.ins[0].shape);
    loop_on_scalar(values, 3, 9);
    if (!follows_library_) return;
    const Cost copy = chip_.cost("vor", instr_.loc);
    const auto units = static_cast<double>(repeats(element_count(instr_.out.shape), 32));
    const double wait = copy.fixed_cycles + copy.cycles_per_unit * units + 2 * chip_.flag_cycles;
    result_.steps.push_back(scalar_wait(wait, values));
  }

  // Adds the step that broadcasts one value to each row. It fills a 32-byte block for each row.
  void add_row_broadcast() {
    constexpr int64_t kBlocksPerRepeat = 8;
    const int64_t units = ceil_div(rows_, kBlocksPerRepeat);
    add("vbrcb", 32, ceil_div(units, chip_.max_repeats), units);
    result_.scratch_bytes += rows_ * chip_.block_bytes;
  }

  void lower_cast() {
    const DType from = instr_.ins[0].dtype;
    const DType to = instr_.out.dtype;
    const int width = std::max({bits(from), bits(to), 16});
    if (follows_library_ && from == DType::Bool && bits(to) == 32) {
      add("vdup", width, 1, 1);
      result_.scratch_bytes += 3 * chip_.block_bytes;
      return add_on_tile("vsel", width);
    }
    if (from == DType::Bool || to == DType::Bool)
      add_on_tile(to == DType::Bool ? "vcmps" : "vsel", 16);
    const auto is = [&](DType a, DType b) {
      return (from == a && to == b) || (from == b && to == a);
    };
    if (is(DType::Bool, DType::F16)) return;
    add_on_tile("vconv", width);
    // The hardware converts 8-bit types only to fp16, and bf16 only to 32 bits.
    const bool is_small = std::min(bits(from), bits(to)) <= 8;
    const bool is_direct = is_small ? is(DType::I8, DType::F16)
                                    : (from != DType::BF16 && to != DType::BF16) || width == 32;
    if (is_direct) return;
    add_on_tile("vconv", is_small ? 16 : 32);
    add_temporary(is_small ? 16 : 32);
  }

  void lower_operands(Recipe& recipe, int width, bool converts) {
    using enum MathOp;
    const bool folds_broadcast = is_one_of(instr_.attrs.math, {Add, Sub, Mul, Div, Min, Max});
    for (size_t i = 0; i < instr_.ins.size(); ++i) {
      const Operand& in = instr_.ins[i];
      if (instr_.attrs.math == Select && i == 0) continue;
      if (in.is_register()) {
        std::string& last = recipe.steps.back().first;
        if (last == "vsub") last = "vadd";
        if (chip_.has_cost(last + 's')) {
          last += 's';
        } else if (last != "vsel" && last != "vshift") {
          // The instruction takes no scalar, so the value fills one block, which every repeat
          // reads.
          add("vdup", width, 1, 1);
          result_.scratch_bytes += chip_.block_bytes;
        }
        continue;
      }
      if (converts) {
        add_on_tile("vconv", width);
        add_temporary(width);
      }
      const auto repeats_along = [&](const LoopLevel& level) { return level.strides[i + 1] == 0; };
      if (repeats_along(loops_.back())) add_row_broadcast();
      if (!folds_broadcast && std::ranges::any_of(loops_, repeats_along)) {
        add_on_tile("vcopy", width);
        add_temporary(width);
      }
    }
  }

  void lower_math() {
    const MathInfo& about = info(instr_.attrs.math);
    const DType dtype = instr_.ins.back().dtype;
    Recipe recipe = parse_recipe(about.recipe, is_float(dtype));
    const bool only_moves_bits =
        about.domain == MathDomain::Bits || instr_.attrs.math == MathOp::Select;
    const bool compares = about.result == MathResult::Bool;
    using enum MathOp;
    const bool shifts_by_tile = follows_library_ &&
                                is_one_of(instr_.attrs.math, {Shl, ShrS, ShrU}) &&
                                instr_.ins[1].is_view();
    if (recipe.loops || shifts_by_tile || (dtype == DType::I64 && !only_moves_bits) ||
        (dtype == DType::I16 && compares)) {
      loop_on_scalar(elements(), 1 + std::ranges::count_if(instr_.ins, &Operand::is_view), 3);
      if (follows_library_ && divides_integers(instr_.attrs.math))
        result_.steps.push_back({"scalar_divide", 1, elements()});
      return;
    }
    int width = bits(dtype);
    if (!only_moves_bits) width = recipe.widens || dtype == DType::BF16 ? 32 : std::max(width, 16);
    const bool converts = width != bits(dtype);
    lower_operands(recipe, width, converts);
    for (const auto& [name, times] : recipe.steps) add_on_tile(name, width, times);
    if (converts && !compares) add_on_tile("vconv", width);
    add_temporary(width, recipe.temporaries);
    if (tests_nan(instr_.attrs.math)) add_temporary(1, 2);
    if (selects(instr_.attrs.math)) result_.scratch_bytes += 2 * chip_.block_bytes;
    result_.estimated = recipe.estimated;
  }

  void lower_copy() {
    const int width = bits(instr_.out.dtype);
    const auto [written, read] = std::pair(loops_.back().strides[0], loops_.back().strides[1]);
    if (elements() == 1) {
      result_ = {Pipe::Scalar, {{"scalar_ub_access"}}};
    } else if (instr_.ins[0].is_register()) {
      add_on_tile("vdup", width);
    } else if (written == 1 && (read == 1 || read == 0)) {
      if (read == 0) add_row_broadcast();
      add_on_tile("vcopy", width);
    } else if (follows_library_ && written == 2 && read == 1) {
      result_ = interleaving(instr_.out, chip_);
    } else {
      const bool transposes =
          std::ranges::any_of(loops_, [](const LoopLevel& level) { return level.strides[1] == 1; });
      row_ *= rows_;
      rows_ = 1;
      add_on_tile(transposes && written == 1 ? "vtranspose" : "vgather", width);
    }
  }

  // Four additions make the first repeat's values, and each further one doubles their number.
  void lower_iota() {
    const int64_t units = repeats(element_count(instr_.out.shape), 32);
    add("vadds", 32, 4 + halvings(units), 4 + units);
  }

  void lower_reduce() {
    const Operand& source = instr_.ins[0];
    const AxisSplit split = split_at(source.shape, instr_.attrs.axis);
    const bool finds_index = instr_.op == Op::ArgReduce;
    row_ = element_count(source.shape);
    const bool is_middle_axis = split.outer > 1 && split.inner > 1;
    if (source.dtype == DType::I64 || (follows_library_ && finds_index && is_middle_axis) ||
        (finds_index && bits(source.dtype) > 8 && !is_float(source.dtype))) {
      return finds_index ? loop_on_scalar(row_, 5, 14) : loop_on_scalar(row_, 3, 9);
    }
    if (multiplies_on_scalar_ && instr_.attrs.math == MathOp::Mul)
      return loop_on_scalar(row_, 3, 2);
    const bool sums = instr_.attrs.math == MathOp::Add;
    const int width = source.dtype == DType::BF16 || (sums && is_float(source.dtype))
                          ? 32
                          : std::max(bits(source.dtype), 16);
    if (width != bits(source.dtype)) {
      add_on_tile("vconv", width);
      add_temporary(width);
    }
    const std::string pairwise = sums ? "vadd" : instr_.attrs.math == MathOp::Mul ? "vmul" : "vmax";
    if (finds_index) {
      add_on_tile("vcmp", width);
      add_on_tile("vsel", width);
      result_.estimated = true;
    }
    if (is_spread_ && split.inner > 1) {
      add_in_turn(pairwise, width, split.outer * split.length, split.inner);
      return add_temporary(width);
    }
    if (split.inner > 1) {
      for (int64_t left = split.length; left > 1; left -= left / 2) {
        add_on_rows(pairwise, width, split.outer * (left / 2), split.inner);
      }
      return add_temporary(width);
    }
    reduce_rows(split, width, pairwise);
  }

  // Reduces along the last axis. The two halves of each row are combined until one repeat is left,
  // which a single instruction then reduces.
  void reduce_rows(const AxisSplit& split, int width, const std::string& pairwise) {
    const int64_t across = repeats(split.length, width);
    const int64_t passes = ceil_div(split.outer, chip_.max_repeats);
    const bool is_real = is_float(instr_.ins[0].dtype);
    const int64_t lanes = chip_.repeat_bytes * 8 / width;
    const bool keeps_one_repeat = is_real && split.outer == 1 && pairwise == "vmax";
    if (keeps_one_repeat && across > 1) {
      add("vdup", width, 1, 1);
      add_on_rows(pairwise, width, 1, split.length);
    }
    for (int64_t left = across; left > 1 && !keeps_one_repeat; left -= left / 2) {
      add_on_rows(pairwise, width, split.outer, left / 2 * lanes);
    }
    if (is_real && pairwise != "vmul") {
      add(pairwise == "vadd" ? "vcadd" : "vcmax", width, passes, split.outer);
    } else {
      for (int64_t left = std::clamp<int64_t>(split.length, 2, lanes); left > 1; left -= left / 2) {
        add(pairwise, width, passes, split.outer);
      }
      result_.estimated = true;
    }
    // Once a row of integers is shorter than a block, Scalar combines its halves.
    if (follows_library_ && !is_real && (pairwise == "vadd" || instr_.attrs.math == MathOp::Xor))
      add("scalar_element", 32, 1,
          split.outer * std::min(split.length, chip_.block_bytes * 8 / width));
    const int64_t source_bytes = elements() * width / 8;
    if (!is_real || pairwise == "vmul") {
      result_.scratch_bytes +=
          across == 1 ? 2 * source_bytes : split.outer * (chip_.repeat_bytes + chip_.block_bytes);
    } else if (across == 2 || keeps_one_repeat) {
      result_.scratch_bytes += split.outer * chip_.repeat_bytes;
    } else if (across > 2) {
      result_.scratch_bytes += source_bytes / 2;
    }
  }

  void lower_scan() {
    const AxisSplit split = split_at(instr_.out.shape, instr_.attrs.axis);
    const bool has_instruction =
        is_one_of(instr_.attrs.math, {MathOp::Add, MathOp::Mul}) && instr_.out.dtype != DType::I64;
    if (split.inner == 1 || !has_instruction)
      return loop_on_scalar(element_count(instr_.out.shape), 2, 6);
    const int64_t count = split.outer * split.length;
    const char* combine = instr_.attrs.math == MathOp::Add ? "vadd" : "vmul";
    const int64_t across = repeats(split.inner, bits(instr_.out.dtype));
    if (is_spread_) return add_in_turn(combine, 32, count * split.inner, 1);
    if (follows_library_) return add_in_turn(combine, 32, count, across);
    add(combine, 32, count, count * across);
  }

  // Runs of 32 are sorted, then merged four at a time.
  void lower_sort() {
    constexpr int64_t kRun = 32;
    const AxisSplit split = split_at(instr_.out.shape, instr_.attrs.axis);
    const int64_t lines = split.outer * split.inner;
    const int64_t runs = ceil_div(split.length, kRun);
    const int64_t rounds = ceil_div(halvings(runs), 2);
    add("vsort32", 32, lines, lines * runs);
    add("vmerge", 32, lines * rounds, lines * rounds * runs);
    add("vcopy", 32, lines, lines * repeats(2 * split.length, 32));
    result_.scratch_bytes = 5 * round_up(split.length, kRun) * 4;
    if (!follows_library_) return;
    // For each line, Scalar starts the row of indices and pads the last run. Vector then counts the
    // indices up, and negates the values before and after, each time behind a barrier.
    constexpr int64_t kFirstIndices = 8;
    const int64_t accesses = lines * (kFirstIndices + runs * kRun - split.length);
    const int64_t additions = lines * (4 + halvings(runs));
    add("vadds", 32, additions, additions + 3 * lines * repeats(split.length, 32));
    add("scalar_ub_access", 32, 1, accesses);
    add("scalar_branch", 32, 1, accesses);
    const double drain = chip_.cost("vadds", instr_.loc).fixed_cycles + 2 * chip_.flag_cycles;
    result_.steps.push_back(scalar_wait(drain + 6 * chip_.dependent_cycles, 2 * lines));
  }

  // A merge's lengths are known only at run time, so its cost is that of filling the output.
  void lower_records() {
    constexpr int64_t kUnit = 32;
    const int64_t units = ceil_div(element_count(instr_.out.shape) / kRecordElements, kUnit);
    add(instr_.op == Op::Merge ? "vmerge" : "vsort32", 32, 1, units);
    result_.estimated = true;
  }

  void lower_gather() {
    row_ = element_count(instr_.out.shape);
    add_on_tile("vmuls", 32);
    add_on_tile("vgather", std::max(bits(instr_.out.dtype), 16));
    add_temporary(32);
  }

  const Instr& instr_;
  const Chip& chip_;
  bool follows_library_;
  bool multiplies_on_scalar_;
  bool is_spread_;
  std::vector<LoopLevel> loops_;
  int64_t rows_ = 1;
  int64_t row_ = 1;
  Lowering result_;
};

}  // namespace

// Each element fills a block, and then all but two lanes of each block are dropped.
Lowering interleaving(const Operand& tile, const Chip& chip) {
  constexpr int64_t kBlocksPerRepeat = 8;
  const int64_t elements = element_count(tile.shape);
  const int64_t repeats = ceil_div(elements, kBlocksPerRepeat);
  return {Pipe::Vector,
          {{"vbrcb", ceil_div(repeats, chip.max_repeats), repeats}, {"vreduce", 1, elements}},
          elements * (chip.block_bytes + 2 * byte_size(tile.dtype))};
}

Lowering vector_steps(const Instr& instr, const Chip& chip, const Toolchain& toolchain,
                      bool is_spread) {
  return Lowerer(instr, chip, toolchain, is_spread).run();
}

}  // namespace piton::passes
