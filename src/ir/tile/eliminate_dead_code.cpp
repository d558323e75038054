#include "ir/tile/eliminate_dead_code.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "ir/tile/rewriter.h"

namespace piton::tile {
namespace {

class DeadCodeEliminator : public Rewriter {
 public:
  explicit DeadCodeEliminator(const Function& function) : Rewriter(function), live_(function) {
    for (const Value yielded : function.body.yields) mark(yielded);
    while (std::exchange(changed_, false)) mark_block(function.body);
  }

  Function clean() {
    Function cleaned = run();
    cleaned.body.yields = get_all(source.body.yields);
    return cleaned;
  }

 private:
  void mark(Value value) {
    if (value && !live_[value]) {
      live_[value] = true;
      changed_ = true;
    }
  }

  bool is_needed(const Op& op) const {
    return std::ranges::any_of(op.results, [&](Value v) { return live_[v]; }) ||
           has_side_effect(op);
  }

  void mark_block(const Block& block) {
    for (const Op* op : std::views::reverse(block.ops)) {
      if (!is_needed(*op)) continue;
      const Values carried = op->carried();
      for (size_t i = 0; i < op->operands.size() - carried.size(); ++i) mark(op->operands[i]);
      for (size_t i = 0; !op->regions.empty() && i < op->results.size(); ++i) {
        if (!live_[op->results[i]] && !(op->is_loop() && live_[carried[i]])) continue;
        for (const Value incoming : op->incoming(i)) mark(incoming);
      }
      for (const Block& region : op->regions) {
        mark(region.condition);
        mark_block(region);
      }
    }
  }

  void rewrite(const Op& op) override {
    if (!is_needed(op)) return;
    if (op.regions.empty()) return copy(op);
    const Values args = op.carried();
    std::vector<size_t> kept;
    Values inits;
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Values incoming = op.incoming(i);
      if (!live_[op.results[i]] && !(op.is_loop() && live_[args[i]])) continue;
      if (incoming[1] == incoming[0] || (op.is_loop() && incoming[1] == args[i])) {
        map(op.results[i], get(incoming[0]));
        if (op.is_loop()) map(args[i], get(incoming[0]));
        continue;
      }
      kept.push_back(i);
      if (op.is_loop()) inits.push_back(get(incoming[0]));
    }
    const Values results = rebuild(op, inits, [&](const Block& old, const Values& carried) {
      for (size_t i = 0; i < carried.size(); ++i) map(args[kept[i]], carried[i]);
      rewrite_ops(old);
      Values yields;
      for (const size_t slot : kept) yields.push_back(get(old.yields[slot]));
      return yields;
    });
    for (size_t i = 0; i < kept.size(); ++i) map(op.results[kept[i]], results[i]);
  }

  ValueMap<bool> live_;
  bool changed_ = true;
};

}  // namespace

Function eliminate_dead_code(const Function& function) {
  // Rebuilding folds ops, which can leave others dead.
  Function cleaned = DeadCodeEliminator(function).clean();
  for (size_t before = function.op_count(); cleaned.op_count() < before;) {
    before = cleaned.op_count();
    cleaned = DeadCodeEliminator(cleaned).clean();
  }
  return cleaned;
}

}  // namespace piton::tile
