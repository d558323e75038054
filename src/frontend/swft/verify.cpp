#include "frontend/swft/verify.h"

#include <algorithm>
#include <cmath>

#include "frontend/swft/types.h"

namespace piton::swft {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 40;
constexpr int64_t kMaxMatrices = 1 << 16;  // in a batch, since each is an instruction
constexpr size_t kMaxDepth = 1000;

// Returns whether `part` broadcasts to `whole` in SWFT: axes align from the right, and an axis
// repeats if its extent divides the other's.
bool repeats_into(const Shape& part, const Shape& whole) {
  return part.size() <= whole.size() &&
         std::equal(part.rbegin(), part.rend(), whole.rbegin(),
                    [](int64_t extent, int64_t of) { return of % extent == 0; });
}

Shape batch_of(const Shape& matrices) { return {matrices.begin(), matrices.end() - 2}; }

class Verifier {
 public:
  explicit Verifier(const Stage& stage) : stage_(stage), has_address_(stage.values.size()) {}

  void run() {
    require(stage_.blocks >= 1 && stage_.blocks <= INT32_MAX, "has no blocks, or too many");
    for (const Value& value : stage_.values) check_value(value);
    for (const Param& param : stage_.params) {
      const Value& value = value_of(param.value);
      require(value.space ? value.space == Space::GM : !param.is_split && !value.constant,
              "takes scalars and tensors in GM");
      has_address_[param.value] = true;
    }
    for (const Op& op : stage_.ops) check_op(op);
    op_ = nullptr;
    require(open_.empty(), "leaves a branch or a loop open");
  }

 private:
  struct Row {
    std::string_view name;
    size_t least_values;
    void (Verifier::*check)();
    AttrSet attrs = 0;
  };

  void require(bool holds, std::string_view complaint) const {
    if (holds) return;
    fail(Fault::Invalid, op_ != nullptr ? op_->loc : stage_.loc,
         "invalid SWFT stage: ", op_ != nullptr ? op_->name : "it", ' ', complaint);
  }

  const Value& value_of(ValueId id) const {
    require(id >= 0 && id < std::ssize(stage_.values), "names no value");
    return stage_.values[id];
  }

  size_t count() const { return op_->values.size(); }
  const Value& value(size_t index) const { return stage_.values[op_->values[index]]; }
  DType dtype(size_t index) const { return type_of(value(index)).dtype; }
  Shape& shape(size_t index) { return shapes_[op_->values[index]]; }
  int64_t size(size_t index) { return element_count(shape(index)); }
  bool is_scalar(size_t index) const { return !value(index).space; }
  bool is_in(size_t index, Space space) const { return value(index).space == space; }
  bool is_tile(size_t index) const { return !is_scalar(index) && !is_in(index, Space::GM); }
  bool is_index(size_t index) const { return is_scalar(index) && !is_float(dtype(index)); }

  void check_value(const Value& value) {
    const Type& type = type_of(value);
    require(value.space != Space::Workspace && value.space != Space::BT, "has an unknown memory");
    const bool is_matrix = value.space >= Space::L0A && value.space <= Space::L0C;
    require(value.space ? value.shape.size() >= (is_matrix ? 2 : 1) && !value.constant
                        : value.shape.empty(),
            "has a value of the wrong rank");
    // An INT4 scalar is needed only as the zero that pads a tile, which is also zero as a byte.
    require(value.space || type.encoding != buffer::Encoding::Nibbles || value.constant == 0,
            "has an INT4 scalar other than zero");
    require(value.shape.size() <= kMaxRank, "has a value of the wrong rank");
    int64_t elements = 1;
    for (const int64_t extent : value.shape) {
      require(extent > 0 && extent <= kMaxElements / elements, "has an empty or huge tensor");
      elements *= extent;
    }
    require(type.dtype != DType::Bool || !value.space || value.space == Space::UB,
            "has a mask outside UB");
    require(is_float(type.dtype) || std::abs(value.constant.value_or(0)) < 0x1p63,
            "has an integer constant that is none");
    shapes_.push_back(stored_shape(value));
  }

  void check_op(const Op& op) {
    // clang-format off
    static constexpr std::array kOps{
        Row{"block",     1, &Verifier::block},
        Row{"declare",   1, &Verifier::declare},
        Row{"box",       2, &Verifier::box},
        Row{"relabel",   2, &Verifier::relabel},
        Row{"permute",   2, &Verifier::permute, attr_set<Attrs>("order")},
        Row{"copy",      2, &Verifier::copy, attr_set<Attrs>("fresh relu")},
        Row{"load",      2, &Verifier::load, attr_set<Attrs>("fresh")},
        Row{"store",     2, &Verifier::store},
        Row{"math",      2, &Verifier::math},
        Row{"convert",   2, &Verifier::convert, attr_set<Attrs>("rounding")},
        Row{"reduce",    2, &Verifier::reduce, attr_set<Attrs>("axis")},
        Row{"iota",      1, &Verifier::iota},
        Row{"gather",    3, &Verifier::gather, attr_set<Attrs>("axis")},
        Row{"sort_runs", 2, &Verifier::sort_runs, attr_set<Attrs>("run_length")},
        Row{"merge",     3, &Verifier::merge, attr_set<Attrs>("repeats stops_early")},
        Row{"mmad",      3, &Verifier::mmad},
        Row{"assert",    1, &Verifier::condition},
        Row{"if",        1, &Verifier::open},
        Row{"else",      0, &Verifier::close},
        Row{"end_if",    0, &Verifier::close},
        Row{"loop",      0, &Verifier::open},
        Row{"end_loop",  1, &Verifier::close},
    };
    // clang-format on
    op_ = &op;
    const auto found = find_named<size_t>(kOps, op.name);
    require(found.has_value(), "is no op");
    const Row& row = kOps[*found];
    require(count() >= row.least_values, "lacks a value");
    require(find_invalid_attr(op.attrs, row.attrs).empty(),
            "has an attribute that it does not take");
    for (const ValueId id : op.values) value_of(id);
    for (size_t i = 1; i < count(); ++i) require_address(i);
    // The result of `permute` is skipped: its INT4 pairs lie along another axis, so `permute` sets
    // its stored shape.
    for (size_t i = op.name == "permute" ? 1 : 0; i < count(); ++i)
      require(size(i) > 0, "has half a byte of INT4");
    const bool writes = row.check != &Verifier::condition && row.check != &Verifier::open &&
                        row.check != &Verifier::close;
    require(!writes || !value(0).constant, "writes a constant");
    (this->*row.check)();
    if (writes) has_address_[op.values[0]] = true;
  }

  void require_address(size_t index) const {
    require(!is_in(index, Space::GM) || has_address_[op_->values[index]],
            "uses a tensor that has no address yet");
  }

  void require_in_ub(size_t values) const {
    require(count() == values, "has the wrong number of values");
    for (size_t i = 0; i < values; ++i) require(is_in(i, Space::UB), "works in UB");
  }

  void require_positions(size_t rank) const {
    require(count() == 2 + rank, "needs a position for each axis");
    for (size_t i = 2; i < count(); ++i) require(is_index(i), "needs integer positions");
  }

  void require_view() {
    require(!is_scalar(0) && value(0).space == value(1).space && op_->values[0] != op_->values[1],
            "views another tensor in the same memory");
  }

  int64_t axis_of(size_t index) {
    const int64_t axis = op_->attrs.axis;
    require(axis >= 0 && axis < std::ssize(shape(index)), "has no such axis");
    return axis;
  }

  MathOp math_named(DType operands) const {
    const auto found = find_named<MathOp>(kMathOps, op_->text);
    require(found && accepts(info(*found).domain, operands), "has no such op for this type");
    return *found;
  }

  void block() { require(is_index(0), "gives an integer"); }
  void declare() { require(count() == 1, "has the wrong number of values"); }

  void box() {
    require_view();
    require_positions(shape(1).size());
    require(dtype(0) == dtype(1) && shape(0).size() == shape(1).size(), "keeps type and rank");
    require(is_in(0, Space::GM) || std::ranges::equal(shape(0), shape(1), std::less_equal()),
            "is larger than its tile");
  }

  void relabel() {
    require_view();
    const bool is_opaque = dtype(0) == DType::Bool || dtype(1) == DType::Bool ||
                           is_in(0, Space::L0A) || is_in(0, Space::L0B);
    require(!is_opaque || dtype(0) == dtype(1), "cannot read these bits as another type");
  }

  void permute() {
    require_view();
    Shape axes(shape(1).size());
    std::iota(axes.begin(), axes.end(), 0);
    require(is_tile(0) && dtype(0) == dtype(1) &&
                std::ranges::is_permutation(op_->attrs.order, axes) &&
                value(0).shape == permuted(value(1).shape, op_->attrs.order),
            "must name each axis of a tile once");
    shape(0) = permuted(shape(1), op_->attrs.order);
  }

  void copy() {
    require(count() == 2 && is_in(0, Space::GM) == is_in(1, Space::GM), "cannot cross from GM");
    if (is_in(0, Space::GM)) {
      require(dtype(0) == dtype(1) && shape(0).size() == shape(1).size(), "keeps type and rank");
    } else if (is_scalar(0)) {
      require(size(1) == 1 && (is_scalar(1) || (is_in(1, Space::UB) && dtype(0) == dtype(1))),
              "reads one element of UB");
    } else {
      require(size(0) == 1 || repeats_into(shape(1), shape(0)), "mixes shapes");
    }
  }

  void transfer(size_t tile, size_t gm) {
    require(is_in(gm, Space::GM) && dtype(tile) == dtype(gm), "needs a tensor of its type in GM");
    require(is_scalar(tile) || (is_tile(tile) && shape(tile).size() == shape(gm).size()),
            "needs a tile of the same rank");
    require_address(gm);
    require_positions(shape(tile).size());
  }

  void load() { transfer(0, 1); }
  void store() { transfer(1, 0); }

  void math() {
    const DType operands = dtype(count() - 1);
    const MathOp op = math_named(operands);
    require(std::ssize(op_->values) == 1 + info(op).arity, "has the wrong number of values");
    require(
        is_cast(op) || dtype(0) == (info(op).result == MathResult::Bool ? DType::Bool : operands),
        "has the wrong result type");
    for (size_t i = 0; i < count(); ++i) {
      require(is_scalar(i) || is_in(i, Space::UB), "works in UB");
      require(i == 0 || dtype(i) == (op == MathOp::Select && i == 1 ? DType::Bool : operands),
              "mixes element types");
      require(repeats_into(shape(i), shape(0)), "mixes shapes");
      for (size_t j = 1; j < i; ++j) {
        require(std::equal(shape(i).rbegin(),
                           shape(i).rbegin() + std::min(std::ssize(shape(i)), std::ssize(shape(j))),
                           shape(j).rbegin(),
                           [](int64_t a, int64_t b) { return a % b == 0 || b % a == 0; }),
                "mixes shapes");
      }
    }
  }

  void convert() {
    require_in_ub(2);
    const bool to_odd = op_->attrs.rounding == buffer::Rounding::Odd;
    require(!to_odd || (dtype(1) == DType::F32 && dtype(0) == DType::F16), "has no such rounding");
    const int64_t to = type_of(value(0)).per_element();
    const int64_t from = type_of(value(1)).per_element();
    require(dtype(0) != DType::Bool && (to == 1 || dtype(1) == DType::F16) &&
                (from == 1 || dtype(0) == DType::F16),
            "cannot convert between these types");
    require(to == from ? shape(0) == shape(1) : size(0) * to == size(1) * from, "mixes shapes");
  }

  void reduce() {
    require_in_ub(2);
    Shape reduced = shape(1);
    reduced[axis_of(1)] = 1;
    require(is_combiner(math_named(dtype(1))), "cannot combine with this op");
    require(shape(0) == reduced && dtype(0) == dtype(1), "has the wrong result type");
  }

  void iota() {
    require_in_ub(1);
    require(dtype(0) == DType::I32 && shape(0).size() == 1, "has the wrong result type");
  }

  void gather() {
    require_in_ub(3);
    Shape picked = shape(1);
    const int64_t axis = axis_of(1);
    if (shape(2).size() == picked.size()) picked[axis] = shape(2)[axis];
    require(shape(2) == picked && !is_float(dtype(2)), "has indices of the wrong type");
    require(size(0) == size(2) && dtype(0) == dtype(1), "has the wrong result type");
  }

  void require_records(size_t index) {
    require(is_in(index, Space::UB) && is_float(dtype(index)) && dtype(index) == dtype(0) &&
                size(index) % buffer::kRecordElements == 0,
            "works on records in UB");
  }

  void sort_runs() {
    require_in_ub(2);
    require_records(1);
    const int64_t run = op_->attrs.run_length;
    require(size(0) == size(1) && run > 0 && size(1) / buffer::kRecordElements % run == 0,
            "needs whole runs");
  }

  void merge() {
    require(count() % 2 == 1 && op_->attrs.repeats > 0 && op_->attrs.repeats <= INT32_MAX,
            "needs a length for each list, and a count of repeats");
    require_records(0);
    for (size_t i = 1; i < count(); i += 2) {
      require_records(i);
      require(is_index(i + 1), "needs a length for each list, and a count of repeats");
    }
  }

  void mmad() {
    require(count() <= 4 && is_in(0, Space::L0C) && is_in(1, Space::L0A) && is_in(2, Space::L0B),
            "multiplies L0A by L0B into L0C");
    require(dtype(1) == dtype(2) && (is_float(dtype(1)) || dtype(1) == DType::I8) &&
                dtype(0) == (is_float(dtype(1)) ? DType::F32 : DType::I32),
            "mixes element types");
    const auto rows = [&](size_t index) { return shape(index).end()[-2]; };
    require(rows(0) == rows(1) && shape(0).back() == shape(2).back() &&
                shape(1).back() == rows(2) &&
                repeats_into(batch_of(shape(1)), batch_of(shape(0))) &&
                repeats_into(batch_of(shape(2)), batch_of(shape(0))),
            "mixes shapes");
    require(count() == 3 || (is_in(3, Space::L0C) && shape(3) == shape(0) && dtype(3) == dtype(0)),
            "adds to a sum of another type");
    if (element_count(batch_of(shape(0))) > kMaxMatrices) {
      fail(Fault::Limit, op_->loc, "mmad has a batch of more than ", kMaxMatrices,
           " matrices. Go over them with dynamic_loop");
    }
  }

  void condition() {
    require(count() == 1 && is_scalar(0) && dtype(0) == DType::Bool, "needs one BOOL scalar");
  }

  void require_no_values() const { require(count() == 0, "has the wrong number of values"); }

  void open() {
    if (op_->name == "if") {
      condition();
    } else {
      require_no_values();
    }
    require(open_.size() < kMaxDepth, "nests too deeply");
    open_.emplace_back(op_->name);
  }

  void close() {
    const bool ends_loop = op_->name == "end_loop";
    if (ends_loop) {
      condition();
    } else {
      require_no_values();
    }
    require(!open_.empty() && (open_.back() == "loop") == ends_loop && open_.back() != op_->name,
            "has no beginning");
    open_.pop_back();
    if (op_->name == "else") open_.emplace_back(op_->name);
  }

  const Stage& stage_;
  const Op* op_ = nullptr;
  std::vector<Shape> shapes_;  // the stored shape of each value, with INT4 packed
  std::vector<bool> has_address_;
  std::vector<std::string_view> open_;
};

}  // namespace

void verify(const Stage& stage) { Verifier(stage).run(); }

}  // namespace piton::swft
