#include "frontend/triton/pair_combiner.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <string>

namespace piton::triton {
namespace {

// Interprets a combiner that only compares and selects its arguments. The result of such a combiner
// depends only on the order of its inputs, so a few samples show what it does for all inputs.
class PairEvaluator {
 public:
  struct Pair {
    double value;
    double index;
  };

  explicit PairEvaluator(const tile::Function& combiner) : combiner_(combiner), known_(combiner) {}

  // Returns nothing if the combiner does more than compare and select.
  std::optional<Pair> combine(Pair first, Pair second) {
    const tile::Values& args = combiner_.body.args;
    known_[args[0]] = {Role::Value, first.value};
    known_[args[1]] = {Role::Index, first.index};
    known_[args[2]] = {Role::Value, second.value};
    known_[args[3]] = {Role::Index, second.index};
    run(combiner_.body);
    const Sample value = known_[combiner_.body.yields[0]];
    const Sample index = known_[combiner_.body.yields[1]];
    if (value.role != Role::Value || index.role != Role::Index) return std::nullopt;
    return Pair{value.number, index.number};
  }

 private:
  enum class Role : uint8_t { Unknown, Value, Index, Truth };
  struct Sample {
    Role role = Role::Unknown;
    double number = 0;
  };

  static Sample truth(bool holds) { return {Role::Truth, holds ? 1.0 : 0.0}; }

  void run(const tile::Block& block) {
    for (const tile::Op* op : block.ops) {
      for (const tile::Value result : op->results) known_[result] = {};
      if (op->opcode == tile::Opcode::Const && combiner_.type(op->result()).dtype == DType::Bool)
        known_[op->result()] = truth(op->attrs.value.bits != 0);
      if (op->opcode == tile::Opcode::Math) known_[op->result()] = evaluate(*op);
      if (op->opcode != tile::Opcode::If || known_[op->operands[0]].role != Role::Truth) continue;
      const tile::Block& taken = op->regions[known_[op->operands[0]].number != 0 ? 0 : 1];
      run(taken);
      for (size_t i = 0; i < op->results.size(); ++i)
        known_[op->results[i]] = known_[taken.yields[i]];
    }
  }

  Sample evaluate_cast(const tile::Op& op, Sample from) const {
    const DType given = combiner_.type(combiner_.body.args[from.role == Role::Index ? 1 : 0]).dtype;
    const DType to = combiner_.type(op.result()).dtype;
    const bool is_exact =
        to == given || (is_float(to) == is_float(given) && bits(to) > bits(given));
    return from.role != Role::Truth && is_exact ? from : Sample{};
  }

  Sample evaluate(const tile::Op& op) const {
    using enum MathOp;
    const Sample first = known_[op.operands[0]];
    if (first.role == Role::Unknown) return {};
    if (is_cast(op.math())) return evaluate_cast(op, first);
    if (op.is(Select)) return known_[op.operands[first.number != 0 ? 1 : 2]];
    if (op.operands.size() != 2 || known_[op.operands[1]].role != first.role) return {};
    const double a = first.number;
    const double b = known_[op.operands[1]].number;
    if (first.role == Role::Truth) {
      if (op.is(And) || op.is(Or)) return truth(op.is(And) ? a * b != 0 : a + b != 0);
      if (op.is(Xor)) return truth(a != b);
    }
    const bool is_unordered = std::isunordered(a, b);
    switch (op.math()) {
      case Eq: return truth(a == b);
      case Ne: return truth(a != b);
      case Lt:
      case LtU: return truth(a < b);
      case Le:
      case LeU: return truth(a <= b);
      case Gt:
      case GtU: return truth(a > b);
      case Ge:
      case GeU: return truth(a >= b);
      case Min: return {first.role, is_unordered ? a + b : std::min(a, b)};
      case Max: return {first.role, is_unordered ? a + b : std::max(a, b)};
      case MinU:
      case MinNum: return {first.role, std::fmin(a, b)};
      case MaxU:
      case MaxNum: return {first.role, std::fmax(a, b)};
      default: return {};
    }
  }

  const tile::Function& combiner_;
  tile::ValueMap<Sample> known_;
};

// Returns the <, > and == tests of a combiner, in order.
std::string tests_of(const tile::Function& combiner) {
  using enum MathOp;
  std::string tests;
  for (const tile::Op* op : combiner.body.ops) {
    if (op->is(Lt) || op->is(LtU)) tests += '<';
    if (op->is(Gt) || op->is(GtU)) tests += '>';
    if (op->is(Eq)) tests += '=';
  }
  return tests;
}

bool has_unsigned_values(const tile::Function& combiner) {
  return std::ranges::any_of(combiner.body.ops, [&](const tile::Op* op) {
    return (op->is(MathOp::LtU) || op->is(MathOp::GtU)) &&
           std::ranges::count(op->operands, combiner.body.args[0]) > 0;
  });
}

}  // namespace

std::optional<Choice> choice_by_form(const tile::Function& combiner) {
  // These are the forms of `getReduceWithIndexParams`, in Triton-Ascend's lib/Utils/Utils.cpp.
  static const std::map<std::string, Choice> kForms{
      {"<", {false, false}},  {"=<<", {false, false}}, {"<=<", {false, false}},
      {">", {true, false}},   {"=<>", {true, false}},  {">=<", {true, false}},
      {"=><", {false, true}}, {"<=>", {false, true}},  {"=>>", {true, true}},
      {">=>", {true, true}}};
  const auto found = kForms.find(tests_of(combiner));
  return found == kForms.end() ? std::nullopt : std::optional(found->second);
}

std::optional<MathOp> op_if_it_chooses(const tile::Function& combiner, Choice choice) {
  using Pair = PairEvaluator::Pair;
  if (is_float(combiner.type(combiner.body.args[1]).dtype)) return std::nullopt;
  PairEvaluator evaluator(combiner);
  // A combiner with one test has no rule for ties: they go by the order of its arguments, which
  // Triton leaves open. Ties are therefore checked only if it has more tests.
  const bool breaks_ties = tests_of(combiner).size() > 1;
  const double better = choice.is_max ? 2 : 0;
  bool keeps_nan = true;
  for (const double own : {0.0, 1.0}) {
    const Pair other{1, 1 - own};
    const double tie_winner = choice.takes_last ? 1 : 0;
    for (const bool comes_first : {true, false}) {
      const auto against_other = [&](double value) {
        const Pair pair{value, own};
        return comes_first ? evaluator.combine(pair, other) : evaluator.combine(other, pair);
      };
      const auto win = against_other(better);
      const auto tie = against_other(other.value);
      if (!win || win->value != better || win->index != own) return std::nullopt;
      if (!tie || (breaks_ties && tie->index != tie_winner)) return std::nullopt;
      const auto with_nan = against_other(std::numeric_limits<double>::quiet_NaN());
      if (!with_nan || !std::isnan(with_nan->value)) keeps_nan = false;
    }
  }
  using enum MathOp;
  if (has_unsigned_values(combiner)) return choice.is_max ? MaxU : MinU;
  if (keeps_nan || !is_float(combiner.type(combiner.body.args[0]).dtype))
    return choice.is_max ? Max : Min;
  return choice.is_max ? MaxNum : MinNum;
}

}  // namespace piton::triton
