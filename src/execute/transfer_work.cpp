// Loads, stores and atomics. Every byte of GM that they touch is first checked against a storage.
//
// A transfer is a set of pieces, one for each position on its irregular axes, and each piece is the
// same strided box. A piece that lies inside its storage and needs no mask moves row by row. Any
// other is walked lane by lane, so that only the lanes that the source asks for can fault. Under
// `--check`, the masked-off lanes that a chip would touch are checked too.
#include <algorithm>
#include <utility>

#include "execute/strided.h"
#include "execute/tile_work.h"
#include "ir/buffer/loops.h"
#include "support/error.h"

namespace piton::execute {
namespace {

using namespace buffer;

// Byte offsets, or byte strides, in everything that a transfer walks together.
struct Offsets {
  int64_t gm = 0;
  int64_t tile = 0;
  int64_t mask = 0;
  int64_t dense = 0;  // in a dense tile of the same shape: an atomic's result and expected value

  // GM addresses are the kernel's own, so they may wrap.
  Offsets plus(const Offsets& step, int64_t times = 1) const {
    const auto moved =
        static_cast<uint64_t>(gm) + static_cast<uint64_t>(step.gm) * static_cast<uint64_t>(times);
    return {static_cast<int64_t>(moved), tile + step.tile * times, mask + step.mask * times,
            dense + step.dense * times};
  }
  bool operator==(const Offsets&) const = default;
};

struct Level {
  int64_t extent;
  Offsets step;
};

struct AxisPlan {
  int64_t extent;
  RegId stride_reg;
  RegId begin_reg;
  RegId end_reg;
  Offsets step;
  bool is_irregular;
};

struct TermPlan {
  Place place;
  int64_t size;
  RegId scale_reg;
  Shape strides;
};

struct Plan {
  const Instr* instr;
  int64_t size;
  RegId base_reg;
  Place tile;
  Place mask;
  Place expected;
  Place result;
  bool has_mask;
  bool polls;
  std::vector<AxisPlan> axes;
  std::vector<TermPlan> terms;
  const simd::Kernels* kernels;
  simd::RowKernel combine;
  Place staging;  // room for one row of an atomic's old values
  bool moves = true;
};

// One execution of a transfer.
class Mover {
 public:
  Mover(const Plan& plan, Machine& machine)
      : plan_(plan),
        instr_(*plan.instr),
        machine_(machine),
        launch_(*machine.launch),
        tile_(machine.at(plan.tile)),
        mask_(plan.has_mask ? machine.at(plan.mask) : nullptr),
        first_{machine.reg(plan.base_reg)} {
    if (instr_.attrs.origin) storage_ = &launch_.arguments[instr_.attrs.origin];
    if (launch_.watcher != nullptr) open_watch();
    resolve_box();
  }

  void run() {
    const bool leaves_lanes = instr_.op == Op::Atomic
                                  ? static_cast<bool>(instr_.out) && (is_cut_ || plan_.has_mask)
                                  : instr_.op == Op::Load && is_cut_ && instr_.attrs.zero_fills;
    // Lanes that nothing defines still get one fixed value, so that results repeat.
    if (leaves_lanes && plan_.moves)
      std::memset(machine_.at(plan_.result), 0, element_count(instr_.out.shape) * plan_.size);
    if (launch_.traces) begin_trace();
    if (!is_empty_) plan_.terms.empty() ? move_piece(first_) : move_pieces(0, first_);
    if (instr_.attrs.reads_whole_rows && is_cut_ && !launch_.masked_bounds.empty())
      check_whole_rows(0, {machine_.reg(plan_.base_reg)});
    machine_.changed_gm |= changed_;
    if (launch_.traces) end_trace();
  }

 private:
  void open_watch() {
    watch_ = launch_.watcher->open(machine_, instr_);
    checks_masked_ = instr_.attrs.touches_masked && !launch_.masked_bounds.empty();
    if (!checks_masked_ || !instr_.attrs.only_to_merge) return;
    // A store keeps only the masked-off lanes of this read, so those are what the watcher sees.
    is_inverted_ = true;
    if (instr_.attrs.origin) storage_ = &launch_.masked_bounds[instr_.attrs.origin];
  }

  void resolve_box() {
    for (size_t axis = 0; axis < plan_.axes.size(); ++axis) {
      const AxisPlan& about = plan_.axes[axis];
      const int64_t begin = std::max<int64_t>(machine_.reg(about.begin_reg), 0);
      const int64_t end = std::min(machine_.reg(about.end_reg), about.extent);
      is_cut_ |= begin > 0 || end < about.extent;
      is_empty_ |= begin >= end;
      if (is_empty_) return;
      Level level{end - begin, about.step};
      level.step.gm = machine_.reg(about.stride_reg);
      first_ = first_.plus(level.step, begin);
      position_[axis] = begin;
      if (about.is_irregular) {
        irregular_[irregular_count_++] = {axis, level};
      } else if (level.extent > 1) {
        add_level(level);
      }
    }
    if (depth_ == 0) levels_[depth_++] = {1, {plan_.size, plan_.size, 0, plan_.size}};
    for (size_t i = 0; i < depth_; ++i) {
      constexpr int64_t kFar = int64_t{1} << 42;
      const int64_t stride = levels_[i].step.gm;
      is_wild_ |= stride > kFar || stride < -kFar;
      if (!is_wild_) (stride < 0 ? low_ : high_) += (levels_[i].extent - 1) * stride;
    }
  }

  void add_level(const Level& level) {
    if (depth_ > 0 && levels_[depth_ - 1].step == Offsets{}.plus(level.step, level.extent)) {
      levels_[depth_ - 1] = {levels_[depth_ - 1].extent * level.extent, level.step};
    } else {
      levels_[depth_++] = level;
    }
  }

  void move_pieces(size_t loop, Offsets at) {
    if (loop == irregular_count_) {
      for (const TermPlan& term : plan_.terms)
        at = at.plus({machine_.reg(term.scale_reg)}, read_integer(index_of(term), term.size));
      return move_piece(at);
    }
    const auto& [axis, level] = irregular_[loop];
    if (loop + 1 == irregular_count_ && levels_[0].extent == 1 && instr_.op != Op::Atomic)
      return move_elements(at, axis, level);
    for (int64_t i = 0; i < level.extent; ++i, ++position_[axis])
      move_pieces(loop + 1, at.plus(level.step, i));
    position_[axis] -= level.extent;
  }

  const std::byte* index_of(const TermPlan& term) const {
    const std::byte* index = machine_.at(term.place);
    for (size_t i = 0; i < irregular_count_; ++i)
      index += position_[irregular_[i].first] * term.strides[irregular_[i].first];
    return index;
  }

  // A row of pieces of one element each. Their addresses come first, so that cache misses overlap.
  void move_elements(const Offsets& row, size_t axis, const Level& along) {
    std::array<int64_t, 64> addresses;
    for (int64_t first = 0; first < along.extent; first += std::ssize(addresses)) {
      const int64_t count = std::min(std::ssize(addresses), along.extent - first);
      for (int64_t i = 0; i < count; ++i) addresses[i] = row.plus(along.step, first + i).gm;
      for (const TermPlan& term : plan_.terms) {
        const Offsets scale{machine_.reg(term.scale_reg)};
        const int64_t stride = term.strides[axis];
        const std::byte* index = index_of(term) + first * stride;
        for (int64_t i = 0; i < count; ++i, index += stride)
          addresses[i] = Offsets{addresses[i]}.plus(scale, read_integer(index, term.size)).gm;
      }
      for (int64_t i = 0; i < count && plan_.moves; ++i)
        __builtin_prefetch(host_pointer(addresses[i]));
      for (int64_t i = 0; i < count; ++i) {
        const int64_t lane = first + i;
        move_element(
            {addresses[i], row.tile + lane * along.step.tile, row.mask + lane * along.step.mask});
      }
    }
  }

  void move_element(const Offsets& at) {
    const int64_t size = plan_.size;
    if (watch_ || storage_ == nullptr || !storage_->holds(at.gm, size)) return move_piece(at);
    const bool is_load = instr_.op == Op::Load;
    if (plan_.moves && (is_load || is_asked(at))) {
      std::byte* gm = host_pointer(at.gm);
      with_size(size, [&](auto element) {
        std::memcpy(is_load ? tile_ + at.tile : gm, is_load ? gm : tile_ + at.tile, sizeof element);
      });
      changed_ |= !is_load;
    }
    if (launch_.traces) trace_piece(at, true);
  }

  // The storage that an access must lie in: its argument's, or else whichever holds it.
  bool is_inside(int64_t address, int64_t length) {
    if (storage_ != nullptr && storage_->holds(address, length)) return true;
    if (instr_.attrs.origin) return false;
    const auto after = std::ranges::upper_bound(launch_.storages, address, {}, &Storage::host);
    if (after == launch_.storages.begin()) return false;
    storage_ = &*(after - 1);
    return storage_->holds(address, length);
  }

  template <class Visit>
  void for_each_row(size_t level, const Offsets& at, const Visit& visit) {
    if (level + 1 == depth_) return visit(at);
    const Level outer = levels_[level];
    const bool is_last = level + 2 == depth_;
    for (int64_t i = 0; i < outer.extent; ++i) {
      is_last ? visit(at.plus(outer.step, i))
              : for_each_row(level + 1, at.plus(outer.step, i), visit);
    }
  }

  bool is_skipped() const { return !plan_.moves && !(watch_ && launch_.watches_skipped_transfers); }

  void move_piece(const Offsets& at) {
    const Level along = levels_[depth_ - 1];
    const bool is_whole = !is_wild_ && is_inside(at.plus({low_}).gm, high_ - low_ + plan_.size);
    const bool moves_all = is_whole && (mask_ == nullptr || (instr_.op == Op::Load && !watch_));
    const bool is_contiguous =
        along.extent > 1 && along.step.gm == plan_.size && along.step.tile == plan_.size;
    if (is_skipped() && is_whole) {
      // There is nothing to move, and no lane can fault.
    } else if (moves_all && is_contiguous && depth_ <= 2 && instr_.op != Op::Atomic && !watch_) {
      move_rows(at, depth_ == 2 ? levels_[0] : Level{1, {}}, along.extent * plan_.size);
    } else if (moves_all) {
      for_each_row(0, at, [&](const Offsets& row) { move_line(row, along.step, along.extent); });
    } else {
      for_each_row(0, at, [&](const Offsets& row) { move_lanes(row, along, is_whole); });
    }
    if (launch_.traces) trace_piece(at, is_whole);
  }

  void move_rows(const Offsets& at, const Level& down, int64_t bytes) {
    const auto copy = plan_.kernels->copy_rows;
    if (instr_.op == Op::Load)
      return copy(tile_ + at.tile, down.step.tile, host_pointer(at.gm), down.step.gm, bytes,
                  down.extent);
    copy(host_pointer(at.gm), down.step.gm, tile_ + at.tile, down.step.tile, bytes, down.extent);
    changed_ = true;
  }

  bool is_asked(const Offsets& lane) const {
    return mask_ == nullptr || (mask_[lane.mask] != std::byte{}) != is_inverted_;
  }

  void move_lanes(const Offsets& row, const Level& along, bool is_whole) {
    for (int64_t i = 0; i < along.extent;) {
      const Offsets lane = row.plus(along.step, i);
      int64_t run = 1;
      if (is_asked(lane) && (is_whole || is_inside(lane.gm, plan_.size))) {
        while (is_whole && i + run < along.extent && is_asked(lane.plus(along.step, run))) ++run;
        move_line(lane, along.step, run);
      } else {
        if (has_ignored_mask() && !is_asked(lane))
          check_ignored(lane);
        else if (!is_whole && !instr_.attrs.only_to_merge)
          is_asked(lane) ? report_stray(lane.gm) : check_masked_off(lane.gm);
        if (is_inverted_ && is_asked(lane)) check_masked_off(lane.gm);
        if (instr_.op == Op::Load) std::memset(tile_ + lane.tile, 0, plan_.size);
      }
      i += run;
    }
  }

  void move_line(Offsets at, const Offsets& step, int64_t count) {
    if (is_skipped()) return;
    if (!watch_) return move_run(at, step, count);
    for (int64_t lanes = 0; count > 0; count -= lanes, at = at.plus(step, lanes)) {
      lanes = watch_->before({at.gm, step.gm, count, tile_ + at.tile, step.tile});
      if (plan_.moves) move_run(at, step, lanes);
    }
  }

  void move_run(const Offsets& at, const Offsets& step, int64_t count) {
    const int64_t size = plan_.size;
    if (instr_.op == Op::Load)
      return copy_line(tile_ + at.tile, step.tile, host_pointer(at.gm), step.gm, count, size);
    if (instr_.op == Op::Store) {
      changed_ = true;
      return copy_line(host_pointer(at.gm), step.gm, tile_ + at.tile, step.tile, count, size);
    }
    // Lanes of a contiguous line cannot meet, so it is updated at once.
    const bool is_contiguous = step.gm == size && step.tile == size && step.dense == size &&
                               !instr_.ins[Transfer::kExpected];
    const int64_t run = is_contiguous ? count : 1;
    for (int64_t i = 0; i < count; i += run) update(at.plus(step, i), run);
  }

  void update(const Offsets& at, int64_t count) {
    const int64_t bytes = count * plan_.size;
    std::byte* target = host_pointer(at.gm);
    std::byte* old = instr_.out ? machine_.at(plan_.result) + at.dense : machine_.at(plan_.staging);
    std::memcpy(old, target, bytes);
    const AtomicKind kind = instr_.attrs.mode;
    if (kind == AtomicKind::Combine) {
      plan_.combine({target, {old, tile_ + at.tile}, count});
    } else if (kind == AtomicKind::Exchange ||
               std::memcmp(old, machine_.at(plan_.expected) + at.dense, bytes) == 0) {
      std::memcpy(target, tile_ + at.tile, bytes);
    }
    changed_ = changed_ || std::memcmp(old, target, bytes) != 0;
  }

  // `bounds` are those of the access's argument, and null if that is not known.
  std::string describe_stray(int64_t address, const Storage* bounds) const {
    const char* verb = instr_.op == Op::Atomic                                ? " updates "
                       : instr_.op == Op::Store || instr_.attrs.only_to_merge ? " stores to "
                                                                              : " loads ";
    const std::string who = cat("program ", machine_.program_id(), verb);
    if (bounds == nullptr) {
      const bool is_held = storage_ != nullptr && storage_->holds(address, plan_.size);
      return who +
             (is_held ? "a tensor that is no argument" : "an address that is in no npu tensor");
    }
    const auto element = [&](int64_t at) {
      return Offsets{at}
                 .plus({launch_.registers[param_register(instr_.attrs.origin).index]}, -1)
                 .gm /
             plan_.size;
    };
    const std::string& argument = launch_.program->params[instr_.attrs.origin].name;
    if (bounds->holds(address, plan_.size)) return cat(who, argument, '[', element(address), ']');
    if (bounds->bytes == 0)
      return cat(who, argument, '[', element(address), "], but that tensor is empty");
    return cat(who, argument, '[', element(address), "], outside its tensor's memory (offsets ",
               element(bounds->host), " to ", element(bounds->host + bounds->bytes) - 1, ')');
  }

  void note_stray(int64_t address, const Storage* bounds, Stray::Kind kind) {
    if (std::exchange(has_strayed_[static_cast<size_t>(kind)], true)) return;
    const bool is_store = instr_.op != Op::Load || instr_.attrs.only_to_merge;
    const std::scoped_lock lock(launch_.mutex);
    const auto known = std::ranges::find_if(launch_.strays, [&](const Stray& stray) {
      return stray.loc == instr_.loc && stray.is_store == is_store && stray.kind == kind;
    });
    if (known != launch_.strays.end() && known->block <= machine_.block) return;
    (known == launch_.strays.end() ? launch_.strays.emplace_back() : *known) = {
        machine_.block, instr_.loc, is_store, kind, describe_stray(address, bounds)};
  }

  void report_stray(int64_t address) {
    const Storage* bounds = !instr_.attrs.origin ? nullptr : storage_;
    if (instr_.op != Op::Load && !instr_.attrs.may_stray)
      fail(Fault::Memory, instr_.loc, describe_stray(address, bounds));
    note_stray(address, bounds, Stray::Kind::asked);
  }

  void check_masked_off(int64_t address) {
    if (!checks_masked_) return;
    check_discarded(address,
                    plan_.axes.empty() ? Stray::Kind::masked_scalar : Stray::Kind::masked_lane);
  }

  // On a chip, an atomic whose mask is a scalar takes place whatever that is.
  bool has_ignored_mask() const {
    return checks_masked_ && instr_.op == Op::Atomic && Transfer(instr_).mask().is_register();
  }

  void check_ignored(const Offsets& lane) {
    const bool is_neutral = instr_.attrs.mode == AtomicKind::Combine &&
                            (instr_.attrs.math == MathOp::Add || instr_.attrs.math == MathOp::Or ||
                             instr_.attrs.math == MathOp::Xor) &&
                            read_integer(tile_ + lane.tile, plan_.size) == 0;
    if (is_neutral) return check_discarded(lane.gm, Stray::Kind::masked_atomic);
    const auto is_known = static_cast<bool>(instr_.attrs.origin);
    note_stray(lane.gm, is_known ? &launch_.masked_bounds[instr_.attrs.origin] : nullptr,
               Stray::Kind::masked_atomic);
  }

  // A masked-off lane's value is discarded, so it may lie anywhere in the storage.
  void check_discarded(int64_t address, Stray::Kind kind) {
    const Storage* bounds =
        !instr_.attrs.origin ? nullptr : &launch_.masked_bounds[instr_.attrs.origin];
    if (bounds == nullptr ? !is_inside(address, plan_.size) : !bounds->holds(address, plan_.size))
      note_stray(address, bounds, kind);
  }

  // Checks both ends of each row that a gather reads, as if its regular axes had no bounds.
  void check_whole_rows(size_t axis, Offsets at) {
    if (axis == plan_.axes.size()) {
      for (const TermPlan& term : plan_.terms) {
        const std::byte* index = machine_.at(term.place);
        for (size_t i = 0; i < axis; ++i) index += position_[i] * term.strides[i];
        at = at.plus({machine_.reg(term.scale_reg)}, read_integer(index, term.size));
      }
      return check_discarded(at.gm, Stray::Kind::rest_of_row);
    }
    const AxisPlan& about = plan_.axes[axis];
    const auto visit = [&](int64_t i) {
      position_[axis] = i;
      check_whole_rows(axis + 1, at.plus({machine_.reg(about.stride_reg)}, i));
    };
    if (!about.is_irregular) {
      visit(0);
      return visit(about.extent - 1);
    }
    const int64_t end = std::min(machine_.reg(about.end_reg), about.extent);
    for (int64_t i = std::max<int64_t>(machine_.reg(about.begin_reg), 0); i < end; ++i) visit(i);
  }

  void begin_trace() {
    std::vector<Word>& trace = machine_.trace;

    header_ = trace.size();
    if (is_empty_) {
      trace.resize(header_ + Footprint::kHeaderWords);
      return;
    }
    const Level& along = levels_[depth_ - 1];
    const bool is_contiguous = along.step.gm == plan_.size;
    size_t loops = depth_ - (is_contiguous ? 1 : 0);
    Word row_bytes = (is_contiguous ? along.extent : 1) * plan_.size;
    while (instr_.attrs.is_fractal && loops > 0 && levels_[loops - 1].step.gm == row_bytes)
      row_bytes *= levels_[--loops].extent;
    for (const Word word : {Word{0}, row_bytes, static_cast<Word>(loops), Word{0}})
      trace.push_back(word);
    for (size_t i = 0; i < loops; ++i) {
      trace.push_back(levels_[i].extent);
      trace.push_back(is_wild_ ? 0 : levels_[i].step.gm);
    }
  }

  void trace_piece(const Offsets& at, bool is_whole) {
    // What lies partly outside all tensors still takes time, but has no place in L2.
    machine_.trace.push_back(is_whole ? storage_->device + (at.gm - storage_->host)
                                      : Footprint::kNowhere);
    ++pieces_;
    const Level along = levels_[depth_ - 1];
    if (mask_ == nullptr) {
      int64_t lanes = 1;
      for (size_t i = 0; i < depth_; ++i) lanes *= levels_[i].extent;
      asked_ += lanes;
      return;
    }
    for_each_row(0, at, [&](const Offsets& row) {
      for (int64_t i = 0; i < along.extent; ++i)
        asked_ += static_cast<int64_t>(mask_[row.mask + i * along.step.mask]);
    });
  }

  void end_trace() {
    Word* header = &machine_.trace[header_];
    header[Footprint::kAskedBytes] = instr_.attrs.only_to_merge ? 0 : asked_ * plan_.size;
    header[Footprint::kPieces] = pieces_;
    if (plan_.polls) add_ticket();
  }

  void add_ticket() {
    auto& signals = launch_.signals;
    const int64_t lowest = first_.plus({low_}).gm;
    const auto first =
        signals.try_emplace(lowest, LaunchState::Signal{std::ssize(signals), 0}).first;
    std::vector<Word> ticket{changed_ ? 1 : 0, 0};
    for (auto next = first; next != signals.end() && next->first - lowest <= high_ - low_; ++next) {
      ticket.insert(ticket.end(), {next->second.id, next->second.version});
      ++ticket[Ticket::kSignals];
    }
    first->second.version += ticket[Ticket::kWrites];
    machine_.trace.insert(machine_.trace.begin() + static_cast<ptrdiff_t>(header_), ticket.begin(),
                          ticket.end());
  }

  const Plan& plan_;
  const Instr& instr_;
  Machine& machine_;
  LaunchState& launch_;
  std::byte* tile_;
  const std::byte* mask_;
  const Storage* storage_ = nullptr;
  std::unique_ptr<TransferWatch> watch_;

  Offsets first_;
  // Only the first `depth_` and `irregular_count_` entries are set: clearing the rest shows in
  // profiles.
  union {
    std::array<Level, kMaxRank> levels_;
  };
  union {
    std::array<std::pair<size_t, Level>, kMaxRank> irregular_;
  };
  std::array<int64_t, kMaxRank> position_;
  size_t depth_ = 0;
  size_t irregular_count_ = 0;
  int64_t low_ = 0;  // the reach of a piece in GM
  int64_t high_ = 0;
  bool is_cut_ = false;
  bool is_empty_ = false;
  bool is_wild_ = false;  // strides so large that the reach could overflow
  bool changed_ = false;
  bool checks_masked_ = false;
  bool is_inverted_ = false;
  std::array<bool, 5> has_strayed_{};  // by kind

  size_t header_ = 0;
  int64_t pieces_ = 0;
  int64_t asked_ = 0;
};

// Whether a store goes through a temporary, for FixPipe's cast or ReLU.
bool converts(const Instr& instr) {
  return instr.op == Op::Store &&
         (Transfer(instr).tile().dtype != instr.attrs.gm_dtype || instr.attrs.relu != Relu::None);
}

Plan make_plan(Layout& layout, const Instr& instr, const Operand& tile, bool polls) {
  const Transfer transfer(instr);
  const auto place = [&](const Operand& operand) { return layout.place(operand, instr.loc); };
  const int64_t size = byte_size(instr.attrs.gm_dtype);
  const Operand& mask = transfer.mask();
  Plan plan{&instr,
            size,
            transfer.base().reg,
            place(tile),
            place(mask),
            place(transfer.expected()),
            place(instr.out),
            static_cast<bool>(mask),
            polls};
  const Shape dense = instr.op == Op::Atomic ? dense_strides(tile.shape) : tile.strides;
  for (size_t axis = 0; axis < transfer.rank(); ++axis) {
    const Offsets step{0, tile.strides[axis] * size, mask.is_view() ? mask.strides[axis] : 0,
                       dense[axis] * size};
    plan.axes.push_back({tile.shape[axis], transfer.stride(axis).reg, transfer.begin(axis).reg,
                         transfer.end(axis).reg, step, transfer.is_irregular(axis)});
  }
  for (size_t term = 0; term < transfer.terms(); ++term) {
    const Operand& index = transfer.index(term);
    Shape strides = index.strides;
    strides.resize(transfer.rank());
    for (int64_t& stride : strides) stride *= byte_size(index.dtype);
    plan.terms.push_back({place(index), byte_size(index.dtype), transfer.scale(term).reg, strides});
  }
  plan.kernels = &layout.kernels;
  if (instr.op == Op::Atomic) {
    plan.combine = layout.kernels.elementwise(instr.attrs.math, tile.dtype, tile.dtype);
    plan.staging = place(layout.temporary(0, tile.dtype, tile.shape));
    if (plan.combine == nullptr)
      fail(Fault::Unsupported, instr.loc, "there is no atomic ", name(instr.attrs.math), " on ",
           name(tile.dtype));
  }
  return plan;
}

}  // namespace

TileWork decode_transfer(Layout& layout, const Instr& instr, bool polls) {
  Operand tile = Transfer(instr).tile();
  TileWork prepare;
  if (converts(instr)) {
    const Operand drained = layout.temporary(2, instr.attrs.gm_dtype, tile.shape);
    prepare = decode_copy(layout, drained, tile, instr.attrs.relu, instr.loc);
    tile = drained;
  }
  return then(prepare, [plan = make_plan(layout, instr, tile, polls)](Machine& machine) {
    Mover(plan, machine).run();
  });
}

TileWork decode_transfer_trace(Layout& layout, const Instr& instr) {
  Operand tile = Transfer(instr).tile();
  if (converts(instr)) tile = layout.temporary(2, instr.attrs.gm_dtype, tile.shape);
  Plan plan = make_plan(layout, instr, tile, false);
  plan.moves = false;
  return [plan = std::move(plan)](Machine& machine) { Mover(plan, machine).run(); };
}

TileWork decode_workspace_trace(Layout& layout, const Instr& instr) {
  const Operand& view =
      layout.program.space_of(instr.out) == Space::Workspace ? instr.out : instr.ins[0];
  const int64_t size = byte_size(view.dtype);
  std::vector<LoopLevel> loops = joint_loops(view.shape, std::array{&view});
  const int64_t row = loops.back().strides[0] == 1 ? loops.back().extent : 1;
  if (loops.back().strides[0] == 1) loops.pop_back();
  std::vector<Word> words{element_count(view.shape) * size, row * size, std::ssize(loops), 1};
  for (const LoopLevel& loop : loops)
    words.insert(words.end(), {loop.extent, loop.strides[0] * size});
  return [words, place = layout.place(view, instr.loc)](Machine& machine) {
    if (!machine.launch->traces) return;
    machine.trace.insert(machine.trace.end(), words.begin(), words.end());
    machine.trace.push_back(machine.workspace_address(machine.at(place)));
  };
}

}  // namespace piton::execute
