// These tables give the meaning of the ops of MLIR's dialects `arith` and `math` that both Triton's
// IR and the vendor's HIVM use. Each importer adds the ops that only its own input has.
#pragma once

#include <array>
#include <string_view>

#include "ir/math_op.h"

namespace piton::arith {

struct Row {
  std::string_view name;
  MathOp math;
};

inline constexpr std::array kElementwise{
    Row{"arith.addi", MathOp::Add},       Row{"arith.addf", MathOp::Add},
    Row{"arith.subi", MathOp::Sub},       Row{"arith.subf", MathOp::Sub},
    Row{"arith.muli", MathOp::Mul},       Row{"arith.mulf", MathOp::Mul},
    Row{"arith.divf", MathOp::Div},       Row{"arith.divsi", MathOp::DivS},
    Row{"arith.divui", MathOp::DivU},     Row{"arith.remsi", MathOp::RemS},
    Row{"arith.remui", MathOp::RemU},     Row{"arith.andi", MathOp::And},
    Row{"arith.ori", MathOp::Or},         Row{"arith.xori", MathOp::Xor},
    Row{"arith.shli", MathOp::Shl},       Row{"arith.shrsi", MathOp::ShrS},
    Row{"arith.shrui", MathOp::ShrU},     Row{"arith.minsi", MathOp::Min},
    Row{"arith.maxsi", MathOp::Max},      Row{"arith.minui", MathOp::MinU},
    Row{"arith.maxui", MathOp::MaxU},     Row{"arith.minimumf", MathOp::Min},
    Row{"arith.maximumf", MathOp::Max},   Row{"arith.minnumf", MathOp::MinNum},
    Row{"arith.maxnumf", MathOp::MaxNum}, Row{"math.absi", MathOp::Abs},
    Row{"math.absf", MathOp::Abs},        Row{"math.sqrt", MathOp::Sqrt},
};

// A conversion reads an integer as signed with `Cast`, and as unsigned with `CastU`.
inline constexpr std::array kConversions{
    Row{"arith.extsi", MathOp::Cast},   Row{"arith.extui", MathOp::CastU},
    Row{"arith.trunci", MathOp::Cast},  Row{"arith.extf", MathOp::Cast},
    Row{"arith.truncf", MathOp::Cast},  Row{"arith.sitofp", MathOp::Cast},
    Row{"arith.uitofp", MathOp::CastU}, Row{"arith.fptosi", MathOp::Cast},
    Row{"arith.fptoui", MathOp::CastU},
};

// These are the comparisons of `arith.cmpi`, in the order of MLIR's numbers for its predicates.
inline constexpr std::array kIntegerPredicates{MathOp::Eq,  MathOp::Ne, MathOp::Lt,  MathOp::Le,
                                               MathOp::Gt,  MathOp::Ge, MathOp::LtU, MathOp::LeU,
                                               MathOp::GtU, MathOp::GeU};

}  // namespace piton::arith
