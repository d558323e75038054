// libFuzzer's entry points. The environment variable PITON_FUZZ names the target.
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <random>

#include "support/error.h"
#include "support/named.h"
#include "targets.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace piton::fuzz {
namespace {

const Target& chosen_target() {
  const char* name = std::getenv("PITON_FUZZ");  // NOLINT(concurrency-mt-unsafe)
  const auto found = find_named<size_t>(kTargets, name == nullptr ? "" : name);
  if (found) return kTargets[*found];
  std::cerr << "The targets are "
            << join(kTargets, ", ", [](const Target& each) { return each.name; }) << ".\n";
  std::_Exit(2);
}

// clang-format off
constexpr std::array kNumbers{
    "0", "1", "2", "3", "4", "5", "7", "8", "16", "17", "32", "64", "255", "1024", "65536", "-1",
    "1048576", "2147483647", "-2147483648", "9223372036854775807", "-9223372036854775808", "0.5",
    "1e-300", "1e-6", "1e9", "1e300"};
// Each word may stand for any other in its row.
constexpr std::array kSynonyms{
    " i1 i8 i16 i32 i64 f16 bf16 f32 ",
    " BOOL INT4 INT8 UINT8 INT16 UINT16 INT32 UINT32 FP16 FP32 ",
    " UB L1 L0A L0B L0C BT workspace GM scalar ",
    " ND NZ split whole ",
    " buffers pipes cores addresses synchronised ",
    " aic aiv ",
    " scalar vector cube mte1 mte2 mte3 fixpipe ",
    " fresh pads volatile zero_fills parallel reverse may_stray fractal whole_rows only_to_merge ",
    " copy read iota reduce arg_reduce scan sort gather histogram declare set_flag wait_flag barrier if else end_if loop end_loop print assert ",
    " add sub mul offset min max minnum maxnum minu maxu div divs divu rems remu and or xor shl shrs eq ne lt ge ltu abs relu fma exp floor select cast castu "};
// clang-format on

// Changes of single bytes rarely get past a reader's syntax, so most change a word or a line.
class Mutator {
 public:
  Mutator(std::string text, unsigned seed) : text_(std::move(text)), random_(seed) {}

  std::string run() {
    const Span word = pick_word();
    const std::string old = text_.substr(word.at, word.size);
    switch (below(8)) {
      case 0: return replace(pick_line(), "");
      case 1: return replace({pick_line().at, 0}, of(pick_line()));
      case 2:
      case 3: return replace_all(old, substitute(word));
      case 4:
        return replace(with_separator(word),
                       below(2) == 0 ? "" : of(with_separator(word)) + of(with_separator(word)));
      default: return replace(word, substitute(word));
    }
  }

 private:
  struct Span {
    size_t at;
    size_t size;
  };

  size_t below(size_t count) { return random_() % count; }
  std::string of(Span span) const { return text_.substr(span.at, span.size); }
  std::string replace(Span span, const std::string& with) {
    return text_.replace(span.at, span.size, with);
  }

  // The x in a shape such as 4x8 also separates words.
  bool is_word(size_t at) const {
    if (at >= text_.size()) return false;
    const char c = text_[at];
    if (c == 'x' && at > 0 && std::isdigit(static_cast<uint8_t>(text_[at - 1])) != 0) return false;
    return std::isalnum(static_cast<uint8_t>(c)) != 0 || c == '_' || c == '.';
  }

  Span word_from(size_t at) const {
    while (at < text_.size() && (!is_word(at) || is_word(at - 1))) ++at;
    size_t end = at;
    while (is_word(end)) ++end;
    return {at, end - at};
  }

  // Source locations are skipped: they are much of the text, and have little effect.
  Span pick_word() {
    Span word{};
    for (int tries = 0; tries < 8; ++tries) {
      word = word_from(below(text_.size()));
      const size_t line = text_.rfind('\n', word.at) + 1;
      const std::string before = of({line, word.at + word.size - line});
      if (before.find("loc(") == std::string::npos || before.find('^') != std::string::npos) {
        if (before.find('@') == std::string::npos) break;
      }
    }
    return word;
  }

  Span pick_line() {
    const size_t at = text_.rfind('\n', below(text_.size())) + 1;
    return {at, std::min(text_.find('\n', at), text_.size() - 1) + 1 - at};
  }

  // Returns a word with its comma, so that dropping or doubling it leaves a valid list.
  Span with_separator(Span word) const {
    if (word.at > 0 && text_[word.at - 1] == '%') word = {word.at - 1, word.size + 1};
    if (text_[word.at + word.size] == 'x') return {word.at, word.size + 1};
    return word.at >= 2 && text_[word.at - 2] == ',' ? Span{word.at - 2, word.size + 2} : word;
  }

  char before(Span word) const { return word.at == 0 ? '\n' : text_[word.at - 1]; }

  std::string substitute(Span word) {
    const std::string old = of(word);
    const bool is_number = std::isdigit(static_cast<uint8_t>(old[0])) != 0;
    if (is_number && before(word) != '%' && below(3) > 0) return kNumbers[below(kNumbers.size())];
    for (const std::string_view row : kSynonyms) {
      if (row.find(cat(' ', old, ' ')) == std::string_view::npos) continue;
      const size_t at = row.rfind(' ', below(row.size() - 1)) + 1;
      return std::string(row.substr(at, row.find(' ', at) - at));
    }
    Span other = word;
    for (int tries = 0; tries < 32; ++tries) {
      other = pick_word();
      const bool alike = is_number == (std::isdigit(static_cast<uint8_t>(text_[other.at])) != 0);
      if (alike && before(other) == before(word) && of(other) != old) break;
    }
    return of(other);
  }

  // A type or an extent has to change everywhere for the text to stay valid.
  std::string replace_all(const std::string& old, const std::string& with) const {
    std::string result;
    size_t done = 0;
    for (Span word = word_from(0); word.size > 0; word = word_from(word.at + word.size)) {
      if (before(word) == '%' || of(word) != old) continue;
      result += of({done, word.at - done}) + with;
      done = word.at + word.size;
    }
    return result + text_.substr(done);
  }

  std::string text_;
  std::minstd_rand random_;
};

}  // namespace
}  // namespace piton::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  if (size == 0 || seed % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string text = piton::fuzz::Mutator({data, data + size}, seed / 8).run();
  return text.copy(reinterpret_cast<char*>(data), max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const piton::fuzz::Target& target = piton::fuzz::chosen_target();
  try {
    target.take({reinterpret_cast<const char*>(data), size});
  } catch (const piton::Error& error) {
    if (error.fault == piton::Fault::Internal) throw;
    return -1;  // keeps it out of the corpus, so that inputs stay a step or two from valid ones
  }
  return 0;
}
