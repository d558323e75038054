// This file imports loops, branches, selects, flags and barriers.
#include <algorithm>
#include <array>

#include "frontend/hivm/importer.h"

namespace piton::hivm {
namespace {

constexpr int64_t kEvents = 8;  // between each pair of pipes

// Returns the scalars that make up a value.
std::vector<Scalar*> parts_of(Value& value) {
  if (auto* scalar = std::get_if<Scalar>(&value)) return {scalar};
  auto& memref = std::get<Memref>(value);
  std::vector<Scalar*> parts{&memref.address, &memref.offset};
  for (Scalar& size : memref.sizes) parts.push_back(&size);
  for (Scalar& stride : memref.strides) parts.push_back(&stride);
  return parts;
}

// Checks that a value is of the same kind as another.
void require_like(const Importer& in, const Value& value, const Value& other) {
  if (!std::holds_alternative<Memref>(other)) {
    in.require_valid(in.as_scalar(value).operand.dtype == in.as_scalar(other).operand.dtype,
                     "mixes types");
    return;
  }
  const Memref one = in.as_memref(value);
  const Memref two = in.as_memref(other);
  in.require_valid(one.space == two.space && one.dtype == two.dtype && one.rank() == two.rank(),
                   "mixes types");
}

// `Variables` holds the values that a loop carries, or that a branch yields, in registers.
class Variables {
 public:
  Variables(Importer& in, const mlir::Names& types) : in_(in) {
    for (const std::string_view type : types) values_.push_back(make(read_type(type, in.loc)));
  }

  // Writes all the variables at once, so a new value may be the old value of another.
  void assign(Values values) {
    in_.require_valid(values.size() == values_.size(), "yields the wrong number of values");
    std::vector<std::pair<Scalar, Scalar>> moves;
    for (size_t i = 0; i < values.size(); ++i) {
      require_like(in_, values[i], values_[i]);
      if (auto* held = std::get_if<Memref>(&values_[i])) merge(*held, std::get<Memref>(values[i]));
      const std::vector<Scalar*> from = parts_of(values[i]);
      const std::vector<Scalar*> to = parts_of(values_[i]);
      for (size_t part = 0; part < to.size(); ++part) {
        if (in_.known(*to[part]) || to[part]->operand == from[part]->operand) continue;
        moves.emplace_back(*to[part], is_read_ ? copy_of(*from[part]) : *from[part]);
      }
    }
    for (const auto& [to, from] : moves) in_.assign(to, from);
    is_written_ = true;
  }

  // Returns the values, for the code that follows.
  const Values& read() {
    for (const Value& value : values_) {
      if (const auto* memref = std::get_if<Memref>(&value)) in_.switch_copy(*memref);
    }
    is_read_ = true;
    return values_;
  }

 private:
  Value make(const Type& type) {
    if (!type.space) return in_.variable(type.dtype);
    const auto part = [&](int64_t value) {
      return value == kDynamic ? in_.variable(DType::I64) : in_.index(value);
    };
    Memref memref{*type.space, type.dtype, part(kDynamic)};
    if (type.space == Space::UB) memref.buffer = in_.add_choice();
    memref.offset = part(type.offset);
    for (const int64_t size : type.shape) memref.sizes.push_back(part(size));
    for (const int64_t stride : type.strides) memref.strides.push_back(part(stride));
    return memref;
  }

  void merge(Memref& held, const Memref& given) {
    if (held.space == Space::UB) return in_.add_alternative(held.buffer, given.buffer);
    if (!is_written_) held.origin = given.origin;
    if (!held.origin || held.origin == given.origin) return;
    if (is_read_) in_.unsupported("it carries a pointer from one tensor to another");
    held.origin = {};
  }

  Scalar copy_of(const Scalar& value) {
    Scalar copy = in_.variable(value.operand.dtype);
    in_.assign(copy, value);
    return copy;
  }

  Importer& in_;
  Values values_;
  bool is_written_ = false;
  bool is_read_ = false;
};

void import_for(Importer& in, const mlir::Operation& op) {
  in.require_valid(op.regions.size() == 1, "needs one region");
  const Scalar start = in.scalar(op, 0);
  const Scalar stop = in.scalar(op, 1);
  const Scalar step = in.scalar(op, 2);
  Variables carried(in, op.result_types);
  carried.assign(in.values(op, 3));
  Scalar counter = in.variable(start.operand.dtype);
  counter.zero_bits = std::min(start.zero_bits, step.zero_bits);
  in.assign(counter, start);
  in.branch(in.binary(MathOp::Lt, start, stop), [&] {
    in.loop([&] {
      Values args = carried.read();
      args.insert(args.begin(), counter);
      carried.assign(in.values(in.import_region(op.regions[0], args, "scf.yield")));
      const Scalar next = in.add(counter, step);
      Scalar again = in.binary(MathOp::Lt, next, stop);
      in.assign(counter, next);
      return again;
    });
  });
  in.define(op, carried.read());
}

// The results are the values that the first region last passed on, which nothing has overwritten.
void import_while(Importer& in, const mlir::Operation& op) {
  in.require_valid(op.regions.size() == 2, "needs two regions");
  Variables carried(in, op.operand_types);
  carried.assign(in.values(op));
  Values passed;
  in.loop([&] {
    const mlir::Operation& test = in.import_region(op.regions[0], carried.read(), "scf.condition");
    Scalar again = in.variable(DType::Bool);
    in.assign(again, in.scalar(test, 0));
    passed = in.values(test, 1);
    in.branch(again, [&] {
      carried.assign(in.values(in.import_region(op.regions[1], passed, "scf.yield")));
    });
    return again;
  });
  in.define(op, passed);
}

void import_if(Importer& in, const mlir::Operation& op) {
  in.require_valid(op.regions.size() == 2 && (op.results.empty() || !op.regions[1].empty()),
                   "needs two regions");
  Variables results(in, op.result_types);
  const auto arm = [&](const mlir::Region& region) -> Builder::Action {
    return [&] { results.assign(in.values(in.import_region(region, {}, "scf.yield"))); };
  };
  in.branch(in.scalar(op, 0), arm(op.regions[0]),
            op.regions[1].empty() ? Builder::Action{} : arm(op.regions[1]));
  in.define(op, results.read());
}

void import_select(Importer& in, const mlir::Operation& op) {
  const Scalar condition = in.scalar(op, 0);
  Value result = in.value(op, 1);
  Value other = in.value(op, 2);
  require_like(in, result, other);
  const std::vector<Scalar*> parts = parts_of(result);
  const std::vector<Scalar*> other_parts = parts_of(other);
  for (size_t i = 0; i < parts.size(); ++i)
    *parts[i] = in.select(condition, *parts[i], *other_parts[i]);
  if (auto* memref = std::get_if<Memref>(&result)) {
    const auto& alternative = std::get<Memref>(other);
    if (memref->origin != alternative.origin) memref->origin = {};
    if (memref->space == Space::UB) {
      const buffer::BufferId choice = in.add_choice();
      in.add_alternative(choice, memref->buffer);
      in.add_alternative(choice, alternative.buffer);
      memref->buffer = choice;
      in.switch_copy(*memref);
    }
  }
  in.define(op, {result});
}

Pipe pipe_named(const Importer& in, std::string_view attr) {
  constexpr std::array<std::pair<std::string_view, Pipe>, 4> kNames{{
      {"#hivm.pipe<PIPE_S>", Pipe::Scalar},
      {"#hivm.pipe<PIPE_V>", Pipe::Vector},
      {"#hivm.pipe<PIPE_MTE2>", Pipe::MTE2},
      {"#hivm.pipe<PIPE_MTE3>", Pipe::MTE3},
  }};
  for (const auto& [name, pipe] : kNames) {
    if (name == attr) return pipe;
  }
  in.unsupported("a Vector core has no ", attr);
}

void import_barrier(Importer& in, const mlir::Operation& op) {
  const std::string_view pipe = op.attr("pipe");
  // A barrier on Scalar waits for every pipe. Scalar needs none for its own work.
  if (pipe == "#hivm.pipe<PIPE_ALL>") return in.barrier(Pipe::Scalar);
  if (pipe_named(in, pipe) != Pipe::Scalar) in.barrier(pipe_named(in, pipe));
}

Scalar event_of(Importer& in, const mlir::Operation& op) {
  if (!op.has("static_event_id")) return in.position(op, 0);
  for (int64_t event = 0; event < kEvents; ++event) {
    if (op.attr("static_event_id") == cat("#hivm.event<EVENT_ID", event, '>'))
      return in.index(event);
  }
  in.unsupported("it does not know ", op.attr("static_event_id"));
}

// Each event is a flag of its own, so a run-time id becomes a branch for each value that it can
// have. A chip takes the id from a register, so these branches have no steps.
Handler flag_op(buffer::Op kind) {
  return [kind](Importer& in, const mlir::Operation& op) {
    const Pipe from = pipe_named(in, op.attr("set_pipe"));
    const Pipe to = pipe_named(in, op.attr("wait_pipe"));
    const Scalar id = event_of(in, op);
    if (in.known(id)) {
      in.require_valid(id.most >= 0 && id.most < kEvents, "has no such event");
      return in.flag(kind, from, to, id.most);
    }
    const size_t first = in.program.code.size();
    const int64_t last = std::clamp<int64_t>(id.most, 0, kEvents - 1);
    in.refuse_if(in.binary(MathOp::GtU, id, in.index(last)), "its event is out of range");
    for (int64_t event = 0; event <= last; ++event)
      in.branch(in.equals(id, event), [&] { in.flag(kind, from, to, event); });
    for (size_t at = first; at < in.program.code.size(); ++at)
      in.program.code[at].assigned.steps.clear();
  };
}

}  // namespace

Handlers control_handlers() {
  return {
      {"scf.for", import_for},
      {"scf.while", import_while},
      {"scf.if", import_if},
      {"arith.select", import_select},
      {"hivm.hir.set_flag", flag_op(buffer::Op::SetFlag)},
      {"hivm.hir.wait_flag", flag_op(buffer::Op::WaitFlag)},
      {"hivm.hir.pipe_barrier", import_barrier},
      // This selects the mode of Vector's mask that the library's routines expect.
      {"hivm.hir.set_mask_norm", [](Importer&, const mlir::Operation&) {}},
  };
}

}  // namespace piton::hivm
