#include "frontend/swft/lower.h"

#include <algorithm>
#include <set>

#include "frontend/swft/gm_view.h"
#include "frontend/swft/verify.h"

namespace piton::swft {
namespace {

using buffer::Encoding;
using buffer::Operand;
using buffer::Rounding;
using passes::Emitter;
using Code = buffer::Op;
using Operands = std::vector<Operand>;

Operand reshaped(Operand view, const Shape& shape) {
  view.shape = shape;
  view.strides = dense_strides(shape);
  return view;
}

Operand flat(const Operand& view) { return reshaped(view, {element_count(view.shape)}); }

// Gives the output (the first) and the inputs one shape. SWFT aligns axes from the right, and
// repeats an operand whose extent divides the output's: [4, 32] + [8] walks [4, 4, 8].
void broadcast(Operands& views) {
  const Operands given = views;
  const Shape& shape = given[0].shape;
  for (Operand& view : views) view.shape = view.strides = {};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto along = [&](const Operand& view) -> std::pair<int64_t, int64_t> {
      const size_t missing = shape.size() - view.shape.size();
      if (axis < missing) return {1, 0};
      return {view.shape[axis - missing], view.strides[axis - missing]};
    };
    std::set<int64_t, std::greater<>> periods{1};
    for (const Operand& view : given) periods.insert(along(view).first);
    for (auto period = periods.begin(); *period > 1; ++period) {
      const int64_t inner = *std::next(period);
      for (size_t i = 0; i < views.size(); ++i) {
        if (!views[i].is_view()) continue;
        const auto [extent, stride] = along(given[i]);
        views[i].shape.push_back(*period / inner);
        views[i].strides.push_back(extent >= *period ? stride * inner : 0);
      }
    }
  }
}

// Returns one matrix of a batch. An operand with fewer axes repeats along the ones that it lacks.
Operand matrix_of(Operand matrices, int64_t batch) {
  const Shape shape(matrices.shape.end() - 2, matrices.shape.end());
  matrices.offset += batch * element_count(shape) % element_count(matrices.shape);
  return reshaped(matrices, shape);
}

class Lowerer {
 public:
  Lowerer(const Stage& stage, const Chip& chip)
      : stage_(stage),
        chip_(chip),
        program_(buffer::empty_program(stage.name, stage.loc, chip)),
        out_(program_),
        operands_(stage.values.size()),
        gm_(stage.values.size()) {}

  buffer::Program run(bool shares_cores) {
    out_.loc = stage_.loc;
    program_.orders_cores = true;
    program_.loops_over_grid = shares_cores && stage_.blocks > chip_.ai_cores;

    for (const Param& param : stage_.params) {
      const Value& value = stage_.values[param.value];
      program_.add_param({param.name, value.space.has_value()},
                         value.space ? DType::I64 : type_of(value).dtype);
    }

    block_ = {DType::I32, buffer::program_id_register(buffer::kBlockAxis)};
    if (!program_.loops_over_grid) {
      lower_block();
      return std::move(program_);
    }
    block_ = out_.scalar(MathOp::Cast, DType::I32, {block_});
    out_.emit(Code::Loop, {}, {}, {.parallel = true});
    lower_block();
    out_.loc = stage_.loc;
    const Operand cores{DType::I32, buffer::num_programs_register(buffer::kBlockAxis)};
    out_.emit(Code::Math, block_, {block_, cores}).attrs.math = MathOp::Add;
    const Operand blocks = out_.constant(DType::I32, stage_.blocks);
    out_.emit(Code::EndLoop, {}, {out_.scalar(MathOp::Lt, DType::Bool, {block_, blocks})});
    return std::move(program_);
  }

 private:
  struct Row {
    std::string_view name;
    void (Lowerer::*lower)(const Op&);
  };

  void lower_block() {
    // clang-format off
    static constexpr std::array kOps{
        Row{"block",     &Lowerer::block},      // index
        Row{"declare",   &Lowerer::declare},    // a value that is then written in parts
        Row{"box",       &Lowerer::box},        // view, whole, a start for each axis
        Row{"relabel",   &Lowerer::relabel},    // view, dense value with the same first byte
        Row{"permute",   &Lowerer::permute},    // view, value {order}
        Row{"copy",      &Lowerer::copy},       // to, from {fresh, relu}
        Row{"load",      &Lowerer::load},       // tile or scalar, GM, an end for each axis {fresh}
        Row{"store",     &Lowerer::store},      // GM, tile, an end for each axis
        Row{"math",      &Lowerer::math},       // result, operands; the text names the op
        Row{"convert",   &Lowerer::convert},    // result, value {rounding}
        Row{"reduce",    &Lowerer::reduce},     // result, tile {axis}; the text names the op
        Row{"iota",      &Lowerer::iota},       // result
        Row{"gather",    &Lowerer::gather},     // result, tile, indices {axis}
        Row{"sort_runs", &Lowerer::sort_runs},  // result, records {run_length}
        Row{"merge",     &Lowerer::merge},      // result, records, how many ... {repeats, stops_early}
        Row{"mmad",      &Lowerer::mmad},       // result, a, b, [what it adds to]
        Row{"assert",    &Lowerer::control<Code::Assert>},   // condition; the text says why
        Row{"if",        &Lowerer::control<Code::If>},       // condition
        Row{"else",      &Lowerer::control<Code::Else>},
        Row{"end_if",    &Lowerer::control<Code::EndIf>},
        Row{"loop",      &Lowerer::control<Code::Loop>},     // it runs at least once
        Row{"end_loop",  &Lowerer::control<Code::EndLoop>},  // whether to run again
    };
    // clang-format on
    bind_params();
    for (const Op& op : stage_.ops) {
      out_.loc = op.loc;
      const auto row = find_named<size_t>(kOps, op.name);
      ensure(row.has_value(), "an op of the table", op.loc);
      (this->*kOps[*row].lower)(op);
    }
  }

  // A parameter that the kernel overwrites is copied, since the next block needs it as it was.
  void bind_params() {
    for (const Op& op : stage_.ops) {
      if (op.name == "copy" || op.name == "load") overwritten_.insert(op.values[0]);
    }
    for (int i = 0; i < std::ssize(stage_.params); ++i) {
      const Param& param = stage_.params[i];
      const Value& value = stage_.values[param.value];
      const buffer::RegId reg = buffer::param_register(ParamId(i));
      Operand given{program_.registers[reg].dtype, reg};
      if (param.is_split) {
        const int64_t bytes = element_count(stored_shape(value)) * byte_size(type_of(value).dtype);
        given = out_.scalar(MathOp::Offset, DType::I64,
                            {given, compute(out_, MathOp::Mul, wide(block_), bytes)});
      }
      if (value.space) {
        set_gm(param.value, {value, given, ParamId(i)});
      } else {
        operands_[param.value] = overwritten_.contains(param.value)
                                     ? out_.scalar(MathOp::Cast, given.dtype, {given})
                                     : given;
      }
    }
  }

  // Binds a value in GM. If the kernel later reassigns the value, its address gets a register of
  // its own, and its origin is unknown.
  void set_gm(ValueId id, GmView view) {
    if (overwritten_.contains(id)) {
      view.address = out_.scalar(MathOp::Cast, DType::I64, {view.address});
      view.origin = {};
    }
    gm_[id] = std::move(view);
  }

  const Value& value(const Op& op, size_t index) const { return stage_.values[op.values[index]]; }

  Operand storage_for(const Value& value) {
    const DType dtype = type_of(value).dtype;
    if (value.constant) {
      return out_.constant(dtype, is_float(dtype)
                                      ? encode_float(static_cast<float>(*value.constant), dtype)
                                      : wrap(static_cast<int64_t>(*value.constant), dtype));
    }
    if (!value.space) return program_.add_register(dtype);
    const Operand view = out_.buffer(*value.space, dtype, stored_shape(value));
    buffer::Buffer& buffer = program_.buffers[view.buffer];
    buffer.what = cat(value.dtype, '[', join(value.shape, "x"), ']');
    if (value.space == Space::L0C) {
      buffer.bytes = fractal_bytes(chip_, DType::F16, view.shape) * byte_size(dtype) / 2;
    } else if (value.space != Space::UB && (value.is_nz || value.space != Space::L1)) {
      buffer.bytes = fractal_bytes(chip_, dtype, view.shape, value.space == Space::L0B);
    }
    return view;
  }

  // A value gets its register or its buffer where it is first named.
  const Operand& get(const Op& op, size_t index) {
    Operand& operand = operands_[op.values[index]];
    if (!operand) operand = storage_for(value(op, index));
    return operand;
  }

  // Returns an operand for an instruction that takes no strides.
  const Operand& get_dense(const Op& op, size_t index) {
    if (!get(op, index).is_dense())
      fail(Fault::Unsupported, op.loc, "this slice has gaps: copy it first");
    return get(op, index);
  }

  Operands get_all_dense(const Op& op, size_t first) {
    for (size_t i = 0; i < op.values.size(); ++i) get_dense(op, i);
    return get_from(op, first);
  }

  Operands get_from(const Op& op, size_t first) {
    Operands operands;
    for (size_t i = first; i < op.values.size(); ++i) operands.push_back(get(op, i));
    return operands;
  }

  Operand wide(const Operand& integer) {
    const auto known = program_.constant(integer);
    return known ? out_.i64(*known) : out_.scalar(MathOp::Cast, DType::I64, {integer});
  }

  // Returns the operands after the first two, one for each axis, as i64 counts of stored elements.
  Operands positions(const Op& op) {
    Operands found = get_from(op, 2);
    for (Operand& position : found) position = wide(position);
    if (!found.empty())
      found.back() = compute(out_, MathOp::DivS, found.back(), type_of(value(op, 0)).per_element());
    return found;
  }

  void block(const Op& op) { out_.assign(get(op, 0), block_); }

  void declare(const Op& op) {
    const Value& made = value(op, 0);
    if (made.space == Space::GM) return set_gm(op.values[0], {made, out_.i64(0), {}});
    const Operand& storage = get(op, 0);
    out_.assign(storage, storage.is_view() ? Operand{} : out_.constant(storage.dtype, 0));
  }

  void box(const Op& op) {
    const Value& view = value(op, 0);
    if (view.space == Space::GM)
      return set_gm(op.values[0], gm_[op.values[1]].from(out_, positions(op)));
    operands_[op.values[0]] =
        out_.part(get(op, 1), positions(op), stored_shape(view), Shape(view.shape.size(), 1));
  }

  // Views a value's bytes with another type or shape. SWFT does not compare the two sizes, so the
  // buffer grows if the new view is larger.
  void relabel(const Op& op) {
    const Value& made = value(op, 0);
    if (made.space == Space::GM) {
      const GmView first = gm_[op.values[1]].from(out_, {});
      return set_gm(op.values[0], {made, first.address, first.origin});
    }
    Operand view = reshaped(get(op, 1), stored_shape(made));
    const int64_t before = byte_size(view.dtype);
    view.dtype = type_of(made).dtype;
    const int64_t size = byte_size(view.dtype);
    if (!get(op, 1).is_dense() || view.offset * before % size != 0) {
      fail(Fault::Unsupported, op.loc,
           "this slice has gaps, or starts inside an element of its new dtype: copy it first");
    }
    view.offset = view.offset * before / size;
    if (view.reg && before != size) {
      const Operand bytes = compute(out_, MathOp::Mul, {DType::I64, view.reg}, before);
      view.reg = compute(out_, MathOp::DivS, bytes, size).reg;
    }
    int64_t& bytes = program_.buffers[view.buffer].bytes;
    bytes =
        std::max(bytes, ceil_div((view.offset + element_count(view.shape)) * bits(view.dtype), 8));
    operands_[op.values[0]] = view;
  }

  void permute(const Op& op) {
    Operand view = get(op, 1);
    view.shape = permuted(view.shape, op.attrs.order);
    view.strides = permuted(view.strides, op.attrs.order);
    operands_[op.values[0]] = view;
  }

  void copy(const Op& op) {
    if (value(op, 0).space == Space::GM) {
      const GmView& from = gm_[op.values[1]];
      GmView& to = gm_[op.values[0]];
      const Operand address = to.address ? to.address : program_.add_register(DType::I64);
      out_.assign(address, from.address);
      to = from;
      to.address = address;
      to.origin = {};
      return;
    }
    Operands views = get_from(op, 0);
    if (views[0].is_register() && views[1].is_register()) return out_.assign(views[0], views[1]);
    if (views[0].is_register()) {
      out_.emit(Code::Read, views[0], {views[1]});
      return;
    }
    if (views[0].shape != views[1].shape) {
      Operands spread = views;
      broadcast(spread);
      // The output keeps its own shape if it can, since the copy's cost is computed from that
      // shape.
      const bool keeps = element_count(views[0].shape) == 1 || views[1].is_register();
      if (!keeps) views = spread;
      if (keeps && views[1].is_view()) views[1] = reshaped(views[1], views[0].shape);
    }
    const Relu relu = op.attrs.relu ? Relu::KeepsNan : Relu::None;
    out_.emit(Code::Copy, views[0], {views[1]}, {.relu = relu, .fresh = op.attrs.fresh});
  }

  void load(const Op& op) {
    const Operand& tile = get(op, 0);
    const Operands ends = positions(op);
    if (op.attrs.fresh) out_.define(Code::Declare, tile);
    gm_[op.values[1]].transfer(out_, Code::Load, tile, ends);
    // If a single transfer covers the whole tile, the lanes beyond its run-time bounds read as
    // zero.
    if (op.attrs.fresh &&
        element_count(program_.code.back().out.shape) == element_count(tile.shape))
      program_.code.back().attrs.zero_fills = true;
  }

  void store(const Op& op) {
    gm_[op.values[0]].transfer(out_, Code::Store, get(op, 1), positions(op));
  }

  static MathOp math_named(const Op& op) {
    const auto found = find_named<MathOp>(kMathOps, op.text);
    ensure(found.has_value(), "an elementwise op", op.loc);
    return *found;
  }

  void math(const Op& op) {
    Operands views = get_from(op, 0);
    if (views[0].is_view()) broadcast(views);
    out_.define(Code::Math, views[0], {views.begin() + 1, views.end()}).attrs.math = math_named(op);
  }

  void convert(const Op& op) {
    const Type& to = type_of(value(op, 0));
    const Type& from = type_of(value(op, 1));
    const bool rounds = is_float(from.dtype) && !is_float(to.dtype);
    if (rounds || from.encoding == Encoding::Nibbles || op.attrs.rounding == Rounding::Odd) {
      out_.define(Code::Convert, flat(get_dense(op, 0)), {flat(get_dense(op, 1))},
                  {.rounding = op.attrs.rounding,
                   .from_encoding = from.encoding,
                   .to_encoding = to.encoding});
    } else {
      out_.define(Code::Math, get(op, 0), {get(op, 1)}).attrs.math =
          from.is_unsigned() ? MathOp::CastU : MathOp::Cast;
    }
  }

  buffer::Instr& define(Code code, const Op& op) {
    return out_.define(code, get(op, 0), get_all_dense(op, 1),
                       {.axis = op.attrs.axis, .run_length = op.attrs.run_length});
  }

  void reduce(const Op& op) { define(Code::Reduce, op).attrs.math = math_named(op); }
  void iota(const Op& op) { define(Code::Iota, op); }
  void gather(const Op& op) { define(Code::Gather, op); }
  void sort_runs(const Op& op) { define(Code::SortRuns, op); }

  void merge(const Op& op) {
    Operands lists = get_all_dense(op, 1);
    for (size_t length = 1; length < lists.size(); length += 2) lists[length] = wide(lists[length]);
    out_.define(Code::Merge, get(op, 0), lists,
                {.repeats = op.attrs.repeats, .stops_early = op.attrs.stops_early});
  }

  // The Cube adds in place, so the starting sum is first copied to the result. `reuse-in-place`
  // removes that copy if nothing else uses the starting sum.
  void mmad(const Op& op) {
    const Operands views = get_all_dense(op, 0);
    const bool accumulates = views.size() > 3;
    out_.assign(views[0], accumulates ? views[3] : Operand{});
    const buffer::Attrs attrs{.a_encoding = type_of(value(op, 1)).encoding,
                              .b_encoding = type_of(value(op, 2)).encoding};
    const Shape& shape = views[0].shape;
    for (int64_t batch = 0; batch < element_count({shape.begin(), shape.end() - 2}); ++batch) {
      const Operand sum = matrix_of(views[0], batch);
      out_.emit(
          Code::Mmad, sum,
          {matrix_of(views[1], batch), matrix_of(views[2], batch), accumulates ? sum : Operand{}},
          attrs);
    }
  }

  template <Code kCode>
  void control(const Op& op) {
    out_.emit(kCode, {}, get_from(op, 0)).text = op.text;
  }

  const Stage& stage_;
  const Chip& chip_;
  buffer::Program program_;
  Emitter out_;
  Operand block_;
  Operands operands_;  // this and `gm_` are indexed by ValueId
  std::vector<GmView> gm_;
  std::set<ValueId> overwritten_;
};

}  // namespace

buffer::Program lower(const Stage& stage, const Chip& chip, bool shares_cores) {
  verify(stage);
  return Lowerer(stage, chip).run(shares_cores);
}

}  // namespace piton::swft
