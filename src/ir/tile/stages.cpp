#include "ir/tile/stages.h"

#include "ir/tile/builder.h"
#include "ir/tile/dma.h"
#include "ir/tile/verify.h"

namespace piton::tile {
namespace {

void require_of(const Op& op, bool holds, std::string_view complaint) {
  if (!holds) throw InvalidFunction(op.loc, cat(info(op.opcode).name, ' ', complaint), &op);
}

void check_unplaced(const Function& function, const Op& op) {
  require_of(op,
             op.opcode != Opcode::Move && op.opcode != Opcode::BarrierCounter &&
                 op.attrs.kind != LoopKind::Pipelined && op.attrs.id != kGridBarrierFlag,
             "is for a pass to make");
  for (const Value result : op.results)
    require_of(op, function.type(result).space == Space::UB, "is for a pass to place");
}

void check_source(const Function& function, const Op& op) {
  require_of(op, !is_dma(op), "is for a pass to make");
  if (op.opcode != Opcode::Math) return;
  require_of(op, function.type(op.result()).shape == joint_shape(function, op.operands),
             "is larger than its operands");
}

// Only FixPipe, on the way out of L0C, and the load of the bias table can change the elements.
void check_move(const Function& function, const Op& op) {
  const Type& from = function.type(op.operands[0]);
  const Type& to = function.type(op.result());
  require_of(op, !to.is_scalar(), "takes a tile");
  if (from.space == Space::L0C) return;
  require_of(op, op.attrs.relu == Relu::None && (from.dtype == to.dtype || to.space == Space::BT),
             "cannot convert or apply a ReLU on this route");
}

void check_placed(const Function& function, const Op& op) {
  const auto space_of = [&](Value value) { return function.type(value).space; };
  const auto require_in_ub = [&](const Values& values, size_t first) {
    for (size_t i = first; i < values.size(); ++i)
      require_of(op, !values[i] || space_of(values[i]) == Space::UB, "works on tiles in UB");
  };
  for (const Value result : op.results) {
    const Type& type = function.type(result);
    require_of(op, type.space != Space::GM && type.space != Space::L0A && type.space != Space::L0B,
               "cannot have a result in this memory");
    require_of(op, !type.is_scalar() || type.space == Space::UB, "gives a memory to a scalar");
  }
  using enum Opcode;
  switch (op.opcode) {
    case Dot:
      return require_of(op,
                        space_of(op.operands[0]) == Space::L1 &&
                            space_of(op.operands[1]) == Space::L1 &&
                            space_of(op.result()) == Space::L0C,
                        "takes operands in L1, and gives a result in L0C");
    case Bitcast:
    case Reshape:
    case Transpose:
    case Slice:
      return require_of(op, space_of(op.operands[0]) == space_of(op.result()),
                        "cannot change the memory");
    case Move: return check_move(function, op);
    case DmaLoad:
    case DmaStore: return require_in_ub(op.operands, Dma::kMaskOperand);
    case Undef:
    case Broadcast:
    case Insert:
    case For:
    case Loop:
    case If: return;
    default: require_in_ub(op.operands, 0); return require_in_ub(op.results, 0);
  }
}

}  // namespace

void verify_stage(const Function& function, Stage stage) {
  if (!function.body.yields.empty() || function.body.condition)
    throw InvalidFunction(function.loc, "func must yield nothing", nullptr);
  walk(function.body, [&](const Op& op) {
    if (stage == Stage::Source) {
      check_source(function, op);
    } else {
      const bool takes_addresses =
          op.opcode == Opcode::Load || op.opcode == Opcode::Store || op.opcode == Opcode::Atomic;
      require_of(op, !takes_addresses, "must have become a DMA");
    }
    if (stage == Stage::Placed) {
      check_placed(function, op);
    } else {
      check_unplaced(function, op);
    }
  });
}

}  // namespace piton::tile
