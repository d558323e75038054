// This file executes SWFT's instructions that sort and merge records. The largest key comes first,
// and records with equal keys keep their order.
#include <algorithm>
#include <cmath>
#include <limits>

#include "execute/strided.h"
#include "execute/tile_work.h"
#include "support/error.h"

namespace piton::execute {
namespace {

using namespace buffer;

struct RecordType {
  DType dtype;

  int64_t bytes() const { return kRecordElements * byte_size(dtype); }
  // Returns a record's key. NaN becomes minus infinity, so that it sorts last.
  float key(const std::byte* record) const {
    const int64_t size = byte_size(dtype);
    const float key = decode_float(read_integer(record + kRecordKey * size, size), dtype);
    return std::isnan(key) ? -std::numeric_limits<float>::infinity() : key;
  }
};

int64_t records_in(const Operand& view) { return element_count(view.shape) / kRecordElements; }

TileWork sort_runs(const Layout& layout, const Instr& instr) {
  return [out = layout.place(instr.out, instr.loc), in = layout.place(instr.ins[0], instr.loc),
          type = RecordType{instr.out.dtype}, count = records_in(instr.out),
          run = instr.attrs.run_length](Machine& machine) {
    std::vector<std::pair<float, int64_t>> order(run);
    const std::byte* from = machine.at(in);
    for (int64_t first = 0; first < count; first += run) {
      for (int64_t i = first; i < first + run; ++i)
        order[i - first] = {-type.key(from + i * type.bytes()), i};
      std::ranges::sort(order);
      for (int64_t i = 0; i < run; ++i) {
        std::memcpy(machine.at(out) + (first + i) * type.bytes(),
                    from + order[i].second * type.bytes(), type.bytes());
      }
    }
  };
}

struct SortedList {
  Place place;
  RegId length_reg;
  int64_t capacity;
};

struct Cursor {
  const std::byte* next;
  int64_t left;
};

// Merges sorted lists, and returns the end of what it wrote. With `stops_early` it stops as soon as
// any list is exhausted.
std::byte* merge_into(std::byte* to, std::vector<Cursor> lists, RecordType type, bool stops_early) {
  std::erase_if(lists, [](const Cursor& list) { return list.left == 0; });
  while (!lists.empty()) {
    const auto best = std::ranges::max_element(
        lists, {}, [&](const Cursor& list) { return type.key(list.next); });
    to = std::copy_n(best->next, type.bytes(), to);
    best->next += type.bytes();
    if (--best->left > 0) continue;
    if (stops_early) break;
    lists.erase(best);
  }
  return to;
}

// Each repeat merges the next records of each list. The unused end of the output is zeroed.
TileWork merge(const Layout& layout, const Instr& instr) {
  std::vector<SortedList> lists;
  for (size_t i = 0; i < instr.ins.size(); i += 2) {
    lists.push_back(
        {layout.place(instr.ins[i], instr.loc), instr.ins[i + 1].reg, records_in(instr.ins[i])});
  }
  return [lists, out = layout.place(instr.out, instr.loc), instr = &instr](Machine& machine) {
    const RecordType type{instr->out.dtype};
    const int64_t repeats = instr->attrs.repeats;
    std::byte* to = machine.at(out);
    std::memset(to, 0, records_in(instr->out) * type.bytes());
    int64_t room = records_in(instr->out);
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
      std::vector<Cursor> cursors;
      for (const SortedList& list : lists) {
        const int64_t length = machine.reg(list.length_reg);
        room -= length;
        if (length < 0 || length * repeats > list.capacity || room < 0) {
          fail(Fault::Memory, instr->loc, "program ", machine.program_id(), " merges ",
               length * repeats, " records of a list that holds ", list.capacity);
        }
        cursors.push_back({machine.at(list.place) + repeat * length * type.bytes(), length});
      }
      to = merge_into(to, std::move(cursors), type, instr->attrs.stops_early);
    }
  };
}

}  // namespace

TileWork decode_records(Layout& layout, const Instr& instr) {
  return instr.op == Op::Merge ? merge(layout, instr) : sort_runs(layout, instr);
}

}  // namespace piton::execute
