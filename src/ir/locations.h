// Source locations in the text forms of both IRs: `@"kernel.py":12`, or `@12` for a line of the
// file that the header names.
#pragma once

#include <string>
#include <string_view>

#include "support/scanner.h"
#include "support/source.h"
#include "support/text.h"

namespace piton {

inline std::string print_loc(Loc loc) { return cat('@', quote(loc.file), ':', loc.line); }

inline std::string print_loc(Loc loc, Loc header) {
  return loc.file == header.file ? cat('@', loc.line) : print_loc(loc);
}

// Reads the locations of one text. Whatever has none takes the header's. If the header has none
// either, the text counts as the source, so that errors in hand-written IR name its own lines.
class LocationReader {
 public:
  explicit LocationReader(std::string_view file) : header_(Loc::at(file, 0)) {}

  Loc read_header(Scanner& in, int text_line) {
    text_is_source_ = in.peek() != '@';
    header_ = read(in, text_line);
    return header_;
  }

  Loc read(Scanner& in, int text_line) const {
    Loc loc = header_;
    if (text_is_source_) loc.line = text_line;
    if (!in.accept("@")) return loc;
    if (in.peek() == '"') {
      loc = Loc::at(in.quoted(), 0);
      in.expect(":");
    }
    loc.line = in.small_integer();
    return loc;
  }

 private:
  Loc header_;
  bool text_is_source_ = false;
};

}  // namespace piton
