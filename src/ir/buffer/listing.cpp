#include "ir/buffer/listing.h"

#include <algorithm>
#include <iomanip>
#include <set>
#include <sstream>

#include "ir/buffer/nesting.h"
#include "support/scanner.h"
#include "support/text.h"

namespace piton::buffer {
namespace {

constexpr int kPipeWidth = 9;
constexpr int kCodeWidth = 76;

struct ListedAttrs : AttrSyntax {
  using AttrSyntax::show;
  template <class Tag>
  static std::string show(Id<Tag> id) {
    return std::to_string(id.index);
  }
};

class Lister {
 public:
  explicit Lister(const Program& program) : program_(program), nesting_(program.code) {}

  std::string run() {
    out_ << "kernel " << program_.name << '('
         << join(program_.params, ", ", [](const Param& p) { return p.name; }) << ")\n";
    print_buffers();

    for (int core = 0; core < std::ssize(program_.cores); ++core) {
      const CoreUse& use = program_.cores[core];
      if (use.instances == 0) continue;
      out_ << "core " << use.name << (use.instances > 1 ? cat(" x", use.instances) : "") << '\n';
      print_code(core);
    }
    return out_.str();
  }

 private:
  void print_buffers() {
    std::set<BufferId> used;
    for (const Instr& instr : program_.code)
      used.insert({instr.out.buffer, instr.assigned.scratch});
    used.erase(BufferId{});
    for (const BufferId id : used) {
      const Buffer& buffer = program_.buffers[id];
      std::string line = cat("  b", id.index, " = ", name(buffer.space), ' ', buffer.what, ", ",
                             buffer.bytes, " B");
      if (buffer.copies > 1) line += cat(" x", buffer.copies);
      if (!buffer.addresses.empty()) line += cat(" at ", join(buffer.addresses, ", "));
      print_line(line, buffer.loc);
    }
  }

  void print_line(const std::string& line, Loc loc) {
    if (loc.line == 0) {
      out_ << line << '\n';
      return;
    }
    out_ << std::left << std::setw(kCodeWidth) << line << " // "
         << loc.file.substr(loc.file.rfind('/') + 1) << ':' << loc.line << '\n';
  }

  std::string show_register(RegId reg) const {
    const Register& about = program_.registers[reg];
    if (about.constant) return show_constant(*about.constant, about.dtype);
    const RegId first_count = num_programs_register(0);
    if (reg < first_count) return cat("pid", reg.index);
    if (reg < kSubCore) return cat("programs", reg.index - first_count.index);
    if (reg == kSubCore) return "sub_core";
    if (reg == kBarrierCounter) return "barrier_counter";
    const ParamId param(reg.index - kFixedRegisters);
    return program_.params.contains(param) ? program_.params[param].name : cat('r', reg.index);
  }

  std::string show(const Operand& operand) const {
    if (!operand) return "_";
    if (operand.is_register()) return show_register(operand.reg);
    std::string text = cat('b', operand.buffer.index);
    if (operand.offset != 0) text += cat('+', operand.offset);
    if (operand.reg) text += cat('+', show_register(operand.reg));
    const auto show_extent = [&](RegId extent) { return show_register(extent); };
    text += '[';
    text += operand.extents.empty() ? join(operand.shape, "x")
                                    : join(operand.extents, " x ", show_extent);
    return text + (operand.is_dense() ? "]" : cat(" by ", join(operand.strides, ","), ']'));
  }

  std::string show_gm(const Instr& instr) const {
    const Transfer transfer(instr);
    std::vector<std::string> parts;
    parts.reserve(transfer.rank());
    for (size_t axis = 0; axis < transfer.rank(); ++axis) {
      parts.push_back(cat(show(transfer.begin(axis)), ':', show(transfer.end(axis)), " by ",
                          show(transfer.stride(axis))));
    }
    std::string text = cat("GM[", show(transfer.base()));
    for (size_t term = 0; term < transfer.terms(); ++term) {
      text += cat(" + ", show(transfer.index(term)), " * ", show(transfer.scale(term)));
    }
    text += parts.empty() ? "]" : cat("; ", join(parts, ", "), ']');
    return transfer.mask() ? cat(text, " where ", show(transfer.mask())) : text;
  }

  std::string show_flag(const Instr& instr) const {
    const Flag& flag = program_.flags[instr.attrs.flag];
    const auto unit = [&](Unit end) {
      return flag.crosses_cores() ? cat(program_.cores[end.core].name, '.', name(end.pipe))
                                  : std::string(name(end.pipe));
    };
    return cat('f', instr.attrs.flag.index, ' ', unit(flag.from), "->", unit(flag.to),
               flag.initial > 0 ? cat(", preset ", flag.initial) : "");
  }

  std::string show(const Instr& instr) const {
    std::string text = instr.out ? show(instr.out) + " = " : "";
    if (instr.op == Op::Rotate) {
      return cat("rotate b", instr.out.buffer.index,
                 instr.attrs.copy ? cat(" to copy ", *instr.attrs.copy) : "");
    }
    if (instr.op == Op::Math) {
      text += cat(name(instr.attrs.math), '.', name(instr.out.dtype));
    } else {
      text += name(instr.op);
      if (is_combiner(instr.attrs.math)) text += cat('.', name(instr.attrs.math));
    }
    if (instr.op == Op::SetFlag || instr.op == Op::WaitFlag)
      return cat(text, ' ', show_flag(instr));
    if (instr.op == Op::Load) return cat(text, ' ', show_gm(instr));
    if (instr.is_transfer())
      return cat(text, ' ', show(Transfer(instr).tile()), " to ", show_gm(instr));
    if (!instr.ins.empty()) {
      text += ' ' + join(instr.ins, ", ", [&](const Operand& in) { return show(in); });
    }
    constexpr AttrSet kShownElsewhere = attr_set<Attrs>("math pads fresh");
    const std::string attrs =
        print_attrs(instr.attrs, info(instr.op).attrs & ~kShownElsewhere, ListedAttrs{});
    if (!attrs.empty()) text += ' ' + attrs;
    return instr.text.empty() ? text : cat(text, ' ', quote(instr.text));
  }

  void print_code(int core) {
    for (int at = 0; at < std::ssize(program_.code); ++at) {
      const Instr& instr = program_.code[at];
      if (!instr.runs_on(core) || instr.op == Op::Declare) continue;
      const size_t depth = nesting_.block_at(at).depth - (instr.ends_block() ? 1 : 0);
      std::string pipe(name(instr.assigned.pipe));
      pipe.resize(kPipeWidth, ' ');
      print_line(cat("  ", pipe, std::string(2 * depth, ' '), show(instr)), instr.loc);
    }
  }

  const Program& program_;
  const Nesting nesting_;
  std::ostringstream out_;
};

}  // namespace

std::string listing_of(const Program& program) { return Lister(program).run(); }

}  // namespace piton::buffer
