#include "passes/tile/affine.h"

#include <algorithm>
#include <set>

namespace piton::passes {

using namespace tile;

namespace {

// Returns the comparison that gives the same result with its operands swapped.
MathOp mirrored(MathOp test) {
  switch (test) {
    case MathOp::Lt: return MathOp::Gt;
    case MathOp::Gt: return MathOp::Lt;
    case MathOp::Le: return MathOp::Ge;
    case MathOp::Ge: return MathOp::Le;
    default: return test;
  }
}

}  // namespace

AffineForms::AffineForms(const Function& source, Builder& builder, Lookup get,
                         const Toolchain& toolchain, bool as_vendor)
    : source_(source),
      b_(builder),
      get_(std::move(get)),
      as_vendor_(as_vendor),
      sees_more_ranges_(toolchain.keeps_masks),
      affine_(source),
      boxes_(source) {}

bool AffineForms::has_no_strides(const Affine& form) const {
  return std::ranges::all_of(form.strides, [&](Value stride) { return is_zero(stride); });
}

Affine AffineForms::affine(Value value, size_t rank) {
  if (const auto& known = affine_[value]) return *known;
  const Value built = b_.function().unbroadcast(get_(value));
  const DType dtype = b_.type(built).dtype;
  const Value zero = b_.constant(dtype, 0);
  if (b_.type(built).is_scalar()) return {built, Values(rank, zero), {}};
  return {zero, Values(rank, zero), {{built, b_.constant(dtype, 1)}}};
}

Box AffineForms::box(Value mask, size_t rank) {
  Box unbounded{Values(rank), Values(rank)};
  if (!mask) return unbounded;
  if (const auto& known = boxes_[mask]) return *known;
  const Value built = b_.function().unbroadcast(get_(mask));
  unbounded.is_discrete = !b_.type(built).is_scalar();
  if (!unbounded.is_discrete) unbounded.enabled = built;
  return unbounded;
}

void AffineForms::derive(const Op& op) {
  if (op.results.size() != 1) return;
  const Type& type = source_.type(op.result());
  if (can_index(type)) affine_[op.result()] = derive_affine(op);
  if (type.dtype == DType::Bool && !type.is_scalar()) boxes_[op.result()] = derive_box(op);
}

Affine AffineForms::each_scalar(Affine form, const Lookup& change) {
  form.offset = change(form.offset);
  for (Value& stride : form.strides) stride = change(stride);
  for (Term& term : form.terms) term.scale = change(term.scale);
  return form;
}

std::optional<Affine> AffineForms::derive_affine(const Op& op) {
  const size_t rank = source_.type(op.result()).rank();
  switch (op.opcode) {
    case Opcode::Iota: return Affine{b_.i32(0), {b_.i32(1)}, {}};
    case Opcode::Broadcast: return affine(op.operands[0], rank);
    case Opcode::Math: return derive_math(op);
    case Opcode::Reshape: return derive_reshape(op);
    case Opcode::Slice: return derive_slice(op);
    case Opcode::Transpose: {
      Affine form = affine(op.operands[0], rank);
      form.strides = permuted(form.strides, op.attrs.order);
      for (Term& term : form.terms) term.tile = b_.transpose(term.tile, op.attrs.order);
      return form;
    }
    default: return std::nullopt;
  }
}

std::optional<Affine> AffineForms::derive_math(const Op& op) {
  const Type& type = source_.type(op.result());
  switch (op.math()) {
    case MathOp::Add:
    case MathOp::Sub:
    case MathOp::Offset: return derive_sum(op);
    case MathOp::Mul: return derive_product(op);
    case MathOp::Cast: {
      const DType from = source_.type(op.operands[0]).dtype;
      if (is_float(from) || from == DType::Bool) return std::nullopt;
      const Affine form = affine(op.operands[0], type.rank());
      if (bits(type.dtype) < bits(from) && !form.terms.empty()) return std::nullopt;
      return each_scalar(form, [&](Value scalar) { return b_.cast(scalar, type.dtype); });
    }
    case MathOp::Select: {
      Affine taken = affine(op.operands[1], type.rank());
      const Affine other = affine(op.operands[2], type.rank());
      if (!source_.type(op.operands[0]).is_scalar() || !taken.differs_only_in_offset(other)) {
        return std::nullopt;
      }
      taken.offset = b_.math(MathOp::Select, {get_(op.operands[0]), taken.offset, other.offset});
      return taken;
    }
    default: return std::nullopt;
  }
}

// A 32-bit sum of two full-size tiles without structure is left as it is. Split into terms, it
// would be computed in 64 bits, and would not wrap around as the source does.
std::optional<Affine> AffineForms::derive_sum(const Op& op) {
  const Type& type = source_.type(op.result());
  Affine sum = affine(op.operands[0], type.rank());
  Affine other = affine(op.operands[1], type.rank());
  const auto is_whole_term = [&](const Affine& form) {
    return has_no_strides(form) && !form.terms.empty() &&
           b_.type(form.terms[0].tile).shape == type.shape;
  };
  if (type.dtype == DType::I32 && is_whole_term(sum) && is_whole_term(other)) return std::nullopt;
  const MathOp combine = op.is(MathOp::Sub) ? MathOp::Sub : MathOp::Add;
  sum.offset = b_.math(op.math(), {sum.offset, other.offset});
  for (size_t axis = 0; axis < type.rank(); ++axis) {
    sum.strides[axis] = b_.math(combine, {sum.strides[axis], other.strides[axis]});
  }
  for (const Term& term : other.terms) {
    sum.terms.push_back({term.tile, b_.math(combine, {b_.constant(type.dtype, 0), term.scale})});
  }
  constexpr size_t kMaxTerms = 8;
  if (sum.terms.size() > kMaxTerms) return std::nullopt;
  return sum;
}

std::optional<Affine> AffineForms::derive_product(const Op& op) {
  const Type& type = source_.type(op.result());
  Affine form = affine(op.operands[0], type.rank());
  Affine factor = affine(op.operands[1], type.rank());
  if (is_uniform(form)) std::swap(form, factor);
  if (!is_uniform(factor)) return std::nullopt;
  if (type.dtype == DType::I32 && !form.terms.empty() && has_no_strides(form)) return std::nullopt;
  return each_scalar(form, [&](Value scalar) { return b_.mul(scalar, factor.offset); });
}

std::optional<Affine> AffineForms::derive_reshape(const Op& op) {
  const Shape& from = source_.type(op.operands[0]).shape;
  const Type& to = source_.type(op.result());
  Affine form = affine(op.operands[0], from.size());
  const Value zero = b_.constant(to.dtype, 0);
  const Shape runs = without_units(from);
  const Values steps = across_units(form.strides, from, runs, zero);
  if (runs == without_units(to.shape)) {
    form.strides = across_units(steps, runs, to.shape, zero);
    for (Term& term : form.terms) {
      term.tile =
          b_.reshape(term.tile, across_units<int64_t>(b_.type(term.tile).shape, from, to.shape, 1));
    }
    return form;
  }
  // Any other reshape keeps the form only if the lanes are evenly spaced from first to last.
  const auto times = [&](int64_t count) {
    return b_.mul(steps.back(), b_.constant(to.dtype, count));
  };
  const Shape spacing = dense_strides(runs);
  for (size_t axis = 0; axis < runs.size(); ++axis) {
    if (steps[axis] != times(spacing[axis])) return std::nullopt;
  }
  for (Term& term : form.terms) term.tile = b_.reshape(b_.broadcast(term.tile, from), to.shape);
  const Shape dense = dense_strides(to.shape);
  form.strides.clear();
  for (size_t axis = 0; axis < to.rank(); ++axis) {
    form.strides.push_back(to.shape[axis] == 1 ? zero : times(dense[axis]));
  }
  return form;
}

Affine AffineForms::derive_slice(const Op& op) {
  const Type& type = source_.type(op.result());
  Affine form = affine(op.operands[0], type.rank());
  Values starts;
  for (size_t axis = 0; axis < type.rank(); ++axis) {
    starts.push_back(get_(op.operands[1 + axis]));
    Value& stride = form.strides[axis];
    form.offset = b_.add(form.offset, b_.mul(b_.cast(starts.back(), type.dtype), stride));
    stride =
        b_.mul(stride, b_.constant(type.dtype, type.shape[axis] == 1 ? 0 : op.attrs.steps[axis]));
  }
  for (Term& term : form.terms) {
    Values at = starts;
    Shape shape = type.shape;
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      if (b_.type(term.tile).shape[axis] != 1) continue;
      at[axis] = b_.i32(0);
      shape[axis] = 1;
    }
    term.tile = b_.slice(term.tile, at, shape, op.attrs.steps);
  }
  return form;
}

std::optional<Box> AffineForms::derive_box(const Op& op) {
  const Shape& shape = source_.type(op.result()).shape;
  if (op.opcode == Opcode::Broadcast) return box(op.operands[0], shape.size());
  if (op.opcode == Opcode::Transpose || op.opcode == Opcode::Reshape) {
    const Shape& from = source_.type(op.operands[0]).shape;
    const bool transposes = op.opcode == Opcode::Transpose;
    if (transposes ? as_vendor_ : without_units(from) != without_units(shape)) return std::nullopt;
    Box moved = box(op.operands[0], from.size());
    for (Values* bounds : {&moved.begin, &moved.end}) {
      *bounds = transposes ? permuted(*bounds, op.attrs.order)
                           : across_units(*bounds, from, shape, Value{});
    }
    return moved;
  }
  if (!op.is(MathOp::And)) return op.opcode == Opcode::Math ? derive_comparison(op) : std::nullopt;

  Box both = box(op.operands[0], shape.size());
  const Box other = box(op.operands[1], shape.size());
  const auto tighten = [&](MathOp how, Value& bound, Value more) {
    if (more) bound = bound ? b_.math(how, {bound, more}) : more;
  };
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    tighten(MathOp::Max, both.begin[axis], other.begin[axis]);
    tighten(MathOp::Min, both.end[axis], other.end[axis]);
  }
  tighten(MathOp::And, both.enabled, other.enabled);
  both.is_discrete = both.is_discrete || other.is_discrete;
  return both;
}

// Returns whether the real front end fails to see the range in a tile. It follows a range through
// additions, but not through `-`, `where` or a narrowing cast. Nor does it take a loaded tile for a
// scalar, even if all its lanes are the same. A later front end follows both `-` and such a tile.
bool AffineForms::hides_range(Value tile) const {
  const auto is_tile = [&](Value value) {
    return !source_.type(source_.unbroadcast(value)).is_scalar();
  };
  for (const Op* op = source_.def(tile); op != nullptr && op->regions.empty();) {
    if (op->opcode == Opcode::Load) return is_tile(op->result()) && !sees_more_ranges_;
    const auto next =
        std::ranges::find_if(op->operands, [&](Value in) { return in && is_tile(in); });
    if (next == op->operands.end()) return false;
    const Op* inner = source_.def(*next);
    // MLIR folds `(a + b) - b` first.
    const bool cancels = op->is(MathOp::Sub) && inner != nullptr && inner->is(MathOp::Add) &&
                         std::ranges::count(inner->operands, op->operands[1]) > 0;
    const bool narrows = op->is(MathOp::Cast) && source_.type(op->result()).dtype == DType::I32 &&
                         source_.type(*next).dtype == DType::I64 &&
                         (inner == nullptr || !inner->is(MathOp::Cast));
    const bool subtracts = op->is(MathOp::Sub) && !cancels && !sees_more_ranges_;
    if (op->is(MathOp::Select) || subtracts || narrows) return true;
    op = inner;
  }
  return false;
}

bool AffineForms::hides_a_range(Value mask) const {
  std::set<Value> seen;
  for (Values work{mask}; !work.empty();) {
    const Value value = work.back();
    work.pop_back();
    const Op* op = source_.def(value);
    if (op == nullptr || source_.type(value).is_scalar() || !seen.insert(value).second) continue;
    if (source_.type(value).dtype != DType::Bool) {
      if (hides_range(value)) return true;
      continue;
    }
    if (op->opcode == Opcode::Transpose) return true;
    work.insert(work.end(), op->operands.begin(), op->operands.end());
  }
  return false;
}

bool AffineForms::is_box_when_split(Value mask) const {
  // In a tile of one axis, the later front end makes no box of a remainder alone.
  const bool splits_at_remainder = !sees_more_ranges_ || source_.type(mask).rank() > 1;
  bool splits = false;
  std::set<Value> seen;
  for (Values work{mask}; !work.empty();) {
    const Value value = work.back();
    work.pop_back();
    if (source_.type(value).is_scalar() || !seen.insert(value).second) continue;
    const Op* op = source_.def(value);
    if (op == nullptr) return false;
    using enum MathOp;
    const bool divides = (op->is(DivS) || op->is(RemS)) && source_.constant(op->operands[1]);
    const auto is_scalar = [&](Value in) {
      return source_.type(source_.unbroadcast(in)).is_scalar();
    };
    const bool offsets = (op->is(Add) && std::ranges::any_of(op->operands, is_scalar)) ||
                         ((op->is(Lt) || op->is(Ge)) && is_scalar(op->operands[1]));
    splits = splits || (divides && (op->is(DivS) || splits_at_remainder));
    if (!divides && !offsets && !op->is(And) && !op->is(Cast) && op->opcode != Opcode::Iota &&
        op->opcode != Opcode::Broadcast && op->opcode != Opcode::Reshape)
      return false;
    work.insert(work.end(), op->operands.begin(), op->operands.end());
  }
  return splits;
}

bool AffineForms::is_gathered_by_rows(Value addresses) const {
  bool is_irregular = false;
  // The second of each pair says whether the value feeds a division.
  std::set<std::pair<Value, bool>> seen;
  for (std::vector<std::pair<Value, bool>> work{{addresses, false}}; !work.empty();) {
    const auto [value, in_division] = work.back();
    work.pop_back();
    if (!value || source_.constant(value) || !seen.emplace(value, in_division).second) continue;
    if (source_.type(value).is_scalar()) {
      if (in_division) is_irregular = true;
      continue;
    }
    const Op* op = source_.def(value);
    if (op == nullptr) return false;
    using enum MathOp;
    const bool divides = op->is(DivS) || op->is(RemS);
    const bool is_regular = divides || op->is(Add) || op->is(Sub) || op->is(Mul) ||
                            op->is(Offset) || op->is(Cast) || op->opcode == Opcode::Iota ||
                            op->opcode == Opcode::Broadcast || op->opcode == Opcode::Reshape;
    if (!is_regular) is_irregular = true;
    for (const Value operand : op->operands) work.emplace_back(operand, in_division || divides);
  }
  return is_irregular;
}

// Returns the box of a comparison, but only in the forms that the real compiler recognises: a range
// plus a scalar on the left of <, <=, >= or ==.
std::optional<Box> AffineForms::derive_comparison(const Op& op) {
  using enum MathOp;
  // The real front end also sees through `where(box, 1, 0) != 0`.
  if (as_vendor_ && op.is(Ne) && source_.constant(op.operands[1]) == 0) {
    const Op* chosen = source_.def(op.operands[0]);
    if (chosen != nullptr && chosen->is(Select) && source_.constant(chosen->operands[1]) == 1 &&
        source_.constant(chosen->operands[2]) == 0)
      return box(chosen->operands[0], source_.type(op.result()).rank());
  }
  MathOp test = op.math();
  Values sides = op.operands;
  // MLIR moves a constant to the right before the real front end looks.
  if (as_vendor_ && sides.size() == 2 && source_.constant(sides[0])) {
    std::swap(sides[0], sides[1]);
    test = mirrored(test);
  }
  if ((test != Lt && test != Le && test != Ge && test != Eq) ||
      !can_index(source_.type(sides[0]))) {
    return std::nullopt;
  }
  const size_t rank = source_.type(op.result()).rank();
  Affine range = affine(sides[0], rank);
  const Affine bound = affine(sides[1], rank);
  const auto unit = std::ranges::find(range.strides, b_.constant(b_.type(range.offset).dtype, 1));
  if (unit == range.strides.end() || !is_uniform(bound)) return std::nullopt;
  const auto axis = unit - range.strides.begin();
  range.strides.erase(unit);
  if (!is_uniform(range) || (as_vendor_ && (hides_range(sides[0]) || hides_range(sides[1]))))
    return std::nullopt;

  const Value at = b_.sub(b_.cast(bound.offset, DType::I64), b_.cast(range.offset, DType::I64));
  Box result{Values(rank), Values(rank)};
  if (test == Ge || test == Eq) result.begin[axis] = at;
  if (test != Ge) result.end[axis] = test == Lt ? at : b_.add(at, b_.i64(1));
  return result;
}

}  // namespace piton::passes
