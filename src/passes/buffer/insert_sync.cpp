#include "passes/buffer/insert_sync.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "support/stop.h"

namespace piton::passes {
namespace {

using namespace buffer;

constexpr int kNone = -1;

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
  std::vector<Accesses> arms = {};  // by site
  bool is_parallel = false;         // a loop that has not ordered its trips in GM
};

// The last node with one kind of access to a site.
struct Latest {
  int at = kNone;
  int resource = kNone;
  int by_another = kNone;  // the last that went through any other resource

  void note(int node, int through) {
    if (through != resource) by_another = at;
    std::tie(at, resource) = std::pair(node, through);
  }
  int without(int excluded) const { return excluded == resource ? by_another : at; }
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

// The orders of a block that are kept. Positions count its nodes, on through the iterations.
class KeptOrders {
 public:
  explicit KeptOrders(int length) : length_(length) {}

  void add(const Order& order) {
    Steps& steps = steps_[{order.from, order.to}];
    const int arrival = goal_of(order);
    const auto later = steps.lower_bound(order.after);
    if (later != steps.end() && later->second <= arrival) return;
    const auto added = steps.insert_or_assign(later, order.after, arrival);
    while (added != steps.begin() && std::prev(added)->second >= arrival)
      steps.erase(std::prev(added));
  }

  // Whether they lead from one end of `order` to the other.
  bool imply(const Order& order) const {
    std::map<Unit, int> reached;  // from where on each unit is known to come later
    const auto reach = [&](Unit unit) {
      const auto own = reached.find(unit);
      const auto scalar = reached.find({unit.core, Pipe::Scalar});
      return std::min(own == reached.end() ? kNever : own->second,
                      scalar == reached.end() ? kNever : scalar->second);
    };
    if (order.from.pipe == Pipe::Scalar) reached[order.from] = order.after + 1;
    const int goal = goal_of(order);
    for (bool changed = true; std::exchange(changed, false) && reach(order.to) > goal;) {
      for (const auto& [units, steps] : steps_) {
        const int start = units.first == order.from ? order.after : reach(units.first);
        if (start >= goal) continue;
        const int arrival = first_arrival(steps, start);
        if (arrival > goal || arrival >= reach(units.second)) continue;
        reached[units.second] = arrival;
        changed = true;
      }
    }
    return reach(order.to) <= goal;
  }

  int goal_of(const Order& order) const { return order.before + order.iterations * length_; }

 private:
  static constexpr int kNever = std::numeric_limits<int>::max();
  // Arrivals by start, without those that another both follows and overtakes.
  using Steps = std::map<int, int>;

  int first_arrival(const Steps& steps, int start) const {
    const auto next = steps.lower_bound(start % length_);
    return start - start % length_ +
           std::min(next == steps.end() ? kNever : next->second, length_ + steps.begin()->second);
  }

  int length_;
  std::map<std::pair<Unit, Unit>, Steps> steps_;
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
      const bool works = instr.assigned.pipe != Pipe::Scalar && (instr.out || instr.is_transfer());
      if (options_.barrier_all && works)
        code.push_back(sync(Op::Barrier, {core_of(instr), Pipe::Scalar}, instr.loc));
    }
    program_.code = std::move(code);
  }

 private:
  static int core_of(const Instr& instr) { return std::countr_zero(instr.assigned.cores); }
  bool is_gm(int resource) const { return resource >= std::ssize(program_.buffers); }

  Access at_site(Access access) const {
    access.resource = sites_[access.resource];
    return access;
  }

  // An unrolled kernel has thousands of buffers at a few addresses. Those that take exactly the
  // same room are one site, named by the first of them, and only sites are compared.
  void find_aliases() {
    aliases_.resize(any_gm_ + 1);
    std::map<std::tuple<Space, int64_t, std::vector<int64_t>>, int> first_in;
    struct Extent {
      Space space;
      int64_t begin;
      int64_t end;
      int buffer;
      auto operator<=>(const Extent&) const = default;
    };
    std::vector<Extent> extents;
    for (int resource = 0; resource <= any_gm_; ++resource) {
      sites_.push_back(resource);
      aliases_[resource].insert(resource);
      if (is_gm(resource)) {
        aliases_[resource].insert(any_gm_);
        aliases_[any_gm_].insert(resource);
        continue;
      }
      const Buffer& buffer = program_.buffers[BufferId(resource)];
      if (buffer.addresses.empty()) continue;
      sites_.back() = first_in.try_emplace({buffer.space, buffer.bytes, buffer.addresses}, resource)
                          .first->second;
      if (sites_.back() != resource) continue;
      for (const int64_t address : buffer.addresses)
        extents.push_back({buffer.space, address, address + buffer.bytes, resource});
    }
    std::ranges::sort(extents);
    for (auto low = extents.begin(); low != extents.end(); ++low) {
      stop_point(program_.buffers[BufferId(low->buffer)].loc);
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
    const Pipe pipe = instr.attrs.pads ? lend_to_load(at) : instr.assigned.pipe;
    for (int core = 0; core < std::ssize(program_.cores); ++core) {
      if (!instr.runs_on(core)) continue;
      const auto note = [&](BufferId buffer, Pipe on, bool writes) {
        if (!buffer) return;
        const Space space = program_.buffers[buffer].space;
        if (!program_.orders_l0 || (space != Space::L0A && space != Space::L0B))
          found.insert({buffer.index, {core, on}, writes, instr.attrs.pads});
      };
      note(instr.out.buffer, pipe, true);
      note(instr.assigned.scratch, pipe, true);
      for (size_t i = 0; i < instr.ins.size(); ++i) {
        if (const auto reader = reader_of(instr, i)) note(instr.ins[i].buffer, *reader, false);
      }
      if (!instr.is_transfer()) continue;
      const int gm = !instr.attrs.origin
                         ? any_gm_
                         : static_cast<int>(program_.buffers.size()) + instr.attrs.origin.index;
      found.insert({gm, {core, pipe}, instr.op != Op::Load, false});
    }
    return found;
  }

  // A padding fill rarely runs, so it brings its own flags, and counts as the load's own write.
  Pipe lend_to_load(int at) {
    const Instr& fill = program_.code[at];
    const Instr& load = *std::find_if(program_.code.begin() + at, program_.code.end(),
                                      [](const Instr& instr) { return instr.op == Op::Load; });
    const Unit filler{core_of(fill), fill.assigned.pipe};
    const Unit loader{core_of(load), load.assigned.pipe};
    if (filler != loader) emit(loader, filler, 0, before_fill_[at], before_fill_[at], fill.loc);
    emit(filler, loader, 0, after_[at], after_[at], fill.loc);
    return load.assigned.pipe;
  }

  static Instr sync(Op op, Unit unit, Loc loc, FlagId flag = {}) {
    Instr instr{op};
    instr.attrs.flag = flag;
    instr.loc = loc;
    instr.assigned.pipe = unit.pipe;
    instr.assigned.cores = 1U << unit.core;
    return instr;
  }

  void emit(Unit from, Unit to, int preset, std::vector<Instr>& sets, std::vector<Instr>& waits,
            Loc loc) {
    if (is_implicit(from, to)) return;
    if (from == to) return waits.push_back(sync(Op::Barrier, to, loc));
    const FlagId flag = program_.flags.add({from, to, preset});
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
      stop_point(code[at].loc);
      Node node{at, at, accesses_of(at)};
      if (code[at].op == Op::Rotate) rotated.insert(code[at].out.buffer.index);
      while (code[at].op == Op::If || code[at].op == Op::Else || code[at].op == Op::Loop) {
        const Instr& opener = code[at++];
        const bool is_loop = opener.op == Op::Loop;
        node.is_parallel = is_loop && opener.attrs.parallel;
        const Accesses inside =
            sync_block(at, repeats || is_loop, is_loop ? node.is_parallel : gm_is_independent);
        node.accesses.insert(inside.begin(), inside.end());
        Accesses& arm = node.arms.emplace_back();
        for (const Access& access : inside) arm.insert(at_site(access));
      }
      node.last = at;
      if (node.accesses.empty()) continue;
      all.insert(node.accesses.begin(), node.accesses.end());
      nodes.push_back(std::move(node));
    }
    std::vector<Order> orders = find_orders(nodes, repeats, rotated, gm_is_independent);
    for (const Order& order : without_implied(std::move(orders), nodes)) {
      const int waiter = nodes[order.before].first;
      emit(order.from, order.to, order.iterations, after_[nodes[order.after].last], before_[waiter],
           code[waiter].loc);
    }
    return all;
  }

  // An inner block has already ordered its accesses against its own earlier runs, except that a
  // parallel loop has not done so in GM.
  bool is_ordered_inside(const Node& node, const Access& a, const Access& b) const {
    if (node.arms.empty() || (node.is_parallel && is_gm(a.resource))) return false;
    return node.arms.size() == 1 || !((node.arms[0].contains(a) && node.arms[1].contains(b)) ||
                                      (node.arms[1].contains(a) && node.arms[0].contains(b)));
  }

  // Of the orders into one node that differ only in where they start, the shortest implies the
  // rest, so only that one is listed.
  std::vector<Order> find_orders(const std::vector<Node>& nodes, bool repeats,
                                 const std::set<int>& rotated, bool gm_is_independent) const {
    std::map<std::tuple<int, Unit, Unit, int>, int> starts;
    std::map<int, std::map<Access, Latest>> latest;  // by site
    std::map<Access, int> latest_rotated;
    const auto order = [&](int at, const Access& earlier, int index, const Access& access,
                           int iterations) {
      const Node& node = nodes[index];
      if (iterations > 0 &&
          (at < index || (at == index && is_ordered_inside(node, earlier, at_site(access)))))
        return;
      // A wait for another core stops Scalar, and so all pipes.
      const Unit to{access.unit.core,
                    access.unit.core == earlier.unit.core ? access.unit.pipe : Pipe::Scalar};
      if (is_implicit(earlier.unit, to)) return;
      int& start = starts[{index, earlier.unit, to, iterations}];
      start = std::max(start, at);
    };
    const auto look_back = [&](int index, bool across_iterations) {
      for (const Access& access : nodes[index].accesses) {
        stop_point(program_.code[nodes[index].first].loc);
        const int own = access.resource;
        if (across_iterations && gm_is_independent && is_gm(own)) continue;
        for (const int alias : aliases_[sites_[own]]) {
          const auto seen = latest.find(alias);
          if (seen == latest.end()) continue;
          const bool alternates =
              across_iterations && alias == sites_[own] && rotated.contains(own);
          for (const auto& [earlier, last] : seen->second) {
            if (!conflict(earlier, access)) continue;
            order(alternates ? last.without(own) : last.at, earlier, index, access,
                  across_iterations ? 1 : 0);
            if (!alternates) continue;
            const auto same =
                latest_rotated.find({own, earlier.unit, earlier.writes, earlier.pads});
            if (same != latest_rotated.end())
              order(same->second, earlier, index, access, program_.buffers[BufferId(own)].copies);
          }
        }
      }
    };
    for (int index = 0; index < std::ssize(nodes); ++index) {
      look_back(index, false);
      for (const Access& access : nodes[index].accesses) {
        latest[sites_[access.resource]][at_site(access)].note(index, access.resource);
        if (rotated.contains(access.resource)) latest_rotated[access] = index;
      }
    }
    for (int index = 0; repeats && index < std::ssize(nodes); ++index) look_back(index, true);
    std::vector<Order> orders;
    for (const auto& [end, after] : starts) {
      const auto [before, from, to, iterations] = end;
      orders.push_back({after, from, before, to, iterations});
    }
    return orders;
  }

  bool conflict(const Access& earlier, const Access& later) const {
    if ((!earlier.writes && !later.writes) || (earlier.pads && earlier.unit == later.unit))
      return false;
    if (earlier.unit.core == later.unit.core || options_.order_gm_between_cores) return true;
    // The real compiler then leaves the workspace to the author's flags too.
    return !is_gm(earlier.resource) && !options_.as_vendor;
  }

  std::vector<Order> without_implied(std::vector<Order> orders,
                                     const std::vector<Node>& nodes) const {
    const auto length = static_cast<int>(nodes.size());
    KeptOrders kept(length);
    // Short ones first, and flags before barriers, as those are the likeliest to imply others.
    std::ranges::sort(orders, {}, [&](const Order& order) {
      return std::tuple(kept.goal_of(order) - order.after, order.from == order.to, order);
    });
    std::vector<Order> needed;
    for (Order order : orders) {
      stop_point(program_.code[nodes[order.before].first].loc);
      if (kept.imply(order)) continue;
      if (order.from == order.to) {
        // A barrier drains all that came before it.
        order.after = (order.before + length - 1) % length;
        order.iterations = order.before == 0 ? 1 : 0;
      }
      kept.add(order);
      needed.push_back(order);
    }
    return needed;
  }

  Program& program_;
  const Options& options_;
  int any_gm_;
  std::vector<int> sites_;              // of each resource
  std::vector<std::set<int>> aliases_;  // the sites that overlap each site
  std::vector<std::vector<Instr>> before_;
  std::vector<std::vector<Instr>> before_fill_;  // follows the load's own waits, to pass them on
  std::vector<std::vector<Instr>> after_;
};

}  // namespace

void insert_sync(Program& program, const Options& options) { Synchronizer(program, options).run(); }

}  // namespace piton::passes
