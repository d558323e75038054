#include "passes/buffer/liveness.h"

#include <algorithm>
#include <utility>

#include "passes/buffer/vector_steps.h"
#include "support/stop.h"

namespace piton::passes {

using namespace buffer;

void Life::add(Span span) {
  if (!spans_.empty() && span.first <= spans_.back().last + 1) {
    spans_.back().last = std::max(spans_.back().last, span.last);
  } else {
    spans_.push_back(span);
  }
}

void Life::merge(const Life& other) {
  std::vector<Span> all;
  std::ranges::merge(spans_, other.spans_, std::back_inserter(all), {}, &Span::first, &Span::first);
  spans_.clear();
  for (const Span span : all) add(span);
}

bool Life::overlaps(const Life& other) const {
  auto mine = spans_.begin();
  auto theirs = other.spans_.begin();
  while (mine != spans_.end() && theirs != other.spans_.end()) {
    if (mine->first <= theirs->last && theirs->first <= mine->last) return true;
    ++(mine->last < theirs->last ? mine : theirs);
  }
  return false;
}

bool can_overwrite(const Program& program, const Instr& instr, const Operand& input) {
  const Operand& out = instr.out;
  if ((instr.op != Op::Math && instr.op != Op::Copy) || !instr.attrs.fresh || !out.is_view() ||
      !input.is_view())
    return false;
  if (instr.op == Op::Math && selects(instr.attrs.math)) return false;
  const auto is_same_view = [&](const Operand& other) {
    return other.buffer != input.buffer || other == input;
  };
  // Rows of whole blocks need no padding, so such a tile is one run whatever its rank.
  constexpr int64_t kBlockBits = 256;
  const Shape runs = without_units(out.shape);
  const bool is_one_run = runs.size() <= 1 || runs.back() * bits(out.dtype) % kBlockBits == 0;
  const bool narrows =
      bits(out.dtype) < bits(input.dtype) && out.dtype != DType::Bool && is_one_run;
  return program.space_of(input) == program.space_of(out) && input.is_dense() &&
         input.offset == 0 && !input.reg && (bits(out.dtype) == bits(input.dtype) || narrows) &&
         std::ranges::all_of(instr.ins, is_same_view);
}

namespace {

// For each instruction, those that can run just before it.
std::vector<std::vector<int>> predecessors(const std::vector<Instr>& code) {
  std::vector<std::vector<int>> before(code.size() + 1);
  std::vector<int> open;
  for (int at = 0; at < std::ssize(code); ++at) {
    const Op op = code[at].op;
    if (op != Op::Else) before[at + 1].push_back(at);
    if (op == Op::Else || op == Op::EndIf) before[at + 1].push_back(open.back());
    if (op == Op::EndLoop) before[open.back() + 1].push_back(at);
    if (op == Op::Else || op == Op::EndIf || op == Op::EndLoop) open.pop_back();
    if (op == Op::If || op == Op::Else || op == Op::Loop) open.push_back(at);
  }
  return before;
}

// The block that each position lies in. A marker that ends a block is in that block.
class Blocks {
 public:
  explicit Blocks(const std::vector<Instr>& code) : starts_(code.size()), ends_(code.size() + 1) {
    std::vector<int> open{0};
    for (int at = 0; at < std::ssize(code); ++at) {
      const Op op = code[at].op;
      starts_[at] = open.back();
      if (op == Op::Else || op == Op::EndIf || op == Op::EndLoop) {
        ends_[open.back()] = at + 1;
        open.pop_back();
      }
      if (op == Op::If || op == Op::Else || op == Op::Loop) open.push_back(at + 1);
    }
  }

  // The first position from `from` on that is in the same block as `at`.
  int first_beside(int at, int from) const {
    from = std::max(from, starts_[at]);
    while (starts_[from] != starts_[at]) from = ends_[starts_[from]];
    return from;
  }

 private:
  std::vector<int> starts_;
  std::vector<int> ends_;  // by start
};

}  // namespace

// Walks back from each use of a buffer to the instructions that start its value. Code that does
// not mention the buffer is crossed in one step.
IdVector<BufferId, Life> buffer_lives(const Program& program, bool in_place) {
  const std::vector<Instr>& code = program.code;
  IdVector<BufferId, std::vector<int>> mentions(program.buffers.size());
  for (int at = 0; at < std::ssize(code); ++at) {
    for_each_buffer(code[at], [&](BufferId buffer) { mentions[buffer].push_back(at); });
  }
  const std::vector<std::vector<int>> before = predecessors(code);
  const Blocks blocks(code);
  IdVector<BufferId, Life> lives(program.buffers.size());
  std::vector<BufferId> visited(code.size());
  for (const BufferId buffer : lives.ids()) {
    stop_point(program.buffers[buffer].loc);
    std::vector<Life::Span> spans;
    const auto live_at = [&](int time) { spans.push_back({time, time}); };
    std::vector<int> work;  // instructions before which the buffer is live
    for (const int at : mentions[buffer]) {
      const Instr& instr = code[at];
      const auto input = std::ranges::find(instr.ins, buffer, &Operand::buffer);
      const bool is_read = input != instr.ins.end();
      if (is_read || (instr.out.buffer == buffer && !instr.attrs.fresh)) work.push_back(at);
      if (instr.assigned.scratch == buffer) live_at(2 * at);
      if (!is_read || !in_place || instr.out.buffer == buffer ||
          !can_overwrite(program, instr, *input))
        live_at(2 * at + 1);
    }
    while (!work.empty()) {
      const int at = work.back();
      work.pop_back();
      if (std::exchange(visited[at], buffer) == buffer) continue;
      const auto next = std::ranges::lower_bound(mentions[buffer], at);
      const int first =
          blocks.first_beside(at, next == mentions[buffer].begin() ? 0 : next[-1] + 1);
      spans.push_back({2 * first, 2 * at});
      if (first < at) {
        work.push_back(first);
        continue;
      }
      for (const int earlier : before[at]) {
        live_at(2 * earlier + 1);
        if (code[earlier].out.buffer != buffer || !code[earlier].attrs.fresh)
          work.push_back(earlier);
      }
    }
    std::ranges::sort(spans, {}, &Life::Span::first);
    for (const Life::Span span : spans) lives[buffer].add(span);
  }
  return lives;
}

}  // namespace piton::passes
