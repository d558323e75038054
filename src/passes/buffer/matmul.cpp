#include "passes/buffer/matmul.h"

#include <algorithm>

namespace piton::passes {

using namespace buffer;

namespace {

constexpr int kHalves = 2;

Operand matrix_of(Operand matrices, int64_t batch) {
  if (matrices.shape.size() == 2) return matrices;
  matrices.offset += batch * matrices.strides[0];
  matrices.shape.erase(matrices.shape.begin());
  matrices.strides.erase(matrices.strides.begin());
  return matrices;
}

}  // namespace

Operand Matmul::slice(const Operand& matrices, int64_t batch, size_t k_axis, int64_t k,
                      int64_t length) {
  Operand matrix = matrix_of(matrices, batch);
  matrix.offset += k * matrix.strides[k_axis];
  matrix.shape[k_axis] = std::min(length, matrix.shape[k_axis] - k);
  return matrix;
}

Operand Matmul::load_half(BufferId& buffer, Space space, const Operand& matrix) {
  if (!buffer) buffer = out_.buffer(space, matrix.dtype, matrix.shape).buffer;
  Buffer& half = out_.program.buffers[buffer];
  half.copies = kHalves;
  half.bytes =
      std::max(half.bytes, fractal_bytes(chip_, matrix.dtype, matrix.shape, space == Space::L0B));
  Operand loaded{matrix.dtype, {}, buffer, 0, matrix.shape, dense_strides(matrix.shape)};
  out_.emit(Op::Rotate, Operand::of_buffer(buffer));
  out_.define(Op::Copy, loaded, {matrix});
  return loaded;
}

void Matmul::emit(const Operand& c, const Operand& a, const Operand& b, bool accumulates,
                  bool hf32) {
  if (!half_is_free_) {
    const Unit loader = chip_.route(Space::L1, Space::L0A, out_.loc).unit;
    const Unit cube = chip_.unit_of(Pipe::Cube);
    half_is_free_ = out_.program.flags.add({cube, loader, kHalves});
    half_is_loaded_ = out_.program.flags.add({loader, cube});
  }
  const Shape shape = matrix_of(c, 0).shape;
  const int64_t rows = round_up(std::max(shape[0], shape[1]), chip_.fractal_rows);
  const int64_t half =
      std::min(chip_.memory(Space::L0A).bytes, chip_.memory(Space::L0B).bytes) / kHalves;
  const int64_t fractals = std::max<int64_t>(half / rows / chip_.fractal_row_bytes, 1);
  const int64_t length = fractals * chip_.fractal_row_bytes / byte_size(a.dtype);

  if (!accumulates) out_.define(Op::Declare, c);
  for (int64_t batch = 0; batch < (c.shape.size() == 2 ? 1 : c.shape[0]); ++batch) {
    const Operand sum = matrix_of(c, batch);
    for (int64_t k = 0; k < a.shape.back(); k += length) {
      out_.emit(Op::WaitFlag, {}, {}, {.flag = half_is_free_});
      const Operand left = load_half(l0a_, Space::L0A, slice(a, batch, 1, k, length));
      const Operand right = load_half(l0b_, Space::L0B, slice(b, batch, 0, k, length));
      out_.emit(Op::SetFlag, {}, {}, {.flag = half_is_loaded_});
      out_.emit(Op::WaitFlag, {}, {}, {.flag = half_is_loaded_});
      out_.emit(Op::Mmad, sum, {left, right, accumulates || k > 0 ? sum : Operand{}},
                {.hf32 = hf32});
      out_.emit(Op::SetFlag, {}, {}, {.flag = half_is_free_});
    }
  }
}

}  // namespace piton::passes
