// This file imports the ops that make memrefs and views of them, and Scalar's accesses to them.
#include <algorithm>

#include "frontend/hivm/importer.h"
#include "frontend/hivm/matrices.h"
#include "support/scanner.h"

namespace piton::hivm {
namespace {

using buffer::Op;
using mlir::Operation;
using Scalars = std::vector<Scalar>;

Scalars static_indices(Importer& in, const Shape& values) {
  Scalars indices;
  for (const int64_t value : values) {
    if (value == kDynamic) in.unsupported("its result has a run-time size or stride");
    indices.push_back(in.index(value));
  }
  return indices;
}

// Reads a list attribute, and takes its run-time entries from the operands, starting at `next`.
Scalars mixed_indices(Importer& in, const Operation& op, std::string_view attr, size_t& next) {
  Scalars indices;
  for (const int64_t value : op.integers(attr))
    indices.push_back(value == kDynamic ? in.position(op, next++) : in.index(value));
  return indices;
}

// Defines the result of an op that makes a view. What the result's type says is taken from there,
// since the library sees the same.
void define_view(Importer& in, const Operation& op, Memref view) {
  const Type type = in.result_type(op);
  in.require_valid(type.space == view.space && type.dtype == view.dtype &&
                       type.shape.size() == view.rank() && view.strides.size() == view.rank(),
                   "does not fit the type of its result");
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (type.shape[axis] != kDynamic) view.sizes[axis] = in.index(type.shape[axis]);
    if (type.strides[axis] != kDynamic) view.strides[axis] = in.index(type.strides[axis]);
  }
  in.define(op, {view});
}

// Gives a memref the sizes and the strides of a new allocation. The run-time sizes are operands.
void lay_out(Importer& in, const Operation& op, const Type& type, size_t next, Memref& memref) {
  memref.sizes.clear();
  for (const int64_t size : type.shape)
    memref.sizes.push_back(size == kDynamic ? in.position(op, next++) : in.index(size));
  memref.strides.assign(memref.rank(), in.index(1));
  for (size_t axis = memref.rank(); axis-- > 0;) {
    memref.strides[axis] = type.strides[axis] != kDynamic || axis + 1 == memref.rank()
                               ? static_indices(in, {type.strides[axis]})[0]
                               : in.mul(memref.strides[axis + 1], memref.sizes[axis + 1]);
  }
}

buffer::BufferId add_fixed_buffer(Importer& in, const Operation& op, const Type& type,
                                  int64_t address) {
  const Space space = type.space.value_or(Space::UB);
  const Shape matrix = matrix_shape(in, type);
  Shape shape = type.shape;
  if (!matrix.empty()) {
    shape.resize(shape.size() - kFractalRank);
    shape.insert(shape.end(), matrix.begin(), matrix.end());
  }
  const buffer::BufferId id = in.program.add_buffer(space, type.dtype, shape, in.loc).buffer;
  buffer::Buffer& buffer = in.program.buffers[id];
  buffer.bytes = round_up(buffer.bytes, in.chip.block_bytes);
  buffer.addresses = {address};
  if (const std::string name = variable_name(in.module, op.loc); !name.empty())
    buffer.what = cat(buffer.what, " for ", name);
  in.matrix_shapes[id] = matrix;
  return id;
}

bool is_in_loop(const Importer& in) {
  const auto count = [&](Op op) {
    return std::ranges::count(in.program.code, op, &buffer::Instr::op);
  };
  return count(Op::Loop) > count(Op::EndLoop);
}

// The compiler sometimes leaves a buffer with an address for each of its copies. Outside a loop it
// is used once, so the values and the time are the same whichever the last stage takes.
void import_pointer_cast(Importer& in, const Operation& op) {
  const Type type = in.result_type(op);
  in.require_valid(type.space.has_value(), "needs a memref as its result");
  const auto run_time_sizes = std::ranges::count(type.shape, kDynamic);
  const auto copies = std::ssize(op.operands) - run_time_sizes;
  if (copies != 1 && (type.space == Space::GM || is_in_loop(in)))
    in.unsupported("it has several addresses");
  Memref memref{type.space.value_or(Space::GM), type.dtype, in.position(op, 0)};
  memref.offset = in.index(0);
  lay_out(in, op, type, 1, memref);
  if (memref.space != Space::GM) {
    for (size_t copy = op.operands.size(); copy-- > 0;) {
      const std::optional<int64_t> address = in.known(in.position(op, copy));
      if (run_time_sizes > 0 || !address)
        in.unsupported("it is not a buffer of a fixed size, at a fixed address");
      memref.buffer = add_fixed_buffer(in, op, type, *address);
    }
  }
  in.define(op, {memref});
}

void import_reinterpret_cast(Importer& in, const Operation& op) {
  Memref view = in.memref(op, 0);
  size_t next = 1;
  const Scalars offsets = mixed_indices(in, op, "static_offsets", next);
  in.require_valid(offsets.size() == 1, "needs one offset");
  view.offset = offsets[0];
  view.sizes = mixed_indices(in, op, "static_sizes", next);
  view.strides = mixed_indices(in, op, "static_strides", next);
  define_view(in, op, view);
}

// A subview may leave out axes of size 1. The type of its result shows which.
void drop_unit_axes(const Importer& in, Memref& view, const Type& type) {
  for (size_t axis = 0; axis < view.rank() && view.rank() > type.shape.size();) {
    const bool is_kept = in.known(view.sizes[axis]) != 1 ||
                         (axis < type.shape.size() && type.shape[axis] == 1 &&
                          type.strides[axis] == in.known(view.strides[axis]).value_or(kDynamic));
    if (is_kept) {
      ++axis;
    } else {
      view.sizes.erase(view.sizes.begin() + static_cast<ptrdiff_t>(axis));
      view.strides.erase(view.strides.begin() + static_cast<ptrdiff_t>(axis));
    }
  }
}

void import_subview(Importer& in, const Operation& op) {
  Memref view = in.memref(op, 0);
  size_t next = 1;
  const Scalars starts = mixed_indices(in, op, "static_offsets", next);
  Scalars sizes = mixed_indices(in, op, "static_sizes", next);
  const Scalars steps = mixed_indices(in, op, "static_strides", next);
  const size_t rank = view.rank();
  in.require_valid(starts.size() == rank && sizes.size() == rank && steps.size() == rank,
                   "needs an offset, a size and a stride for each axis");
  for (size_t axis = 0; axis < rank; ++axis) {
    view.offset = in.add(view.offset, in.mul(starts[axis], view.strides[axis]));
    view.strides[axis] = in.mul(view.strides[axis], steps[axis]);
    if (!in.known(sizes[axis]) && view.space != Space::GM)
      sizes[axis].most = std::min(sizes[axis].most, view.sizes[axis].most);
  }
  view.sizes = sizes;
  drop_unit_axes(in, view, in.result_type(op));
  define_view(in, op, view);
}

// Returns how many consecutive axes each group of a reassociation has.
std::vector<size_t> group_lengths(const Importer& in, const Operation& op, size_t axes) {
  Scanner text(op.attr("reassociation"), "a reassociation");
  std::vector<size_t> lengths;
  size_t next = 0;
  text.expect("[");
  text.list("]", [&] {
    const size_t first = next;
    text.expect("[");
    text.list("]", [&] {
      in.require_valid(std::cmp_equal(text.integer(), next++), "has axes that are out of order");
    });
    in.require_valid(next > first, "has an empty group of axes");
    lengths.push_back(next - first);
  });
  in.require_valid(next == axes || lengths.empty(), "does not group all the axes");
  return lengths;
}

void import_collapse_shape(Importer& in, const Operation& op) {
  const Memref source = in.memref(op, 0);
  Memref view = source;
  view.sizes.clear();
  view.strides.clear();
  size_t axis = 0;
  for (const size_t length : group_lengths(in, op, source.rank())) {
    Scalar size = in.index(1);
    Scalar stride = source.strides[axis];
    for (const size_t end = axis + length; axis < end; ++axis) {
      int64_t most = 0;
      if (__builtin_mul_overflow(size.most, source.sizes[axis].most, &most)) most = kUnbounded;
      size = in.mul(size, source.sizes[axis]);
      size.most = most;
      if (in.known(source.sizes[axis]) != 1) stride = source.strides[axis];
    }
    view.sizes.push_back(size);
    view.strides.push_back(stride);
  }
  define_view(in, op, view);
}

void import_expand_shape(Importer& in, const Operation& op) {
  const Memref source = in.memref(op, 0);
  Memref view = source;
  size_t next = 1;
  view.sizes = mixed_indices(in, op, "static_output_shape", next);
  view.strides.assign(view.rank(), in.index(1));
  const std::vector<size_t> lengths = group_lengths(in, op, view.rank());
  in.require_valid(lengths.size() == source.rank(), "needs a group for each axis");
  size_t axis = view.rank();
  for (size_t group = lengths.size(); group-- > 0;) {
    Scalar stride = source.strides[group];
    for (const size_t first = axis - lengths[group]; axis > first;) {
      view.strides[--axis] = stride;
      stride = in.mul(stride, view.sizes[axis]);
    }
  }
  define_view(in, op, view);
}

void import_reshape(Importer& in, const Operation& op) {
  Memref view = in.memref(op, 0);
  const Type type = in.result_type(op);
  view.sizes = static_indices(in, type.shape);
  view.strides = static_indices(in, type.strides);
  define_view(in, op, view);
}

void import_memref_bitcast(Importer& in, const Operation& op) {
  Memref view = in.memref(op, 0);
  const DType dtype = in.result_type(op).dtype;
  if (bits(dtype) != bits(view.dtype)) in.unsupported("it changes the width of the elements");
  view.dtype = dtype;
  define_view(in, op, view);
}

// The compiler takes such a view of the locks, of the workspace, and of a buffer of bytes that
// holds a tile whose size is known only at run time.
void import_byte_view(Importer& in, const Operation& op) {
  Memref view = in.memref(op, 0);
  const Type type = in.result_type(op);
  const Scalar shift = in.position(op, 1);
  in.require_valid(view.dtype == DType::I8 && in.known(view.offset) == 0, "needs plain bytes");
  view.dtype = type.dtype;
  if (view.space == Space::GM && view.address.operand.reg != buffer::kBarrierCounter) {
    view.address = in.add(view.address, shift);
  } else {
    const int64_t bytes = in.known(shift).value_or(-1);
    if (bytes < 0 || bytes > INT32_MAX || bytes % byte_size(type.dtype) != 0)
      in.unsupported("it does not start at a fixed, aligned offset");
    view.offset = in.index(bytes * 8 / bits(type.dtype));
  }
  lay_out(in, op, type, 2, view);
  define_view(in, op, view);
}

void import_metadata(Importer& in, const Operation& op) {
  const Memref source = in.memref(op, 0);
  Values results{
      Memref{source.space, source.dtype, source.address, source.buffer, source.origin, in.index(0)},
      source.offset};
  results.insert(results.end(), source.sizes.begin(), source.sizes.end());
  results.insert(results.end(), source.strides.begin(), source.strides.end());
  in.define(op, results);
}

void import_base_address(Importer& in, const Operation& op) {
  const Memref source = in.memref(op, 0);
  if (source.space != Space::GM || in.program.is_workspace(source.origin))
    in.unsupported("it takes the address of something that is not a tensor");
  in.define(op, {source.address});
}

void import_dim(Importer& in, const Operation& op) {
  const Memref source = in.memref(op, 0);
  const int64_t axis = in.known(in.position(op, 1)).value_or(-1);
  if (axis < 0 || axis >= std::ssize(source.sizes)) in.unsupported("it does not name a fixed axis");
  // A pointer argument has the size 0, since the launcher does not pass its tensor's size.
  if (source.space == Space::GM && in.known(source.sizes[axis]) == 0)
    in.unsupported("the size of a tensor is not known");
  in.define(op, {source.sizes[axis]});
}

// Returns the one element that a load or a store accesses. Its indices follow the memref.
Memref accessed_element(Importer& in, const Operation& op, size_t at) {
  Memref element = in.memref(op, at);
  if (element.space != Space::UB && element.space != Space::GM)
    in.unsupported("Scalar cannot access ", name(element.space));
  in.require_valid(op.operands.size() == at + 1 + element.rank(), "needs an index for each axis");
  for (const Scalar& stride : element.strides)
    element.offset = in.add(element.offset, in.mul(in.position(op, ++at), stride));
  // Scalar accesses whole bytes, so only a mask of one element means the same to it as to Vector.
  const auto is_one = [&](const Scalar& size) { return in.known(size) == 1; };
  if (element.dtype == DType::Bool &&
      (in.known(element.offset) != 0 || !std::ranges::all_of(element.sizes, is_one))) {
    in.unsupported("it accesses one bit of a larger mask, and Scalar would take a whole byte");
  }
  element.sizes.clear();
  element.strides.clear();
  return element;
}

void import_alloca(Importer& in, const Operation& op) {
  in.require_valid(op.result_types.size() == 1, "needs one result");
  const std::string_view type = op.result_types[0];
  if (type != "memref<1xi64>" && type != "memref<i32>")
    in.unsupported("it puts more than a counter on the stack");
  in.define(op, {Cell{in.variable(type == "memref<i32>" ? DType::I32 : DType::I64)}});
}

// Returns the cell that a load or a store accesses, if it accesses one.
const Cell* accessed_cell(const Importer& in, const Operation& op, size_t at) {
  const auto* cell = std::get_if<Cell>(&in.value(op, at));
  for (++at; cell != nullptr && at < op.operands.size(); ++at)
    in.require_valid(in.known(in.position(op, at)) == 0, "leaves its memref");
  return cell;
}

void import_memref_cast(Importer& in, const Operation& op) {
  if (std::holds_alternative<Cell>(in.value(op, 0))) return in.define(op, {in.value(op, 0)});
  define_view(in, op, in.memref(op, 0));
}

void import_scalar_load(Importer& in, const Operation& op) {
  if (const Cell* cell = accessed_cell(in, op, 0)) return in.define(op, {in.read(*cell)});
  const Memref element = accessed_element(in, op, 0);
  const Scalar value = in.variable(element.dtype);
  if (element.space == Space::UB) {
    in.emit({Op::Read, value.operand, {in.view(element)}}, Pipe::Scalar, {{"scalar_ub_access"}});
  } else {
    in.emit({Op::Load,
             value.operand,
             {in.gm_address(element).operand, {}, {}, {}},
             {.gm_dtype = element.dtype, .origin = element.origin}},
            Pipe::Scalar, {{"scalar_gm_load"}});
  }
  in.define(op, {value});
}

void import_scalar_store(Importer& in, const Operation& op) {
  if (const Cell* cell = accessed_cell(in, op, 1))
    return in.assign(cell->variable, in.scalar(op, 0));
  const buffer::Operand value = in.scalar(op, 0).operand;
  const Memref element = accessed_element(in, op, 1);
  in.require_valid(value.dtype == element.dtype, "mixes types");
  if (element.space == Space::UB) {
    in.emit({Op::Copy, in.view(element), {value}}, Pipe::Scalar, {{"scalar_ub_access"}});
  } else {
    in.emit({Op::Store,
             {},
             {in.gm_address(element).operand, value, {}, {}},
             {.gm_dtype = element.dtype, .origin = element.origin}},
            Pipe::Scalar, {{"scalar_gm_load"}});
  }
}

}  // namespace

Handlers memref_handlers() {
  return {
      {"hivm.hir.pointer_cast", import_pointer_cast},
      {"memref.alloc",
       [](Importer& in, const Operation&) {
         in.unsupported("the vendor's compiler has left a buffer without an address");
       }},
      {"hivm.hir.bitcast", import_memref_bitcast},
      {"memref.alloca", import_alloca},
      {"memref.cast", import_memref_cast},
      {"memref.reinterpret_cast", import_reinterpret_cast},
      {"memref.subview", import_subview},
      {"memref.collapse_shape", import_collapse_shape},
      {"memref.expand_shape", import_expand_shape},
      {"memref.view", import_byte_view},
      {"memref.reshape", import_reshape},
      // A reshape names its new shape with a global constant, but its type says the same.
      {"memref.get_global",
       [](Importer& in, const Operation& op) { in.define(op, {Unavailable{"a global"}}); }},
      {"memref.extract_strided_metadata", import_metadata},
      {"memref.extract_aligned_pointer_as_index", import_base_address},
      {"memref.dim", import_dim},
      {"memref.load", import_scalar_load},
      {"memref.store", import_scalar_store},
  };
}

}  // namespace piton::hivm
