// This file has the table of the library's routines, and finds the row for a call.
#include "frontend/hivm/routines.h"

#include <algorithm>
#include <array>

#include "frontend/hivm/strides.h"

namespace piton::hivm {
namespace {

using enum MathOp;

// clang-format off
#define PITON_REDUCTIONS(name, math)                                \
  Routine{name "_r_T",     "uuts", emit_reduce, math, {}, 0},       \
  Routine{name "_ar_T",    "uuts", emit_reduce, math, {}, 1},       \
  Routine{name "_aar_T",   "uuts", emit_reduce, math, {}, 2},       \
  Routine{name "_ra_T",    "uuts", emit_reduce, math, {}, 0},       \
  Routine{name "_ra0a1_T", "uuts", emit_reduce, math, {}, 0},       \
  Routine{name "_ara_T",   "uuts", emit_reduce, math, {}, 1}
#define PITON_ROW_REDUCTIONS(name, emit, math)                      \
  Routine{name "_r_T",     "uuts", emit, math, {}, 0},              \
  Routine{name "_ar_T",    "uuts", emit, math, {}, 1},              \
  Routine{name "_aar_T",   "uuts", emit, math, {}, 2}
#define PITON_INDEX_REDUCTIONS(name, emit, math)                                \
  Routine{name "_r_T",                       "uuuts",  emit, math, {}, 0},      \
  Routine{name "_ar_T",                      "uuuts",  emit, math, {}, 1},      \
  Routine{name "_ra_T",                      "uuuts",  emit, math, {}, 0},      \
  Routine{name "_with_specified_index_r_T",  "uuuuts", emit, math, {}, 0},      \
  Routine{name "_with_specified_index_ar_T", "uuuuts", emit, math, {}, 1},      \
  Routine{name "_with_specified_index_ra_T", "uuuuts", emit, math, {}, 0}
#define PITON_COMPARISONS(name, math)                                  \
  Routine{"vcmp_" name "_N_T",  "uuu", emit_comparison, math, "vcmp"}, \
  Routine{"vcmps_" name "_N_T", "usu", emit_comparison, math, "vcmps"}

constexpr Routine kRoutines[] = {  // NOLINT(*-avoid-c-arrays): sized by its rows
  {"load_gm_to_ubuf_N_T",  "gusss", emit_load},
  {"store_ubuf_to_gm_N_T", "ugs",   emit_store},

  {"vadd_N_T",     "uuut", emit_elementwise, Add,   "vadd"},
  {"vsub_N_T",     "uuut", emit_elementwise, Sub,   "vsub"},
  {"vmul_N_T",     "uuut", emit_elementwise, Mul,   "vmul"},
  {"vdiv_N_T",     "uuut", emit_elementwise, Div,   "vdiv"},
  {"vmin_N_T",     "uuut", emit_elementwise, Min,   "vmin"},
  {"vmax_N_T",     "uuut", emit_elementwise, Max,   "vmax"},
  {"vand_N_T",     "uuut", emit_elementwise, And,   "vand"},
  {"vor_N_T",      "uuut", emit_elementwise, Or,    "vor"},
  {"vxor_N_T",     "uuut", emit_elementwise, Xor,   "vxor"},
  {"vadds_vs_N_T", "usut", emit_elementwise, Add,   "vadds"},
  {"vmuls_vs_N_T", "usut", emit_elementwise, Mul,   "vmuls"},
  {"vmins_vs_N_T", "usut", emit_elementwise, Min,   "vmins"},
  {"vmaxs_vs_N_T", "usut", emit_elementwise, Max,   "vmaxs"},
  {"vsub_vs_N_T",  "usut", emit_elementwise, Sub,   "vsub"},
  {"vdiv_vs_N_T",  "usut", emit_elementwise, Div,   "vdiv"},
  {"vsub_sv_N_T",  "suut", emit_elementwise, Sub,   "vsub"},
  {"vdiv_sv_N_T",  "suut", emit_elementwise, Div,   "vdiv"},
  {"vshls_vs_N_T", "usut", emit_elementwise, Shl,   "vshift"},
  {"vshrs_vs_N_T", "usut", emit_elementwise, ShrS,  "vshift"},
  {"vabs_N_T",     "uut",  emit_elementwise, Abs,   "vabs"},
  {"vrelu_N_T",    "uut",  emit_elementwise, Relu,  "vrelu"},
  {"vexp_N_T",     "uut",  emit_elementwise, Exp,   "vexp"},
  {"vln_N_T",      "uut",  emit_elementwise, Log,   "vln"},
  {"vsqrt_N_T",    "uut",  emit_elementwise, Sqrt,  "vsqrt"},
  {"vpow_N_T",     "uuut", emit_power},
  {"vrsqrt_N_T",   "uut",  emit_elementwise, Rsqrt, "vrsqrt"},
  {"vrec_N_T",     "uut",  emit_reciprocal,  Div,   "vrec"},
  {"vnot_N_T",     "uut",  emit_not,         Xor,   "vnot"},
  PITON_COMPARISONS("eq", Eq),
  PITON_COMPARISONS("ne", Ne),
  PITON_COMPARISONS("lt", Lt),
  PITON_COMPARISONS("le", Le),
  PITON_COMPARISONS("gt", Gt),
  PITON_COMPARISONS("ge", Ge),
  {"vsel_vv_N_T_T", "uuuut", emit_select},
  {"vsel_vs_N_T",   "uusut", emit_select},
  {"vsel_sv_N_T",   "usuut", emit_select},
  {"vsel_ss_N_T",   "ussut", emit_select},

  {"vcast_T_to_T_N_with_mode",                   "uus",  emit_cast},
  {"vcast_T_to_T_N_with_temp",                   "uuts", emit_mask_cast},
  {"vcast_T_to_T_N_with_overflow",               "uuts", emit_wrapping_cast},
  {"vcast_T_to_T_N_with_overflow_no_size_align", "uuts", emit_wrapping_cast, Cast, {}, 1},

  {"broadcast_scalar_T_to_N",                "su",  emit_fill},
  {"broadcast_N_T",                          "uu",  emit_element_broadcast},
  {"broadcast_first_axis_align_N_T",         "uu",  emit_first_axis_broadcast, Cast, {}, kAligned},
  {"broadcast_first_axis_unalign_N_T",       "uut", emit_first_axis_broadcast, Cast, {}, kUnaligned},
  {"broadcast_first_axis_unknown_align_N_T", "uut", emit_first_axis_broadcast, Cast, {}, kEither},
  {"broadcast_middle_axis_align_N_T",        "uu",  emit_middle_axis_broadcast},
  {"broadcast_last_axis_align_N_T",          "uut", emit_last_axis_broadcast, Cast, {}, kAligned},
  {"broadcast_last_axis_unalign_N_T",        "uut", emit_last_axis_broadcast, Cast, {}, kUnaligned},
  {"broadcast_last_axis_unknown_align_N_T",  "uut", emit_last_axis_broadcast, Cast, {}, kEither},

  {"copy_ubuf_to_ubuf_N_T",                      "uuss", emit_copy},
  {"copy_ubuf_to_ubuf_N_T",                      "uu",   emit_copy},
  {"copy_ubuf_to_ubuf_N_T_by_scalar",            "uu",   emit_scalar_copy},
  {"transpose_N_with_last_axis_T",               "uut",  emit_transpose},
  {"transpose_N_without_last_axis_T",            "uu",   emit_row_transpose},
  {"deinterleave_channel_0_from_2_channels_N_T", "uu",   emit_deinterleave, Cast, {}, 0},
  {"deinterleave_channel_1_from_2_channels_N_T", "uu",   emit_deinterleave, Cast, {}, 1},
  {"deinterleave_channel_0_from_n_channels_N_T", "uu",   emit_compact},
  {"interleave_N_T",                             "uuut", emit_interleave},
  {"gather_N_T",                                 "uuut", emit_gather},
  {"flip_N_T",                                   "uu",   emit_flip},
  {"arange_N_T",                                 "us*",  emit_arange},
  {"sort_N_T",                                   "uuts", emit_sort, Min},

  PITON_REDUCTIONS("reduce_sum", Add),
  PITON_REDUCTIONS("reduce_prod", Mul),
  PITON_REDUCTIONS("reduce_min", Min),
  PITON_REDUCTIONS("reduce_max", Max),
  PITON_REDUCTIONS("reduce_andi", And),
  PITON_REDUCTIONS("reduce_ori", Or),
  PITON_REDUCTIONS("reduce_xori", Xor),
  PITON_ROW_REDUCTIONS("enablevc_reduce_sum", emit_reduce, Add),
  PITON_ROW_REDUCTIONS("enablevc_reduce_min", emit_reduce, Min),
  PITON_ROW_REDUCTIONS("enablevc_reduce_max", emit_reduce, Max),
  PITON_ROW_REDUCTIONS("enablevcg_reduce_sum", emit_reduce_by_blocks, Add),
  PITON_ROW_REDUCTIONS("enablevcg_reduce_min", emit_reduce_by_blocks, Min),
  PITON_ROW_REDUCTIONS("enablevcg_reduce_max", emit_reduce_by_blocks, Max),
  PITON_INDEX_REDUCTIONS("reduce_min_with_index_left", emit_first_index, Min),
  PITON_INDEX_REDUCTIONS("reduce_max_with_index_left", emit_first_index, Max),
  PITON_INDEX_REDUCTIONS("reduce_min_with_index_right", emit_last_index, Min),
  PITON_INDEX_REDUCTIONS("reduce_max_with_index_right", emit_last_index, Max),
  {"cumsum_N_T_dim0",       "uu", emit_row_scan,     Add},
  {"cumsum_ra_T",           "uu", emit_scan,         Add, "vadd", 0},
  {"cumsum_ara_T",          "uu", emit_scan,         Add, "vadd", 1},
  {"cumprod_ra_T",          "uu", emit_scan,         Mul, "vmul", 0},
  {"cumprod_ara_T",         "uu", emit_scan,         Mul, "vmul", 1},
  {"cumsum_ra_reverse_T",   "uu", emit_reverse_scan, Add, "vadd", 0},
  {"cumsum_ara_reverse_T",  "uu", emit_reverse_scan, Add, "vadd", 1},
  {"cumprod_ra_reverse_T",  "uu", emit_reverse_scan, Mul, "vmul", 0},
  {"cumprod_ara_reverse_T", "uu", emit_reverse_scan, Mul, "vmul", 1},
};
// clang-format on
#undef PITON_REDUCTIONS
#undef PITON_ROW_REDUCTIONS
#undef PITON_INDEX_REDUCTIONS
#undef PITON_COMPARISONS

struct LibraryType {
  std::string_view name;
  DType dtype;
  bool is_unsigned = false;
};

constexpr std::array<LibraryType, 12> kLibraryTypes{{
    {"bool", DType::Bool},
    {"int8_t", DType::I8},
    {"int16_t", DType::I16},
    {"int32_t", DType::I32},
    {"int64_t", DType::I64},
    {"uint8_t", DType::I8, true},
    {"uint16_t", DType::I16, true},
    {"uint32_t", DType::I32, true},
    {"uint64_t", DType::I64, true},
    {"half", DType::F16},
    {"bfloat16_t", DType::BF16},
    {"float", DType::F32},
}};

// A routine's name, taken apart.
struct RoutineName {
  std::string pattern;  // as in the table
  std::vector<LibraryType> types;
  std::optional<size_t> rank;
};

RoutineName split_name(std::string_view name) {
  RoutineName split;
  const std::string ended = cat(name, '_');
  for (std::string_view rest = ended; !rest.empty();) {
    std::string_view word = rest.substr(0, rest.find('_'));
    const auto* const type = std::ranges::find_if(kLibraryTypes, [&](const LibraryType& each) {
      return rest.starts_with(each.name) && rest[each.name.size()] == '_';
    });
    if (type != kLibraryTypes.end()) {
      word = type->name;
      split.types.push_back(*type);
      split.pattern += "T_";
    } else if (word == "1d" || word == "2d" || word == "3d") {
      split.rank = word[0] - '0';
      split.pattern += "N_";
    } else {
      split.pattern += cat(word, '_');
    }
    rest.remove_prefix(word.size() + 1);
  }
  split.pattern.pop_back();
  return split;
}

// A routine has several rows if its operands differ between releases.
const Routine* find_routine(std::string_view pattern, size_t operands) {
  const Routine* found = nullptr;
  for (const Routine& each : kRoutines) {
    if (each.name == pattern && (found == nullptr || each.operands.size() == operands))
      found = &each;
  }
  return found;
}

// Checks the call's operands against the routine's row, and sets its temporary apart.
void take_operands(Call& call, const Values& given, const RoutineName& name) {
  const Importer& in = call.in;
  std::string letters(call.routine.operands);
  if (letters.ends_with('*')) letters.replace(letters.size() - 1, 1, name.rank.value_or(0), 's');
  if (letters.ends_with('t') && given.size() + 1 == letters.size()) letters.pop_back();
  if (given.size() != letters.size())
    in.unsupported("it does not know a form with ", given.size(), " operands");
  std::set<DType> dtypes;
  for (size_t i = 0; i < given.size(); ++i) {
    if (letters[i] != 't') call.args.push_back(given[i]);
    if (letters[i] == 's') continue;
    const Memref memref = in.as_memref(given[i]);
    in.require_valid(memref.space == (letters[i] == 'g' ? Space::GM : Space::UB),
                     "has an operand in the wrong memory");
    if (letters[i] != 't') {
      in.require_valid(memref.rank() > 0 && memref.rank() == name.rank.value_or(memref.rank()),
                       "has an operand of the wrong rank");
      dtypes.insert(memref.dtype);
    } else if (in.program.buffers[memref.buffer].bytes > 0) {
      call.scratch = memref.buffer;
    }
  }
  for (const LibraryType& type : name.types)
    in.require_valid(dtypes.contains(type.dtype), "has an operand of the wrong type");
}

// The compiler leaves calls on empty pieces where it joins tiles. The library does nothing for
// them.
bool has_only_empty_tiles(const Call& call) {
  const auto is_zero = [&](const Scalar& size) { return call.in.known(size) == 0; };
  return std::ranges::all_of(call.args, [&](const Value& arg) {
    const auto* memref = std::get_if<Memref>(&arg);
    return memref == nullptr || std::ranges::any_of(memref->sizes, is_zero);
  });
}

}  // namespace

int64_t Call::mode(size_t at) const {
  const auto value = in.known(scalar(at));
  if (!value) in.unsupported("its mode is known only at run time");
  return *value;
}

std::vector<Tile> Call::tiles() const {
  std::vector<Tile> all;
  for (const Value& arg : args) {
    if (const auto* memref = std::get_if<Memref>(&arg)) all.push_back(Tile::of(in, *memref));
  }
  return all;
}

Count Call::is_aligned() const {
  Count all = 1;
  for (const Tile& each : tiles()) all = all & each.is_aligned();
  return all;
}

void import_call(Importer& in, const mlir::Operation& op) {
  const std::string callee = op.string("callee");
  in.subject = "the routine " + callee;
  const RoutineName name = split_name(callee);
  const auto* const routine = find_routine(name.pattern, op.operands.size());
  // A name that already has the table's placeholders is not one of the library's.
  if (routine == nullptr || callee.find_first_of("NT") != std::string::npos)
    in.unsupported("it does not know this routine");
  for_each_layout(in, in.values(op), [&](const Values& operands) {
    Call call{in, *routine, callee};
    if (!name.types.empty()) {
      call.reads_unsigned = name.types.front().is_unsigned;
      call.writes_unsigned = name.types.back().is_unsigned;
    }
    take_operands(call, operands, name);
    if (!has_only_empty_tiles(call)) routine->emit(call);
  });
  in.define(op, {});
}

}  // namespace piton::hivm
