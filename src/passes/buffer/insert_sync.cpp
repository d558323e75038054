#include "passes/buffer/insert_sync.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "ir/buffer/nesting.h"
#include "passes/buffer/dependences.h"
#include "passes/buffer/resources.h"
#include "support/stop.h"

namespace piton::passes {
namespace {

using namespace buffer;

struct Access {
  Resource resource;
  Unit unit;
  bool writes;
  bool pads;  // it is the fill before a load, which counts as that load's own write
  auto operator<=>(const Access&) const = default;
};
using Accesses = std::set<Access>;

// One element of a block: an instruction, or a whole loop or branch.
struct Node {
  int first;  // the positions of its first and last instructions
  int last;
  Accesses accesses = {};
  // The accesses of a loop's body, or of each arm of a branch, by location and not by resource.
  std::vector<Accesses> arms = {};
  bool is_parallel = false;  // it is a loop whose iterations are not ordered in GM
};

// What the loops around a block mean for it.
struct Surroundings {
  bool repeats = false;            // the block is in a loop
  bool gm_is_independent = false;  // the innermost such loop is parallel
};

// The last node that makes one kind of access to a location. Several buffers may share the
// location.
class LastAccess {
 public:
  void note(int node, Resource through) {
    if (through != resource_) node_of_another_ = node_;
    node_ = node;
    resource_ = through;
  }

  int node() const { return node_; }
  // Returns the last node that used any resource but this one, or -1.
  int node_without(Resource excluded) const {
    return excluded == resource_ ? node_of_another_ : node_;
  }

 private:
  int node_ = -1;
  Resource resource_;
  int node_of_another_ = -1;
};

// Returns whether the hardware already orders these pipes: Scalar finishes an instruction before it
// issues the next, and the Cube works in order.
bool is_ordered_by_hardware(Unit from, Unit to) {
  return from.core == to.core &&
         (from.pipe == Pipe::Scalar || (from == to && from.pipe == Pipe::Cube));
}

Access by_location(const Resources& resources, Access access) {
  access.resource = resources.location_of(access.resource);
  return access;
}

// Finds the dependences between the nodes of one block. Of those that differ only in the node at
// which they start, the shortest implies the rest, so only that one is listed.
class DependenceFinder {
 public:
  // `rotated` holds the buffers that the block itself moves on to their next copy.
  DependenceFinder(const Program& program, const Options& options, const Resources& resources,
                   const std::vector<Node>& nodes, const std::set<Resource>& rotated)
      : program_(program),
        options_(options),
        resources_(resources),
        nodes_(nodes),
        rotated_(rotated) {}

  std::vector<Dependence> run(Surroundings around) {
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      for (const Access& access : nodes_[node].accesses) look_back(node, access, 0);
      for (const Access& access : nodes_[node].accesses) {
        const Access located = by_location(resources_, access);
        last_[located.resource][located].note(node, access.resource);
        if (rotated_.contains(access.resource)) last_rotated_[access] = node;
      }
    }
    for (int node = 0; around.repeats && node < std::ssize(nodes_); ++node) {
      for (const Access& access : nodes_[node].accesses) {
        if (!around.gm_is_independent || !resources_.is_gm(access.resource))
          look_back(node, access, 1);
      }
    }
    std::vector<Dependence> dependences;
    for (const auto& [end, after] : starts_) {
      const auto [before, from, to, iterations] = end;
      dependences.push_back({after, from, before, to, iterations});
    }
    return dependences;
  }

 private:
  bool conflict(const Access& earlier, const Access& later) const {
    if (!earlier.writes && !later.writes) return false;
    if (earlier.pads && earlier.unit == later.unit) return false;
    if (earlier.unit.core == later.unit.core || options_.order_gm_between_cores) return true;
    // The author's flags order the cores in GM. The real compiler leaves the workspace to them too.
    if (resources_.is_gm(earlier.resource)) return false;
    return !options_.as_vendor ||
           is_on_chip(program_.buffers[Resources::buffer_of(earlier.resource)].space);
  }

  // Returns whether a loop or a branch has already ordered two of its accesses, one from its last
  // run. It has, unless they are in different arms, or are GM accesses of a parallel loop.
  bool is_ordered_inside(const Node& node, const Access& a, const Access& b) const {
    if (node.arms.empty() || (node.is_parallel && resources_.is_gm(a.resource))) return false;
    if (node.arms.size() == 1) return true;
    return !(node.arms[0].contains(a) && node.arms[1].contains(b)) &&
           !(node.arms[1].contains(a) && node.arms[0].contains(b));
  }

  void add(int after, const Access& earlier, int before, const Access& later, int iterations) {
    if (iterations > 0) {
      // If the earlier node comes first in the block, the order within an iteration implies this.
      if (after < before) return;
      if (after == before &&
          is_ordered_inside(nodes_[before], earlier, by_location(resources_, later)))
        return;
    }
    // A wait for another core stops Scalar, and with it all the pipes.
    const bool crosses_cores = later.unit.core != earlier.unit.core;
    const Unit to{later.unit.core, crosses_cores ? Pipe::Scalar : later.unit.pipe};
    if (is_ordered_by_hardware(earlier.unit, to)) return;
    int& start = starts_[{before, earlier.unit, to, iterations}];
    start = std::max(start, after);
  }

  // Makes an access wait for those that it conflicts with, 0 or 1 iterations earlier.
  void look_back(int node, const Access& access, int iterations) {
    stop_point(program_.code[nodes_[node].first].loc);
    const Resource own = access.resource;
    for (const Resource location : resources_.overlapping(own)) {
      const auto seen = last_.find(location);
      if (seen == last_.end()) continue;
      // The last iteration used another copy of a rotated buffer, so the wait is for an earlier
      // one.
      const bool alternates =
          iterations > 0 && location == resources_.location_of(own) && rotated_.contains(own);
      for (const auto& [earlier, last] : seen->second) {
        if (!conflict(earlier, access)) continue;
        add(alternates ? last.node_without(own) : last.node(), earlier, node, access, iterations);
        if (!alternates) continue;
        const auto same = last_rotated_.find({own, earlier.unit, earlier.writes, earlier.pads});
        if (same == last_rotated_.end()) continue;
        add(same->second, earlier, node, access,
            program_.buffers[Resources::buffer_of(own)].copies);
      }
    }
  }

  const Program& program_;
  const Options& options_;
  const Resources& resources_;
  const std::vector<Node>& nodes_;
  const std::set<Resource>& rotated_;
  std::map<Resource, std::map<Access, LastAccess>> last_;  // by location
  std::map<Access, int> last_rotated_;                     // the last node with each such access
  // The node at which each dependence starts, by its other members.
  std::map<std::tuple<int, Unit, Unit, int>, int> starts_;
};

class Synchronizer {
 public:
  Synchronizer(Program& program, const Options& options)
      : program_(program),
        options_(options),
        nesting_(program.code),
        resources_(program),
        before_(program.code.size()),
        before_fill_(program.code.size()),
        after_(program.code.size()) {}

  void run() {
    sync_block(Nesting::kTopLevel, {});
    std::vector<Instr> code;
    const auto append = [&](std::vector<Instr>& more) {
      std::ranges::move(more, std::back_inserter(code));
    };
    for (size_t at = 0; at < program_.code.size(); ++at) {
      Instr& instr = program_.code[at];
      const bool works = instr.assigned.pipe != Pipe::Scalar && (instr.out || instr.is_transfer());
      if (options_.barrier_all && works)
        after_[at].push_back(sync_instr(Op::Barrier, {core_of(instr), Pipe::Scalar}, instr.loc));
      append(before_[at]);
      append(before_fill_[at]);
      code.push_back(std::move(instr));
      append(after_[at]);
    }
    program_.code = std::move(code);
  }

 private:
  static int core_of(const Instr& instr) { return std::countr_zero(instr.assigned.cores); }

  // Adds the instructions that order two pipes, unless the hardware does that.
  void order(Unit from, Unit to, int initial, std::vector<Instr>& sets, std::vector<Instr>& waits,
             Loc loc) {
    if (is_ordered_by_hardware(from, to)) return;
    if (from == to) return waits.push_back(sync_instr(Op::Barrier, to, loc));
    const FlagId flag = program_.flags.add({from, to, initial});
    sets.push_back(sync_instr(Op::SetFlag, from, loc, flag));
    waits.push_back(sync_instr(Op::WaitFlag, to, loc, flag));
  }

  // The fill that pads a load rarely runs, so it gets flags of its own that order it with the
  // load's pipe. For everything else it then counts as a write on that pipe, which this returns.
  Pipe order_fill_with_load(int at) {
    const Instr& fill = program_.code[at];
    const Instr& load =
        *std::ranges::find(program_.code.begin() + at, program_.code.end(), Op::Load, &Instr::op);
    const Unit filler{core_of(fill), fill.assigned.pipe};
    const Unit loader{core_of(load), load.assigned.pipe};
    if (filler != loader) order(loader, filler, 0, before_fill_[at], before_fill_[at], fill.loc);
    order(filler, loader, 0, after_[at], after_[at], fill.loc);
    return load.assigned.pipe;
  }

  Accesses accesses_of(int at) {
    const Instr& instr = program_.code[at];
    Accesses found;
    if (instr.op == Op::Declare || instr.op == Op::Rotate) return found;
    const Pipe pipe = instr.attrs.pads ? order_fill_with_load(at) : instr.assigned.pipe;
    for (int core = 0; core < std::ssize(program_.cores); ++core) {
      if (!instr.runs_on(core)) continue;
      const auto note = [&](BufferId buffer, Pipe on, bool writes) {
        if (!buffer) return;
        const Space space = program_.buffers[buffer].space;
        if (program_.orders_l0 && (space == Space::L0A || space == Space::L0B)) return;
        found.insert({Resources::of(buffer), {core, on}, writes, instr.attrs.pads});
      };
      note(instr.out.buffer, pipe, true);
      note(instr.assigned.scratch, pipe, true);
      for (size_t i = 0; i < instr.ins.size(); ++i) {
        if (const auto reader = reader_of(instr, i)) note(instr.ins[i].buffer, *reader, false);
      }
      if (instr.is_transfer())
        found.insert(
            {resources_.of(instr.attrs.origin), {core, pipe}, instr.op != Op::Load, false});
    }
    return found;
  }

  // Returns the node that starts at a position. If it is a loop or a branch, this orders its
  // inside.
  Node sync_node(int at, Surroundings around) {
    Node node{at, at, accesses_of(at)};
    const Instr& instr = program_.code[at];
    if (instr.op == Op::Loop) {
      node.is_parallel = instr.attrs.parallel;
      around = {.repeats = true, .gm_is_independent = node.is_parallel};
    }
    while (program_.code[node.last].starts_block()) {
      const BlockId block = nesting_.opened_by(node.last);
      const Accesses inside = sync_block(block, around);
      node.accesses.insert(inside.begin(), inside.end());
      Accesses& arm = node.arms.emplace_back();
      for (const Access& access : inside) arm.insert(by_location(resources_, access));
      node.last = nesting_[block].end;
    }
    return node;
  }

  // Orders the accesses within a block, and returns them all.
  Accesses sync_block(BlockId block, Surroundings around) {
    std::vector<Node> nodes;
    std::vector<Loc> lines;
    std::set<Resource> rotated;
    Accesses all;
    for (int at = nesting_[block].begin; at < nesting_[block].end; ++at) {
      const Instr& instr = program_.code[at];
      stop_point(instr.loc);
      if (instr.op == Op::Rotate) rotated.insert(Resources::of(instr.out.buffer));
      Node node = sync_node(at, around);
      at = node.last;
      if (node.accesses.empty()) continue;
      all.insert(node.accesses.begin(), node.accesses.end());
      nodes.push_back(std::move(node));
      lines.push_back(instr.loc);
    }
    std::vector<Dependence> found =
        DependenceFinder(program_, options_, resources_, nodes, rotated).run(around);
    for (const Dependence& each : without_implied(std::move(found), lines)) {
      order(each.from, each.to, each.iterations, after_[nodes[each.after].last],
            before_[nodes[each.before].first], lines[each.before]);
    }
    return all;
  }

  Program& program_;
  const Options& options_;
  const Nesting nesting_;
  const Resources resources_;
  // These hold the new instructions, by the position of the old one that they stand beside. A
  // fill's own flag comes after the waits that it makes on behalf of its load, so as to pass them
  // on.
  std::vector<std::vector<Instr>> before_;
  std::vector<std::vector<Instr>> before_fill_;
  std::vector<std::vector<Instr>> after_;
};

}  // namespace

void insert_sync(Program& program, const Options& options) { Synchronizer(program, options).run(); }

}  // namespace piton::passes
