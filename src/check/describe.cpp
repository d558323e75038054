#include "check/describe.h"

#include <algorithm>

namespace piton::check {
namespace {

using buffer::Instr;
using buffer::Op;

std::string at(Loc loc, Loc from) {
  return loc.file == from.file ? cat("on line ", loc.line) : cat("at ", loc.file, ':', loc.line);
}

// Returns the access at whose line a race is reported: the read-modify-write of a store with a
// discrete mask if there is one, and otherwise one that writes.
const Instr& access_to_report(const Instr& first, const Instr& second) {
  if (first.attrs.only_to_merge || second.attrs.only_to_merge)
    return first.attrs.only_to_merge ? first : second;
  return second.op == Op::Load ? first : second;
}

// Says what an access does to the element, and on which line. `before` is the other access of the
// race if the message has already named it, and otherwise null.
std::string describe_access(const Instr& instr, const Instr* before, Loc from) {
  std::string_view verb = "updates it";
  if (instr.op == Op::Load)
    verb = instr.attrs.only_to_merge ? "writes its old value back" : "loads it";
  if (instr.op == Op::Store)
    verb = before != nullptr && before->op == Op::Store ? "stores another value" : "stores to it";
  return cat(verb, ' ', at(instr.loc, from));
}

std::string explain_merge(const buffer::Program& program) {
  std::string_view fix = "Keep the tiles apart, or pass enable_sync_block_lock=True";
  if (program.shares_merge_lock) {
    fix = "Its lock orders it only with other such stores: keep the tiles apart";
  } else if (program.locks_merges) {
    fix =
        "The lock of enable_sync_block_lock orders a store only with itself: keep the tiles apart";
  }
  return cat(
      "That store masks the element off, but its mask is not a box, so the real compiler's "
      "lowering reads the whole tile and writes all of it back. ",
      fix);
}

// Explains why two accesses within one program are unordered, and how to fix that.
std::string explain_within(const buffer::Program& program, const CoreRace& race) {
  const CoreId one = race.earlier.epoch.core;
  const CoreId other = race.later.epoch.core;
  const ParamId first = race.earlier.instr->attrs.origin;
  const ParamId second = race.later.instr->attrs.origin;
  if (one != other && one.kind == other.kind) {
    if (!program.splits_subtiles)
      return "Nothing orders the Vector cores: give each its own elements, or put "
             "sync_block_all(\"all_sub_vector\", ...) between the accesses";
    return "The real compiler's lowering gives each Vector core half of every tile and does not "
           "order the two, so a chip can give other values than a plain run does here. Keep the "
           "accesses apart, or pass enable_auto_bind_sub_block=False";
  }
  if (one != other && !program.orders_cores)
    return "With disable_auto_inject_block_sync=True, only your own flags order the two cores: add "
           "sync_block_set and sync_block_wait";
  if (first != second && first && second) {
    return cat(
        "The arguments ", program.params[first].name, " and ", program.params[second].name,
        " overlap, but the real compiler's lowering takes arguments to be apart and does not "
        "order them. Make both accesses through one argument, or pass a copy");
  }
  return "The iterations of a `parallel` loop are not ordered in GM: loop over `range` instead";
}

}  // namespace

std::string Describer::program_name(int64_t block) const {
  return cat("program ", execute::program_id(grid, block));
}

std::string Describer::element(ParamId origin, int64_t address, int64_t bytes) const {
  for (const auto& [param, span] : spans) {
    if (!origin && execute::Storage{span.first, span.second}.holds(address, 1)) origin = param;
  }
  if (origin) return cat(program.params[origin].name, '[', (address - args[origin]) / bytes, ']');
  const auto after = std::ranges::upper_bound(storages, address);
  if (after == storages.begin()) return "an address in no npu tensor";
  return cat("element ", (address - *std::prev(after)) / bytes,
             " of a tensor that is not an argument");
}

std::string Describer::source(const Site& site, int64_t address) const {
  if (site.kind == Site::UnwrittenMemory) {
    return cat("memory that was never written: this load read ",
               element(site.origin, address, site.element_bytes));
  }
  if (site.kind == Site::FreshBuffer) return "a part of this buffer that was never written";
  if (site.kind == Site::OutsideShape) {
    return "lanes outside the shape that this block pointer declares. Add their axis to "
           "`boundary_check`, or correct the shape";
  }
  if (site.kind == Site::ZeroDivisor)
    return "this integer division by zero. It gives 0 here, but Triton leaves it undefined";
  return cat("lanes that this load", !site.origin ? "" : " from ",
             !site.origin ? "" : program.params[site.origin].name,
             " masks off. They are zero here, but not on every toolchain: give the load `other=`, "
             "or `padding_option=` for a block pointer");
}

std::string Describer::sink(const Site& site, Loc from, int64_t address) const {
  const std::string where = at(site.loc, from);
  if (site.kind == Site::Control) return cat("branches or loops, ", where, ", on a value");
  const std::string place = cat(element(site.origin, address, site.element_bytes), ", ", where);
  switch (site.kind) {
    case Site::StoredValue: return cat("stores to ", place, ", a value");
    case Site::AtomicValue: return cat("updates ", place, ", with a value");
    case Site::Address: return cat("accesses ", place, ", through an address");
    default: return cat("accesses ", place, ", under a mask");
  }
}

Error Describer::race(int64_t address, ProgramAccess one, ProgramAccess other) const {
  // Which access came first depends on the threads, so the message names them in block order.
  if (one.block > other.block) std::swap(one, other);
  const Instr& writer = access_to_report(*one.instr, *other.instr);
  return {Fault::Race, writer.loc,
          cat("race on ", element(writer.attrs.origin, address, byte_size(writer.attrs.gm_dtype)),
              ": ", program_name(one.block), ' ', describe_access(*one.instr, nullptr, writer.loc),
              ", and ", program_name(other.block), ' ',
              describe_access(*other.instr, one.instr, writer.loc), ". ",
              writer.attrs.only_to_merge
                  ? explain_merge(program)
                  : "Programs run in no fixed order: give each its own elements, use atomics, or "
                    "split the launch")};
}

Error Describer::race(int64_t block, const CoreRace& race) const {
  const auto who = [&](const CoreAccess& access) {
    const auto [kind, instance] = access.epoch.core;
    const buffer::CoreUse& core = program.cores[kind];
    return cat(core.name, core.instances > 1 ? cat(instance) : "", '.', name(access.epoch.pipe));
  };
  const Instr& first = *race.earlier.instr;
  const Instr& second = *race.later.instr;
  if (!second.is_transfer()) {
    return {Fault::Race, second.loc,
            cat("race within ", program_name(block),
                " on a tile that is handed over through the workspace: ", who(race.earlier),
                " moves it ", at(first.loc, second.loc), ", and ", who(race.later), ' ',
                at(second.loc, second.loc), ". ", explain_within(program, race))};
  }
  const Instr& writer = access_to_report(first, second);
  return {
      Fault::Race, writer.loc,
      cat("race on ", element(writer.attrs.origin, race.address, byte_size(writer.attrs.gm_dtype)),
          " within ", program_name(block), ": ", who(race.earlier), ' ',
          describe_access(first, nullptr, writer.loc), ", and ", who(race.later), ' ',
          describe_access(second, &first, writer.loc), ". ", explain_within(program, race))};
}

}  // namespace piton::check
