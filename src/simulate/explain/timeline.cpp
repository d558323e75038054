// The events of one slot as lanes of spans, with the flags between them and what each memory held.
#include <algorithm>
#include <tuple>

#include "simulate/explain/steps.h"
#include "support/text.h"

namespace piton::simulate {
namespace {

using namespace buffer;

// Follows one core's buffers through its events.
class Tenancies {
 public:
  Tenancies(const Program& program, std::vector<Timeline::Tenancy>& found)
      : program_(program), found_(found), turns_(program.buffers.size()) {}

  void add(const Instr& instr, double begin, double end) {
    if (instr.op == Op::Rotate) return static_cast<void>(++turns_[instr.out.buffer]);
    for (const Operand& in : instr.ins) touch(in.buffer, Use::Read, begin, end);
    const bool in_place = std::ranges::count(instr.ins, instr.out.buffer, &Operand::buffer) > 0;
    touch(instr.out.buffer,
          in_place      ? Use::Update
          : instr.fresh ? Use::Replace
                        : Use::Write,
          begin, end);
    touch(instr.scratch, Use::Replace, begin, end);
  }

  void end_block() { open_.clear(); }

 private:
  enum class Use : uint8_t { Read, Update, Write, Replace };
  struct Open {
    size_t index = 0;
    bool was_read = false;
  };

  // A value that is written in parts starts with the first write after a read.
  void touch(int buffer, Use use, double begin, double end) {
    if (buffer == kNone || !is_on_chip(program_.buffers[buffer].space)) return;
    const auto& addresses = program_.buffers[buffer].addresses;
    if (addresses.empty()) return;
    const int64_t address = addresses[turns_[buffer] % addresses.size()];
    const auto [found, is_first] = open_.try_emplace({buffer, address});
    Open& open = found->second;
    if (is_first || use == Use::Replace || (use == Use::Write && open.was_read)) {
      open.index = found_.size();
      found_.push_back({buffer, address, begin, end});
    }
    open.was_read = use == Use::Read;
    found_[open.index].end = std::max(found_[open.index].end, end);
  }

  const Program& program_;
  std::vector<Timeline::Tenancy>& found_;
  std::vector<size_t> turns_;
  std::map<std::pair<int, int64_t>, Open> open_;
};

class TimelineBuilder {
 public:
  TimelineBuilder(const TimedProgram& timed, const Attribution& attribution)
      : timed_(timed), offset_(attribution.launch_cycles) {
    const CoreAttribution& last =
        *std::ranges::max_element(attribution.cores, {}, &CoreAttribution::end);
    result_.slot = last.slot;
    result_.end = offset_ + last.end;
    for (const CoreAttribution& core : attribution.cores) {
      if (core.slot == last.slot) cores_.push_back(&core);
    }
  }

  Timeline run() && {
    for (const CoreAttribution* core : cores_) {
      add_lanes(*core);
      if (!core->has_all_events) cut_short(*core);
    }
    for (const CoreAttribution* core : cores_) {
      for (const Event& event : core->events) add_event(*core, event);
      if (core->instance == 0) add_tenancies(*core);
    }
    return std::move(result_);
  }

 private:
  void add_lanes(const CoreAttribution& core) {
    const CoreKind& kind = timed_.chip.cores[core.kind];
    const bool is_one_of_several = code_of_kind(timed_, core.kind).instances > 1;
    for (const Pipe pipe : kind.pipes) {
      lanes_[{{core.kind, pipe}, core.instance}] = static_cast<int>(result_.lanes.size());
      result_.lanes.push_back({is_one_of_several ? cat(kind.name, core.instance) : kind.name,
                               timed_.chip.unit_name({core.kind, pipe})});
    }
  }

  // Up to where Scalar had come, all of a core's work is among its events.
  void cut_short(const CoreAttribution& core) {
    double reached = 0;
    for (const Event& event : core.events) {
      if (event.pipe == Pipe::Scalar) reached = event.end;
    }
    result_.is_whole = false;
    result_.end = std::min(result_.end, offset_ + reached);
  }

  Timeline::Label describe(const TimedCore& code, const Event& event) const {
    if (event.cause != Event::kBusy)
      return {cause_name(timed_.chip, event.cause),
              reason_for(timed_, code, event.step, event.cause)};
    const Instr* instr = instr_of(code, event.step, event.phase);
    if (instr == nullptr) return {"prologue", {{}, timed_.program.loc}};
    const bool only_issues =
        event.phase == Phase::Issue && (instr->pipe != Pipe::Scalar || instr->op == Op::Rotate ||
                                        instr->is_transfer() || !instr->out.is_view());
    if (only_issues) return {"issue", {{}, instr->loc}};
    const bool is_named = instr->is_transfer() && instr->gm.origin != kNone;
    return {is_named ? cat(name(instr->op), ' ', timed_.program.params[instr->gm.origin].name)
                     : name_of(timed_.program, *instr),
            {{}, instr->loc}};
  }

  // Steps that read alike share a label, so that their spans can merge.
  int label_of(const TimedCore& code, const Event& event) {
    const auto [known, is_new] =
        by_event_.try_emplace({code.kind, event.step, event.phase, event.cause});
    if (!is_new) return known->second;
    Timeline::Label label = describe(code, event);
    const Reason& why = label.reason;
    const auto [same, is_first] =
        by_text_.try_emplace(cat(label.name, '\n', why.kind, '\n', why.loc.file, ':', why.loc.line,
                                 '\n', why.cause_loc.line, '\n', why.buffer),
                             result_.labels.size());
    if (is_first) result_.labels.push_back(std::move(label));
    return known->second = same->second;
  }

  void add_event(const CoreAttribution& core, const Event& event) {
    const double begin = offset_ + event.begin;
    const double end = std::min(offset_ + event.end, result_.end);
    if (end <= begin) return;
    const TimedCore& code = code_of_kind(timed_, core.kind);
    const int lane = lanes_.at({{core.kind, event.pipe}, core.instance});
    const int label = label_of(code, event);
    auto& spans = result_.lanes[lane].spans;
    const bool merges = event.pipe == Pipe::Scalar || event.cause != Event::kBusy;
    if (merges && !spans.empty() && spans.back().label == label && spans.back().end == begin) {
      spans.back().end = end;
    } else {
      spans.push_back({begin, end, label});
    }
    if (event.cause == Event::kBusy || event.step == std::ssize(code.steps)) return;
    const TimedStep& step = code.steps[event.step];
    if (step.kind != TimedStep::Wait || step.pipe != event.pipe || end < offset_ + event.end)
      return;
    const Flag& flag = timed_.program.flags[step.target];
    if (cause_of(flag.from) != event.cause) return;
    const int setter = flag.crosses_cores() ? event.setter : core.instance;
    result_.arrows.push_back({lanes_.at({flag.from, setter}), end - step.latency, lane, end});
  }

  void add_tenancies(const CoreAttribution& core) {
    const TimedCore& code = code_of_kind(timed_, core.kind);
    Tenancies tenancies(timed_.program, result_.tenancies);
    for (const Event& event : core.events) {
      if (event.cause != Event::kBusy) continue;
      const double begin = std::min(offset_ + event.begin, result_.end);
      const double end = std::min(offset_ + event.end, result_.end);
      if (event.step == std::ssize(code.steps)) {
        tenancies.end_block();
      } else if (event.phase == Phase::Issue) {
        for (const StepFacts::Part& part : code.facts[event.step].parts) {
          if (part.instr->pipe == Pipe::Scalar) tenancies.add(*part.instr, begin, end);
        }
      } else if (event.phase == Phase::Work || code.steps[event.step].pipe == Pipe::Scalar) {
        tenancies.add(*instr_of(code, event.step, event.phase), begin, end);
      }
    }
    std::erase_if(result_.tenancies, [](const auto& stay) { return stay.end <= stay.begin; });
  }

  const TimedProgram& timed_;
  double offset_;
  std::vector<const CoreAttribution*> cores_;
  std::map<std::pair<Unit, int>, int> lanes_;
  std::map<std::tuple<int, int, Phase, int>, int> by_event_;
  std::map<std::string, int> by_text_;
  Timeline result_;
};

}  // namespace

Timeline timeline(const TimedProgram& timed, const Timing& timing) {
  return TimelineBuilder(timed, *timing.attribution).run();
}

}  // namespace piton::simulate
