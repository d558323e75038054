#include "frontend/swft/gm_view.h"

namespace piton::swft {

using namespace buffer;
using passes::Emitter;

Operand compute(Emitter& out, MathOp op, const Operand& a, int64_t b) {
  if (b == (op == MathOp::Add ? 0 : 1)) return a;
  if (const auto known = out.program.constant(a)) {
    if (op == MathOp::DivS) return out.i64(*known / b);
    const auto wrapping = static_cast<uint64_t>(*known);
    return out.i64(static_cast<int64_t>(op == MathOp::Add ? wrapping + b : wrapping * b));
  }
  return out.scalar(op, DType::I64, {a, out.i64(b)});
}

GmView::GmView(const Value& tensor, Operand address, ParamId origin)
    : address(std::move(address)), origin(origin), dtype_(type_of(tensor).dtype) {
  const Shape shape = stored_shape(tensor);
  const int64_t size = byte_size(dtype_);
  strides_ = dense_strides(shape);
  for (int64_t& stride : strides_) stride *= size;
  const int64_t columns = type_of(tensor).fractal_columns;
  const size_t rank = shape.size();
  if (!tensor.is_nz || rank < 2 || shape[rank - 2] == 1 || shape.back() <= columns) return;
  columns_ = columns;
  strides_[rank - 2] = columns * size;
  fractal_stride_ = shape[rank - 2] * columns * size;
}

GmView GmView::from(Emitter& out, std::span<const Operand> starts) const {
  GmView moved = *this;
  uint64_t known_bytes = 0;  // wraps, as addresses do
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    const bool crosses_fractals = columns_ > 0 && axis + 1 == starts.size();
    const int64_t stride = crosses_fractals ? fractal_stride_ / columns_ : strides_[axis];
    const Operand bytes = compute(out, MathOp::Mul, starts[axis], stride);
    if (const auto known = out.program.constant(bytes)) {
      known_bytes += *known;
    } else {
      moved.address = out.scalar(MathOp::Offset, DType::I64, {moved.address, bytes});
    }
  }
  // A base of unknown origin may be reassigned while the view is live, so the view gets a copy of
  // it.
  if (known_bytes != 0 || (moved.address == address && !origin))
    moved.address = out.scalar(MathOp::Offset, DType::I64,
                               {moved.address, out.i64(static_cast<int64_t>(known_bytes))});
  return moved;
}

void GmView::transfer(Emitter& out, buffer::Op op, const Operand& tile,
                      std::span<const Operand> ends) const {
  std::vector<Axis> axes;
  axes.reserve(tile.shape.size());
  for (size_t axis = 0; axis < tile.shape.size(); ++axis)
    axes.push_back({tile.shape[axis], tile.strides[axis], strides_[axis], ends[axis]});
  if (columns_ == 0 || axes.empty() || axes.back().extent <= columns_)
    return emit(out, op, tile, address, axes);

  const Axis row = axes.back();
  const int64_t whole = row.extent / columns_;
  if (const int64_t rest = row.extent % columns_; rest > 0) {
    Operand last = tile;
    last.offset += whole * columns_ * row.tile_stride;
    axes.back() = {rest, row.tile_stride, row.gm_stride,
                   compute(out, MathOp::Add, row.end, -whole * columns_)};
    emit(out, op, last, compute(out, MathOp::Add, address, whole * fractal_stride_), axes);
  }
  axes.back() = {columns_, row.tile_stride, row.gm_stride, out.i64(columns_)};
  const Operand fractals = compute(out, MathOp::DivS, row.end, columns_);
  axes.insert(axes.end() - 2, {whole, columns_ * row.tile_stride, fractal_stride_, fractals});
  emit(out, op, tile, address, axes);
}

void GmView::emit(Emitter& out, buffer::Op op, Operand tile, const Operand& base,
                  std::span<const Axis> axes) const {
  const bool loads = op == buffer::Op::Load;
  std::vector<Operand> ins(Transfer::kAxes);
  tile.shape.clear();
  tile.strides.clear();
  for (const Axis& axis : axes) {
    tile.shape.push_back(axis.extent);
    tile.strides.push_back(axis.tile_stride);
    ins.insert(ins.end(), {out.i64(axis.gm_stride), out.i64(0), axis.end});
  }
  ins[Transfer::kBase] = base;
  if (!loads) ins[Transfer::kValue] = tile;
  out.emit(op, loads ? tile : Operand{}, std::move(ins),
           {.gm_dtype = dtype_, .origin = origin, .may_stray = true, .is_fractal = columns_ > 0});
}

}  // namespace piton::swft
