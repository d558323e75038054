#include "passes/buffer/bufferize.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/tile/dma.h"
#include "ir/tile/origins.h"
#include "passes/buffer/emitter.h"
#include "passes/buffer/matmul.h"
#include "passes/buffer/moves.h"
#include "support/error.h"

namespace piton::passes {
namespace {

using buffer::Op;
using buffer::Operand;
using tile::Opcode;
using tile::Value;
using tile::Values;
using Operands = std::vector<Operand>;

// Copies each attribute of a tile op to the buffer IR's attribute of the same name. One that has no
// such counterpart is an error, because dropping it would silently change the op's values.
buffer::Attrs attrs_of(const tile::Op& op) {
  buffer::Attrs attrs;
  for_each_field<tile::Attrs>([&]<class T>(const Field<tile::Attrs, T>& from, AttrSet bit) {
    if ((tile::info(op.opcode).attrs & bit) == 0) return;
    bool is_copied = false;
    for_each_field<buffer::Attrs>([&]<class U>(const Field<buffer::Attrs, U>& to, AttrSet) {
      if constexpr (std::is_same_v<T, U>) {
        if (to.name != from.name) return;
        attrs.*to.member = op.attrs.*from.member;
        is_copied = true;
      }
    });
    if (!is_copied)
      fail(Fault::Internal, op.loc, "the buffer IR has no attribute '", from.name, "'");
  });
  return attrs;
}

// Returns the ops inside a `loop` that its condition depends on.
std::set<const tile::Op*> deciding_ops(const tile::Function& function, const tile::Op& loop) {
  std::set<const tile::Op*> inside;
  std::map<Value, Values> inputs;  // what flows into each value of a loop or a branch
  const auto link = [&](const tile::Op& op) {
    inside.insert(&op);
    for (size_t i = 0; !op.regions.empty() && i < op.results.size(); ++i) {
      inputs[op.results[i]] = op.incoming(i);
      if (op.is_loop()) inputs[op.carried()[i]] = op.incoming(i);
    }
  };
  link(loop);
  tile::walk(loop.regions[0], link);

  std::set<const tile::Op*> found;
  std::set<Value> seen;
  for (Values work{loop.regions[0].condition}; !work.empty();) {
    const Value value = work.back();
    work.pop_back();
    if (!value || !seen.insert(value).second) continue;
    work.insert(work.end(), inputs[value].begin(), inputs[value].end());
    const tile::Op* op = function.def(value);
    if (inside.contains(op) && found.insert(op).second)
      work.insert(work.end(), op->operands.begin(), op->operands.end());
  }
  return found;
}

// Each tile maps to an operand. That is usually a view. It is a register if the tile is a broadcast
// scalar, and absent if the tile is undefined.
class Bufferizer {
 public:
  Bufferizer(const tile::Function& function, const Chip& chip)
      : function_(function),
        chip_(chip),
        program_(buffer::empty_program(function.name, function.loc, chip)),
        out_(program_),
        matmul_(out_, chip),
        operands_(function),
        uses_(tile::count_uses(function)),
        origins_(tile::pointer_origins(function)) {}

  buffer::Program run() {
    program_.orders_l0 = true;

    for (size_t i = 0; i < function_.params.size(); ++i) {
      const Value param = function_.body.args[i];
      const tile::Param& about = function_.params[i];
      operands_[param] = program_.add_param({about.name, about.is_pointer}, type(param).dtype);
    }
    tile::walk(function_.body, [&](const tile::Op& op) {
      if (op.opcode == Opcode::Insert && absorbs_move(op)) inserted_.insert(op.operands[1]);
      if (op.opcode == Opcode::SubCore || op.attrs.split_axis)
        program_.vector_cores = chip_.vector_cores_per_ai_core();
      if (tile::is_dma(op) && op.opcode != Opcode::DmaLoad)
        written_.insert(origins_[op.operands[0]]);
      if (op.opcode == Opcode::Loop) ends_while_.merge(deciding_ops(function_, op));
    });
    lower_block(function_.body);
    if (program_.vector_cores > 1) {
      const tile::Properties& split = function_.properties;
      program_.splits_subtiles = split.splits_subtiles;
      program_.vector_cores_can_race = !split.splits_subtiles || split.vendor_splits;
    }
    return std::move(program_);
  }

 private:
  const tile::Type& type(Value value) const { return function_.type(value); }

  Operand storage_for(Value value) {
    const tile::Type& of = type(value);
    if (of.is_scalar()) return program_.add_register(of.dtype);
    Operand view = out_.buffer(of.space, of.dtype, of.shape);
    int64_t& bytes = program_.buffers[view.buffer].bytes;
    if (of.space == Space::L1) bytes = fractal_bytes(chip_, of.dtype, of.shape);
    if (of.space == Space::L0C)
      bytes = fractal_bytes(chip_, DType::F16, of.shape) * byte_size(of.dtype) / 2;
    return view;
  }

  Operand copy_of(Value value) {
    Operand copy = storage_for(value);
    out_.assign(copy, operands_[value]);
    return copy;
  }

  Operand get(Value value) {
    if (!value) return {};
    return operands_[value] ? operands_[value] : copy_of(value);
  }

  Operands get_all(const Values& values, size_t first = 0) {
    Operands operands;
    for (size_t i = first; i < values.size(); ++i) operands.push_back(get(values[i]));
    return operands;
  }

  // Returns a view of the value that is not a broadcast, and copies the value if it must.
  Operand stored(Value value) {
    const Operand& view = operands_[value];
    bool repeats = !view.is_view();
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.strides[axis] == 0 && view.shape[axis] > 1) repeats = true;
    }
    return repeats ? copy_of(value) : view;
  }

  Operand dense(Value value) {
    if (!value) return {};
    return operands_[value].is_view() && operands_[value].is_dense() ? operands_[value]
                                                                     : copy_of(value);
  }

  void lower_block(const tile::Block& block) {
    for (const tile::Op* op : block.ops) {
      out_.loc = op->loc;
      if (!op->regions.empty()) {
        lower_control(*op);
      } else if (op->results.empty()) {
        lower(*op);
      } else {
        operands_[op->result()] = lower(*op);
      }
    }
  }

  // Assigns in parallel: a source that one of the assignments would overwrite is copied first.
  void assign_all(const Operands& targets, const Values& values) {
    Operands sources;
    for (size_t i = 0; i < values.size(); ++i) {
      const Operand& from = operands_[values[i]];
      const auto overwrites = [&](const Operand& to) {
        return to.is_view() ? to.buffer == from.buffer : to.reg == from.reg;
      };
      const bool at_risk = from != targets[i] && std::ranges::any_of(targets, overwrites);
      sources.push_back(at_risk ? copy_of(values[i]) : from);
    }
    for (size_t i = 0; i < values.size(); ++i) out_.assign(targets[i], sources[i]);
  }

  void lower_region(const tile::Op& op, const tile::Block& region, const Operands& results) {
    lower_block(region);
    out_.loc = op.loc;
    // A condition that the loop carries would change in the assignments below, so it is copied.
    if (region.condition && function_.def(region.condition) == nullptr)
      operands_[region.condition] = copy_of(region.condition);
    assign_all(results, region.yields);
  }

  void lower_control(const tile::Op& op) {
    Operands results;
    for (const Value result : op.results) {
      operands_[result] = storage_for(result);
      results.push_back(operands_[result]);
    }
    const Values carried = op.carried();
    for (size_t i = 0; i < carried.size(); ++i) operands_[carried[i]] = results[i];
    if (op.opcode == Opcode::If) {
      out_.emit(Op::If, {}, {get(op.operands[0])});
      lower_region(op, op.regions[0], results);
      out_.emit(Op::Else);
      lower_region(op, op.regions[1], results);
      if (program_.code.back().op == Op::Else) program_.code.pop_back();
      out_.emit(Op::EndIf);
      return;
    }
    assign_all(results, op.inits());
    if (op.opcode == Opcode::For) return lower_for(op, results);
    out_.emit(Op::Loop);
    ++open_whiles_;
    const auto acts = [](const tile::Op* inner) { return tile::has_side_effect(*inner); };
    only_waits_ = results.empty() && std::ranges::none_of(op.regions[0].ops, acts);
    lower_region(op, op.regions[0], results);
    only_waits_ = false;
    --open_whiles_;
    out_.emit(Op::EndLoop, {}, {get(op.regions[0].condition)});
  }

  void lower_for(const tile::Op& op, const Operands& results) {
    const Operand stop = get(op.operands[1]);
    const Operand step = get(op.operands[2]);
    const Operand counter = copy_of(op.operands[0]);
    operands_[op.regions[0].args[0]] = counter;
    const auto test = [&](MathOp how, const Operand& a, const Operand& b) {
      return out_.scalar(how, DType::Bool, {a, b});
    };
    const Operand zero = out_.constant(step.dtype, 0);
    const bool rises = program_.constant(step).value_or(0) > 0 ||
                       function_.def(op.operands[2], Opcode::NumPrograms) != nullptr;
    if (!rises)
      out_.emit(Op::Assert, {}, {test(MathOp::Ne, step, zero)}).text =
          "the step of a loop must not be zero";
    const Operand upwards = rises ? Operand{} : test(MathOp::Gt, step, zero);
    // Applies a test to the counter and the end, which swap if the step turns out to be negative.
    const auto either_way = [&](const auto& holds) {
      const Operand rising = holds(counter, stop, true);
      return rises ? rising
                   : out_.scalar(MathOp::Select, DType::Bool,
                                 {upwards, rising, holds(stop, counter, false)});
    };
    const auto starts = [&](const Operand& low, const Operand& high, bool) {
      return test(MathOp::Lt, low, high);
    };
    // This compares the distance to the end with the step, since the last step may overflow.
    const auto goes_on = [&](const Operand& low, const Operand& high, bool up) {
      const Operand left = out_.scalar(MathOp::Sub, step.dtype, {high, low});
      return test(MathOp::GtU, left,
                  up ? step : out_.scalar(MathOp::Sub, step.dtype, {zero, step}));
    };
    const auto first = function_.constant(op.operands[0]);
    const bool surely_runs = rises && first && first < program_.constant(stop);

    if (!surely_runs) out_.emit(Op::If, {}, {either_way(starts)});
    out_.emit(Op::Loop, {}, {}, {.parallel = op.attrs.kind == tile::LoopKind::Parallel});
    lower_region(op, op.regions[0], results);
    const Operand again = either_way(goes_on);
    out_.emit(Op::Math, counter, {counter, step}).attrs.math = MathOp::Add;
    out_.emit(Op::EndLoop, {}, {again});
    if (!surely_runs) out_.emit(Op::EndIf);
  }

  // Gives a load's masked-off lanes their `other` value. As in the real compiler, the whole buffer
  // is filled before the load, but only if the bounds leave part of the tile out.
  void pad_if_cut(const tile::Dma& dma, const Operand& tile) {
    bool always = false;
    Operand cut;
    const auto note = [&](MathOp beyond, Value bound, int64_t limit) {
      if (const auto known = function_.constant(bound)) {
        if (beyond == MathOp::Gt ? *known > limit : *known < limit) always = true;
        return;
      }
      const Operand cuts = out_.scalar(beyond, DType::Bool, {get(bound), out_.i64(limit)});
      cut = cut ? out_.scalar(MathOp::Or, DType::Bool, {cut, cuts}) : cuts;
    };
    for (size_t axis = 0; axis < dma.axes.size(); ++axis) {
      note(MathOp::Gt, dma.axes[axis].begin, 0);
      note(MathOp::Lt, dma.axes[axis].end, tile.shape[axis]);
    }
    if (!always && !cut) return;
    if (!always) out_.emit(Op::If, {}, {cut});
    out_.emit(Op::Copy, tile, {get(dma.value)}, {.pads = true});
    if (!always) out_.emit(Op::EndIf);
  }

  // A `while` on a scalar that the kernel also writes may be a spin loop, volatile or not.
  bool may_spin(const tile::Op& load) const {
    return open_whiles_ > 0 && type(load.result()).is_scalar() &&
           (only_waits_ || written_.contains(origins_[load.operands[0]]));
  }

  buffer::Attrs transfer_attrs(const tile::Op& op, const tile::Dma& dma, bool returns) const {
    buffer::Attrs attrs{.gm_dtype = type(tile::Dma::tile_of(op)).dtype,
                        .origin = origins_[dma.base]};
    bool acquires = false;
    if (op.opcode == Opcode::DmaLoad) {
      attrs.is_volatile = op.attrs.is_volatile || may_spin(op);
      attrs.zero_fills = !dma.value;
      attrs.only_to_merge = op.attrs.only_to_merge;
      attrs.touches_masked = dma.mask && !op.attrs.exact_mask;
      attrs.reads_whole_rows = op.attrs.whole_rows;
      acquires = op.attrs.is_volatile;
    } else if (op.opcode == Opcode::DmaStore) {
      // The masked-off lanes of a store are checked at the load that fetches their old values.
      attrs.gm_dtype = op.attrs.gm_dtype;
      attrs.relu = op.attrs.relu;
    } else {
      attrs.math = op.math();
      attrs.mode = op.attrs.mode;
      attrs.touches_masked = dma.mask && !op.attrs.exact_mask;
      acquires = returns;
    }
    if (acquires) attrs.sync = buffer::Sync::Acquires;
    if ((acquires || attrs.is_volatile) && ends_while_.contains(&op))
      attrs.sync = buffer::Sync::Waits;
    return attrs;
  }

  Operand lower_transfer(const tile::Op& op) {
    using buffer::Transfer;
    const tile::Dma dma = tile::Dma::of(function_, op);
    const tile::Type& moved = type(tile::Dma::tile_of(op));
    const bool loads = op.opcode == Opcode::DmaLoad;
    Operands ins;
    for (const Value operand : op.operands) {
      const bool is_sent = !loads && ins.size() == Transfer::kValue;
      if (ins.size() == Transfer::kExpected) {
        ins.push_back(dense(operand));
      } else if (is_sent) {
        ins.push_back(stored(operand));
      } else {
        ins.push_back(Emitter::spread(get(operand), moved.shape));
      }
    }
    const bool returns = loads || (op.opcode == Opcode::DmaAtomic && uses_[op.result()] > 0);
    Operand result = returns ? storage_for(op.result()) : Operand{};
    if (result.is_view()) out_.define(Op::Declare, result);
    if (loads && dma.value) pad_if_cut(dma, result);
    if (loads) ins[Transfer::kValue] = {};

    const bool stores = op.opcode == Opcode::DmaStore;
    out_.emit(loads    ? Op::Load
              : stores ? Op::Store
                       : Op::Atomic,
              result, ins, transfer_attrs(op, dma, returns));
    return result;
  }

  Operand lower_math(const tile::Op& op) {
    Operands ins = get_all(op.operands);
    for (Operand& in : ins) in = Emitter::spread(in, type(op.result()).shape);
    Operand result = storage_for(op.result());
    out_.define(Op::Math, result, ins).attrs.math = op.math();
    return result;
  }

  // Returns the view, or a dense copy of it if its last axis has gaps, which Vector cannot read.
  Operand usable(const tile::Op& op, const Operand& view) {
    const Shape strides =
        across_units<int64_t>(view.strides, view.shape, without_units(view.shape), 0);
    const bool contiguous = strides.empty() || strides.back() == 1 || strides.back() == 0;
    if (contiguous || type(op.result()).space != Space::UB) return view;
    operands_[op.result()] = view;
    return copy_of(op.result());
  }

  Operand lower_view(const tile::Op& op) {
    const tile::Type& to = type(op.result());
    Operand view = get(op.operands[0]);
    view.dtype = to.dtype;
    if (!view.is_view()) return view;
    switch (op.opcode) {
      case Opcode::Broadcast: return Emitter::spread(view, to.shape);
      case Opcode::Slice:
        return usable(op, out_.part(view, get_all(op.operands, 1), to.shape, op.attrs.steps));
      case Opcode::Transpose: view.strides = permuted(view.strides, op.attrs.order); break;
      case Opcode::Reshape:
        if (without_units(view.shape) == without_units(to.shape)) {
          view.strides = across_units<int64_t>(view.strides, view.shape, to.shape, 1);
        } else {
          view = dense(op.operands[0]);
          view.strides = dense_strides(to.shape);
        }
        break;
      default: break;
    }
    view.shape = to.shape;
    return usable(op, view);
  }

  // Returns whether an insert builds a hand-over from a part that is moved out of L0C. That move
  // can then write straight into the whole tile.
  bool absorbs_move(const tile::Op& insert) const {
    if (tile::inserts_box(insert, type(insert.result()).rank())) return false;
    const Value part = insert.operands[1];
    const tile::Op* move = function_.def(part, Opcode::Move);
    if (move == nullptr || move->attrs.split_axis) return false;
    if (type(part).space == Space::Workspace) return true;
    const Value whole = insert.operands[0];
    const tile::Op* previous = function_.def(whole, Opcode::Insert);
    const bool builds_hand_over =
        function_.def(whole, Opcode::Undef) != nullptr ||
        (previous != nullptr && inserted_.contains(previous->operands[1]));
    return builds_hand_over && uses_[part] == 1 && type(move->operands[0]).space == Space::L0C;
  }

  Operand lower_move(const tile::Op& op) {
    if (inserted_.contains(op.result())) return {};
    const Operand from = stored(op.operands[0]);
    const Operand to = storage_for(op.result());
    emit_move(out_, chip_, to, from, {.relu = op.attrs.relu, .fresh = true}, op.attrs.split_axis);
    return to;
  }

  Operand lower_box(const tile::Op& op) {
    const Shape& shape = type(op.result()).shape;
    Operand from = Emitter::spread(get(op.operands[1]), shape);
    Operand whole = copy_of(op.operands[0]);
    Operands starts;
    std::vector<buffer::RegId> extents;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      starts.push_back(get(op.operands[2 + axis]));
      const Operand end = get(op.operands[2 + shape.size() + axis]);
      const bool starts_at_zero = program_.constant(starts.back()) == 0;
      extents.push_back(starts_at_zero
                            ? end.reg
                            : out_.scalar(MathOp::Sub, DType::I64, {end, starts.back()}).reg);
    }
    const Operand to = out_.box(whole, starts, extents);
    out_.emit(Op::Copy, to, {from.is_view() ? out_.box(from, starts, extents) : from});
    return whole;
  }

  Operand lower_insert(const tile::Op& op) {
    if (tile::inserts_box(op, type(op.result()).rank())) return lower_box(op);
    const Value part = op.operands[1];
    const tile::Op* move = inserted_.contains(part) ? function_.def(part) : nullptr;
    const Value sent = move != nullptr ? move->operands[0] : part;
    const Operand from = type(op.result()).space == Space::UB ? get(sent) : stored(sent);
    Operand whole = copy_of(op.operands[0]);
    emit_move(out_, chip_,
              out_.part(whole, get_all(op.operands, 2), type(part).shape, op.attrs.steps), from,
              {.relu = move != nullptr ? move->attrs.relu : Relu::None});
    return whole;
  }

  Operand lower_extract(const tile::Op& op) {
    Operand tile = get(op.operands[0]);
    if (tile.is_register()) return tile;
    const Shape ones(tile.shape.size(), 1);
    Operand result = storage_for(op.result());
    out_.emit(Op::Read, result, {out_.part(tile, get_all(op.operands, 1), ones, ones)});
    return result;
  }

  Operand lower_dot(const tile::Op& op) {
    const Value start = op.operands[2];
    Operand sum = start ? copy_of(start) : storage_for(op.result());
    matmul_.emit(sum, stored(op.operands[0]), stored(op.operands[1]), static_cast<bool>(start),
                 op.attrs.hf32);
    return sum;
  }

  // Lowers an op whose instruction takes dense tiles and has the op's own attributes.
  Operand lower_dense(Op kind, const tile::Op& op) {
    Operands ins;
    for (const Value operand : op.operands) ins.push_back(dense(operand));
    const buffer::Attrs attrs = attrs_of(op);
    if (op.results.empty()) return out_.emit(kind, {}, ins, attrs).out;
    return out_.define(kind, storage_for(op.result()), ins, attrs).out;
  }

  Operand lower_flag(const tile::Op& op) {
    const int cube = chip_.unit_of(Pipe::Cube).core;
    const int vector = chip_.unit_of(Pipe::Vector).core;
    const bool from_cube = op.attrs.from == tile::Side::Cube;
    const auto [known, is_new] = user_flags_.try_emplace({from_cube, op.attrs.id});
    if (is_new)
      known->second =
          program_.flags.add({{from_cube ? cube : vector}, {from_cube ? vector : cube}});
    Unit& setter = program_.flags[known->second].from;
    if (op.opcode == Opcode::SetFlag) setter.pipe = op.attrs.pipe;
    const std::vector<Pipe>& pipes = chip_.cores[setter.core].pipes;
    if (std::ranges::find(pipes, setter.pipe) == pipes.end()) {
      fail(Fault::Invalid, op.loc, "the ", from_cube ? "Cube" : "Vector", " core has no ",
           name(setter.pipe), " pipe to set a flag");
    }
    if (op.opcode == Opcode::SetFlag) {
      out_.emit(Op::SetFlag, {}, {}, {.flag = known->second, .set_by = setter.pipe});
    } else {
      out_.emit(Op::WaitFlag, {}, {}, {.flag = known->second});
    }
    return {};
  }

  Operand lower_debug(Op kind, const tile::Op& op) {
    const Value value = op.operands[0];
    out_.emit(kind, {}, {value && !type(value).is_scalar() ? dense(value) : get(value)},
              attrs_of(op))
        .text = op.text;
    return {};
  }

  Operand lower(const tile::Op& op) {
    using enum Opcode;
    switch (op.opcode) {
      case Const: return out_.constant(type(op.result()).dtype, op.attrs.value.bits);
      case Undef: return {};
      case ProgramId: return {DType::I32, buffer::program_id_register(op.attrs.axis)};
      case NumPrograms: return {DType::I32, buffer::num_programs_register(op.attrs.axis)};
      case SubCore: return {DType::I32, buffer::kSubCore};
      case BarrierCounter:
        program_.registers[buffer::kBarrierCounter].dtype = DType::I64;
        return {DType::I64, buffer::kBarrierCounter};
      case Math: return lower_math(op);
      case Bitcast:
      case Broadcast:
      case Reshape:
      case Transpose:
      case Slice: return lower_view(op);
      case Insert: return lower_insert(op);
      case Extract: return lower_extract(op);
      case Iota: return lower_dense(Op::Iota, op);
      case Reduce: return lower_dense(Op::Reduce, op);
      case ArgReduce: return lower_dense(Op::ArgReduce, op);
      case Scan: return lower_dense(Op::Scan, op);
      case Sort: return lower_dense(Op::Sort, op);
      case Gather: return lower_dense(Op::Gather, op);
      case Histogram: return lower_dense(Op::Histogram, op);
      case Watch: return lower_dense(Op::Watch, op);
      case Dot: return lower_dot(op);
      case Move: return lower_move(op);
      case DmaLoad:
      case DmaStore:
      case DmaAtomic: return lower_transfer(op);
      case Barrier: out_.emit(Op::Barrier); return {};
      case SetFlag:
      case WaitFlag: return lower_flag(op);
      case Print: return lower_debug(Op::Print, op);
      case Assert: return lower_debug(Op::Assert, op);
      case GridBarrier:
        fail(Fault::Invalid, op.loc, "bufferize takes no grid_barrier: run lower-meetings first");
      case Load:
      case Store:
      case Atomic:

      case For:
      case Loop:
      case If: break;
    }
    fail(Fault::Internal, op.loc, tile::info(op.opcode).name, " should have been lowered");
  }

  const tile::Function& function_;
  const Chip& chip_;
  buffer::Program program_;
  Emitter out_;
  Matmul matmul_;
  tile::ValueMap<Operand> operands_;
  tile::ValueMap<int> uses_;
  tile::ValueMap<ParamId> origins_;
  std::set<Value> inserted_;   // the parts that an `insert` writes straight to the workspace
  std::set<ParamId> written_;  // the origins of the kernel's stores and atomics
  std::set<const tile::Op*> ends_while_;  // the ops that the condition of a `loop` depends on
  int open_whiles_ = 0;                   // the number of `loop` ops around the current op
  // The current `loop` changes nothing, so only another program can make it end.
  bool only_waits_ = false;
  // The author's flags, by whether the Cube core sets them and by their id.
  std::map<std::pair<bool, int64_t>, buffer::FlagId> user_flags_;
};

}  // namespace

buffer::Program bufferize(const tile::Function& function, const Chip& chip) {
  return Bufferizer(function, chip).run();
}

}  // namespace piton::passes
