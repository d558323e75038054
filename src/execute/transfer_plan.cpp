#include "execute/transfer_plan.h"

#include "support/error.h"

namespace piton::execute {

using namespace buffer;

TransferPlan plan_transfer(Layout& layout, const Instr& instr, const Operand& tile, bool polls) {
  const Transfer transfer(instr);
  const auto place = [&](const Operand& operand) { return layout.place(operand, instr.loc); };
  const int64_t size = byte_size(instr.attrs.gm_dtype);
  const Operand& mask = transfer.mask();
  TransferPlan plan{&instr,
                    size,
                    transfer.base().reg,
                    place(tile),
                    place(mask),
                    place(transfer.expected()),
                    place(instr.out),
                    static_cast<bool>(mask),
                    polls};
  const Shape dense = instr.op == Op::Atomic ? dense_strides(tile.shape) : tile.strides;
  for (size_t axis = 0; axis < transfer.rank(); ++axis) {
    const Offsets step{0, tile.strides[axis] * size, mask.is_view() ? mask.strides[axis] : 0,
                       dense[axis] * size};
    plan.axes.push_back({tile.shape[axis], transfer.stride(axis).reg, transfer.begin(axis).reg,
                         transfer.end(axis).reg, step, transfer.is_irregular(axis)});
  }
  for (size_t term = 0; term < transfer.terms(); ++term) {
    const Operand& index = transfer.index(term);
    Shape strides = index.strides;
    strides.resize(transfer.rank());
    for (int64_t& stride : strides) stride *= byte_size(index.dtype);
    plan.terms.push_back({place(index), byte_size(index.dtype), transfer.scale(term).reg, strides});
  }
  plan.kernels = &layout.kernels;
  if (instr.op == Op::Atomic) {
    plan.combine = layout.kernels.elementwise(instr.attrs.math, tile.dtype, tile.dtype);
    plan.staging = place(layout.temporary(0, tile.dtype, tile.shape));
    if (plan.combine == nullptr)
      fail(Fault::Unsupported, instr.loc, "there is no atomic ", name(instr.attrs.math), " on ",
           name(tile.dtype));
  }
  return plan;
}

}  // namespace piton::execute
