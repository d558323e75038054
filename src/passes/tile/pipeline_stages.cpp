#include "passes/tile/pipeline_stages.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "ir/tile/dma.h"
#include "ir/tile/origins.h"
#include "ir/tile/rewriter.h"
#include "passes/tile/sides.h"

namespace piton::passes {
namespace {

using namespace tile;

// The stage of each op of a loop's body.
using Stages = std::vector<int>;

class StagePipeliner : public Rewriter {
 public:
  StagePipeliner(const Function& function, int depth)
      : Rewriter(function), depth_(depth), origins_(pointer_origins(function)) {}

 private:
  bool hands_over(const Op& op) const {
    return op.opcode == Opcode::Move && source.type(op.result()).space == Space::Workspace;
  }

  // Returns the earliest stage of each op, or nothing if a carried value makes a cycle. An op comes
  // one stage after a hand-over that it needs, and no earlier than the makers of its other inputs.
  std::optional<Stages> earliest_stages(const Op& loop) const {
    const Block& body = loop.regions[0];
    const Values carried = loop.carried();
    const auto most =
        std::ranges::count_if(body.ops, [&](const Op* op) { return hands_over(*op); });
    if (most == 0) return std::nullopt;
    Stages stages(body.ops.size());
    ValueMap<int> ready(source);
    bool changed = true;
    while (changed) {
      changed = false;
      for (size_t i = 0; i < stages.size(); ++i) {
        for_each_use(*body.ops[i],
                     [&](Value used) { stages[i] = std::max(stages[i], ready[used]); });
        if (stages[i] > most) return std::nullopt;
        for (const Value result : body.ops[i]->results)
          ready[result] = stages[i] + (hands_over(*body.ops[i]) ? 1 : 0);
      }
      for (size_t i = 0; i < carried.size(); ++i) {
        if (ready[carried[i]] < ready[body.yields[i]]) changed = true;
        ready[carried[i]] = std::max(ready[carried[i]], ready[body.yields[i]]);
      }
    }
    return stages;
  }

  // Moves each op without side effects to the first stage that uses it, to shorten its live range.
  void sink_into_users(const Block& body, Stages& stages) const {
    constexpr int kUnused = std::numeric_limits<int>::max();
    ValueMap<int> first_use(source, kUnused);
    for (const Value yielded : body.yields) first_use[yielded] = 0;
    for (size_t i = stages.size(); i-- > 0;) {
      const Op& op = *body.ops[i];
      int latest = kUnused;
      for (const Value result : op.results) latest = std::min(latest, first_use[result]);
      if (latest != kUnused && !has_side_effect(op)) {
        stages[i] = std::max(stages[i], latest - (hands_over(op) ? 1 : 0));
      }
      for_each_use(op, [&](Value used) { first_use[used] = std::min(first_use[used], stages[i]); });
    }
  }

  // Returns whether running the stages apart could reorder two accesses to the same memory.
  bool reorders_memory(const Op& loop, const Stages& stages) const {
    struct Access {
      ParamId origin;
      bool writes;
      int stage;
      auto operator<=>(const Access&) const = default;
    };
    std::vector<Access> accesses;
    bool is_opaque = false;  // an op has an effect that must keep its order, such as an atomic
    for (size_t i = 0; i < stages.size(); ++i) {
      walk(Block{{}, {loop.regions[0].ops[i]}, {}, {}}, [&](const Op& op) {
        if (is_dma(op))
          accesses.push_back({origins_[op.operands[0]], op.opcode != Opcode::DmaLoad, stages[i]});
        const bool is_understood =
            op.opcode == Opcode::DmaStore || op.opcode == Opcode::For || op.opcode == Opcode::If;
        if (!is_understood && has_side_effect(op)) is_opaque = true;
      });
    }
    return is_opaque || std::ranges::any_of(accesses, [&](const Access& a) {
             return a.writes && std::ranges::any_of(accesses, [&](const Access& other) {
                      return a.stage != other.stage && may_alias(a.origin, other.origin);
                    });
           });
  }

  std::optional<Stages> plan(const Op& loop) const {
    const Block& body = loop.regions[0];
    const auto mixes = [&](const Op* op) { return sides_of(source, *op).both(); };
    if (std::ranges::any_of(body.ops, mixes)) return std::nullopt;
    std::optional<Stages> stages = earliest_stages(loop);
    if (!stages) return stages;
    sink_into_users(body, *stages);
    return reorders_memory(loop, *stages) ? std::nullopt : stages;
  }

  Values emit_group(const Op& loop, const Stages& stages, Value counter, const Values& inits) {
    const Block& body = loop.regions[0];
    const Values carried = loop.carried();
    const Value step = get(loop.operands[2]);
    std::vector<ValueMap<Value>> iterations(depth_, mapped);
    Values incoming;
    const int last_stage = *std::ranges::max_element(stages);
    for (int stage = 0; stage <= last_stage; ++stage) {
      incoming = inits;
      for (int k = 0; k < depth_; ++k) {
        std::swap(mapped, iterations[k]);
        map(body.args[0], b.add(counter, b.mul(step, b.constant(b.type(step).dtype, k))));
        map_all(carried, incoming);
        for (size_t i = 0; i < stages.size(); ++i) {
          b.loc = body.ops[i]->loc;
          if (stages[i] == stage) copy(*body.ops[i]);
        }
        incoming = get_all(body.yields);
        std::swap(mapped, iterations[k]);
      }
    }
    return incoming;
  }

  void rewrite(const Op& op) override {
    const auto stages = op.opcode == Opcode::For ? plan(op) : std::nullopt;
    if (!stages) return copy(op);
    const Value start = get(op.operands[0]);
    const Value stop = get(op.operands[1]);
    const Value step = get(op.operands[2]);
    const auto number = [&](int64_t value) { return b.constant(b.type(step).dtype, value); };
    const Value stride = b.mul(step, number(depth_));
    const Value reach =
        b.math(MathOp::Max, {b.add(b.sub(stop, start), b.sub(step, number(1))), number(0)});
    const Value whole = b.mul(b.math(MathOp::DivS, {reach, stride}), stride);
    const Value rest = b.add(
        start, b.math(MathOp::Select, {b.math(MathOp::Gt, {step, number(0)}), whole, number(0)}));

    const Values grouped = b.counted_loop(
        start, rest, stride, get_all(op.inits()),
        [&](Value counter, const Values& carried) {
          return emit_group(op, *stages, counter, carried);
        },
        LoopKind::Pipelined);
    map_all(op.results, b.counted_loop(
                            rest, stop, step, grouped,
                            [&](Value counter, const Values& carried) {
                              map(op.regions[0].args[0], counter);
                              map_all(op.carried(), carried);
                              rewrite_ops(op.regions[0]);
                              return get_all(op.regions[0].yields);
                            },
                            LoopKind::Pipelined));
  }

  int depth_;
  ValueMap<ParamId> origins_;
};

}  // namespace

Function pipeline_stages(const Function& function, int depth) {
  return depth > 1 ? StagePipeliner(function, depth).run() : Rewriter(function).run();
}

}  // namespace piton::passes
