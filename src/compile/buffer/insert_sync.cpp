#include "compile/buffer/insert_sync.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <set>
#include <utility>

namespace piton::compile {
namespace {

using namespace program;

// A resource is a buffer, or the GM behind one parameter, or any GM.
struct Access {
  int resource;
  Unit unit;
  bool writes;
  bool pads;
  auto operator<=>(const Access&) const = default;
};
using Accesses = std::set<Access>;

// An instruction, or a whole loop or branch.
struct Node {
  int first;
  int last;
  Accesses accesses = {};
  std::vector<Accesses> arms = {};
};

// `to` at node `before`, so many iterations later, must wait for `from` at node `after`.
struct Order {
  int after;
  Unit from;
  int before;
  Unit to;
  int iterations;
  auto operator<=>(const Order&) const = default;
};

class Synchronizer {
 public:
  Synchronizer(Program& program, const Options& options)
      : program_(program),
        options_(options),
        any_gm_(static_cast<int>(program.buffers.size() + program.params.size())),
        before_(program.code.size()),
        before_fill_(program.code.size()),
        after_(program.code.size()) {
    find_aliases();
  }

  void run() {
    int at = 0;
    sync_block(at, false, false);
    std::vector<Instr> code;
    for (size_t i = 0; i < program_.code.size(); ++i) {
      const Instr& instr = program_.code[i];
      code.insert(code.end(), before_[i].begin(), before_[i].end());
      code.insert(code.end(), before_fill_[i].begin(), before_fill_[i].end());
      code.push_back(instr);
      code.insert(code.end(), after_[i].begin(), after_[i].end());
      const bool works = instr.pipe != Pipe::Scalar && (instr.out || instr.is_transfer());
      if (options_.barrier_all && works)
        code.push_back(sync(Op::Barrier, {core_of(instr), Pipe::Scalar}, instr.loc));
    }
    program_.code = std::move(code);
  }

 private:
  static int core_of(const Instr& instr) { return std::countr_zero(instr.cores); }
  bool is_gm(int resource) const { return resource >= std::ssize(program_.buffers); }

  void find_aliases() {
    aliases_.resize(any_gm_ + 1);
    struct Extent {
      Space space;
      int64_t begin;
      int64_t end;
      int buffer;
      auto operator<=>(const Extent&) const = default;
    };
    std::vector<Extent> extents;
    for (int resource = 0; resource <= any_gm_; ++resource) {
      aliases_[resource].insert(resource);
      if (is_gm(resource)) {
        aliases_[resource].insert(any_gm_);
        aliases_[any_gm_].insert(resource);
        continue;
      }
      const Buffer& buffer = program_.buffers[resource];
      for (const int64_t address : buffer.addresses)
        extents.push_back({buffer.space, address, address + buffer.bytes, resource});
    }
    std::ranges::sort(extents);
    for (auto low = extents.begin(); low != extents.end(); ++low) {
      for (auto high = low + 1;
           high != extents.end() && high->space == low->space && high->begin < low->end; ++high) {
        aliases_[low->buffer].insert(high->buffer);
        aliases_[high->buffer].insert(low->buffer);
      }
    }
  }

  Accesses accesses_of(int at) {
    const Instr& instr = program_.code[at];
    Accesses found;
    if (instr.op == Op::Declare || instr.op == Op::Rotate) return found;
    const Pipe pipe = instr.pads ? lend_to_load(at) : instr.pipe;
    for (int core = 0; core < std::ssize(program_.cores); ++core) {
      if (!instr.runs_on(core)) continue;
      const auto note = [&](int buffer, Pipe on, bool writes) {
        if (buffer == kNone) return;
        const Space space = program_.buffers[buffer].space;
        if (!program_.orders_l0 || (space != Space::L0A && space != Space::L0B))
          found.insert({buffer, {core, on}, writes, instr.pads});
      };
      note(instr.out.buffer, pipe, true);
      note(instr.scratch, pipe, true);
      for (size_t i = 0; i < instr.ins.size(); ++i) {
        if (const auto reader = reader_of(instr, i)) note(instr.ins[i].buffer, *reader, false);
      }
      if (!instr.is_transfer()) continue;
      const int gm = instr.gm.origin == kNone
                         ? any_gm_
                         : static_cast<int>(program_.buffers.size()) + instr.gm.origin;
      found.insert({gm, {core, pipe}, instr.op != Op::Load, false});
    }
    return found;
  }

  // A padding fill rarely runs, so it brings its own flags, and counts as the load's own write.
  Pipe lend_to_load(int at) {
    const Instr& fill = program_.code[at];
    const Instr& load = *std::find_if(program_.code.begin() + at, program_.code.end(),
                                      [](const Instr& instr) { return instr.op == Op::Load; });
    const Unit filler{core_of(fill), fill.pipe};
    const Unit loader{core_of(load), load.pipe};
    if (filler != loader) emit(loader, filler, 0, before_fill_[at], before_fill_[at], fill.loc);
    emit(filler, loader, 0, after_[at], after_[at], fill.loc);
    return load.pipe;
  }

  static Instr sync(Op op, Unit unit, Loc loc, int flag = kNone) {
    Instr instr{op};
    if (flag != kNone) instr.attrs = {flag};
    instr.loc = loc;
    instr.pipe = unit.pipe;
    instr.cores = 1U << unit.core;
    return instr;
  }

  void emit(Unit from, Unit to, int preset, std::vector<Instr>& sets, std::vector<Instr>& waits,
            Loc loc) {
    if (is_implicit(from, to)) return;
    if (from == to) return waits.push_back(sync(Op::Barrier, to, loc));
    const int flag = program_.add_flag({from, to, preset});
    sets.push_back(sync(Op::SetFlag, from, loc, flag));
    waits.push_back(sync(Op::WaitFlag, to, loc, flag));
  }

  // Scalar has finished an instruction before it issues the next, and the Cube works in order.
  static bool is_implicit(Unit from, Unit to) {
    return from.core == to.core &&
           (from.pipe == Pipe::Scalar || (from == to && from.pipe == Pipe::Cube));
  }

  // Orders the block that starts at `at`, leaves `at` on the marker that ends it, and returns all
  // that the block accesses.
  Accesses sync_block(int& at, bool repeats, bool gm_is_independent) {
    const std::vector<Instr>& code = program_.code;
    std::vector<Node> nodes;
    std::set<int> rotated;
    Accesses all;
    for (; at < std::ssize(code) && code[at].op != Op::Else && code[at].op != Op::EndIf &&
           code[at].op != Op::EndLoop;
         ++at) {
      Node node{at, at, accesses_of(at)};
      if (code[at].op == Op::Rotate) rotated.insert(code[at].out.buffer);
      while (code[at].op == Op::If || code[at].op == Op::Else || code[at].op == Op::Loop) {
        const Instr& opener = code[at++];
        const bool is_loop = opener.op == Op::Loop;
        node.arms.push_back(
            sync_block(at, repeats || is_loop, is_loop ? opener.attrs[0] != 0 : gm_is_independent));
        node.accesses.insert(node.arms.back().begin(), node.arms.back().end());
      }
      node.last = at;
      if (node.accesses.empty()) continue;
      all.insert(node.accesses.begin(), node.accesses.end());
      nodes.push_back(std::move(node));
    }
    std::vector<Order> orders = find_orders(nodes, repeats, rotated, gm_is_independent);
    for (const Order& order : without_implied(std::move(orders), static_cast<int>(nodes.size()))) {
      const int waiter = nodes[order.before].first;
      emit(order.from, order.to, order.iterations, after_[nodes[order.after].last], before_[waiter],
           code[waiter].loc);
    }
    return all;
  }

  // An inner block has already ordered its accesses against its own earlier runs.
  static bool in_different_arms(const Node& node, const Access& a, const Access& b) {
    return node.arms.size() == 2 && ((node.arms[0].contains(a) && node.arms[1].contains(b)) ||
                                     (node.arms[1].contains(a) && node.arms[0].contains(b)));
  }

  std::vector<Order> find_orders(const std::vector<Node>& nodes, bool repeats,
                                 const std::set<int>& rotated, bool gm_is_independent) const {
    std::vector<Order> orders;
    std::map<int, std::map<Access, int>> latest;
    const auto look_back = [&](int index, bool across_iterations) {
      const Node& node = nodes[index];
      for (const Access& access : node.accesses) {
        if (across_iterations && gm_is_independent && is_gm(access.resource)) continue;
        for (const int alias : aliases_[access.resource]) {
          const auto seen = latest.find(alias);
          if (seen == latest.end()) continue;
          for (const auto& [earlier, at] : seen->second) {
            if ((!earlier.writes && !access.writes) ||
                (earlier.pads && earlier.unit == access.unit))
              continue;
            if (across_iterations && (at < index || (at == index && !node.arms.empty() &&
                                                     !in_different_arms(node, earlier, access))))
              continue;
            if (is_gm(alias) && earlier.unit.core != access.unit.core &&
                !options_.order_gm_between_cores)
              continue;
            const bool alternates = alias == access.resource && rotated.contains(alias);
            const int iterations = !across_iterations ? 0
                                   : alternates       ? program_.buffers[alias].copies
                                                      : 1;
            // A wait for another core stops Scalar, and so all pipes.
            const Unit to{access.unit.core,
                          access.unit.core == earlier.unit.core ? access.unit.pipe : Pipe::Scalar};
            if (!is_implicit(earlier.unit, to))
              orders.push_back({at, earlier.unit, index, to, iterations});
          }
        }
      }
    };
    for (int index = 0; index < std::ssize(nodes); ++index) {
      look_back(index, false);
      for (const Access& access : nodes[index].accesses) latest[access.resource][access] = index;
    }
    for (int index = 0; repeats && index < std::ssize(nodes); ++index) look_back(index, true);
    return orders;
  }

  // Follows the orders that are kept, to see if they lead from one end of `order` to the other.
  // Positions count nodes, on through the iterations.
  static bool is_implied(const Order& order, const std::multimap<int, Order>& kept, int length) {
    constexpr int kNever = std::numeric_limits<int>::max();
    const int goal = order.before + order.iterations * length;
    std::map<Unit, int> reached;  // from where on each unit is known to come later
    const auto reach = [&](Unit unit) {
      const auto own = reached.find(unit);
      const auto scalar = reached.find({unit.core, Pipe::Scalar});
      return std::min(own == reached.end() ? kNever : own->second,
                      scalar == reached.end() ? kNever : scalar->second);
    };
    if (order.from.pipe == Pipe::Scalar) reached[order.from] = order.after + 1;
    for (int position = order.after; position < goal; ++position) {
      for (auto [next, end] = kept.equal_range(position % length); next != end; ++next) {
        const Order& step = next->second;
        if (step.from != order.from && reach(step.from) > position) continue;
        const int arrival = position - step.after + step.before + step.iterations * length;
        int& known = reached.try_emplace(step.to, kNever).first->second;
        known = std::min(known, arrival);
      }
      if (reach(order.to) <= goal) return true;
    }
    return false;
  }

  static std::vector<Order> without_implied(std::vector<Order> orders, int length) {
    // Short ones first, and flags before barriers, as those are the likeliest to imply others.
    std::ranges::sort(orders, {}, [&](const Order& order) {
      return std::tuple(order.before + order.iterations * length - order.after,
                        order.from == order.to, order);
    });
    orders.erase(std::ranges::unique(orders).begin(), orders.end());
    std::multimap<int, Order> kept;
    std::vector<Order> needed;
    for (Order order : orders) {
      if (is_implied(order, kept, length)) continue;
      if (order.from == order.to) {
        // A barrier drains all that came before it.
        order.after = (order.before + length - 1) % length;
        order.iterations = order.before == 0 ? 1 : 0;
      }
      kept.emplace(order.after, order);
      needed.push_back(order);
    }
    return needed;
  }

  Program& program_;
  const Options& options_;
  int any_gm_;
  std::vector<std::set<int>> aliases_;
  std::vector<std::vector<Instr>> before_;
  std::vector<std::vector<Instr>> before_fill_;  // follows the load's own waits, to pass them on
  std::vector<std::vector<Instr>> after_;
};

}  // namespace

void insert_sync(Program& program, const Options& options) { Synchronizer(program, options).run(); }

}  // namespace piton::compile
