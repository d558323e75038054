// Raises the core's errors as the classes of `piton.errors`.
#include "bindings/stopper.h"
#include "support/error.h"

namespace piton::bindings {
namespace {

const char* class_name(Fault fault) {
  switch (fault) {
    case Fault::Unsupported: return "UnsupportedError";
    case Fault::Capacity: return "CapacityError";
    case Fault::Memory: return "MemoryFault";
    case Fault::Race: return "RaceError";
    case Fault::Undefined: return "UndefinedValueError";
    case Fault::Deadlock: return "DeadlockError";
    case Fault::Assertion: return "KernelAssertionError";
    case Fault::Limit: return "LimitError";
    case Fault::Internal: return "InternalError";
    default: return "InvalidInputError";
  }
}

// Decodes a message. Invalid UTF-8 is replaced, because messages can quote malformed input.
nb::object text(const std::string& bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    const nb::object type = nb::module_::import_("piton.errors").attr("HostMemoryError");
    PyErr_SetString(type.ptr(), "this machine has run out of memory");
  } catch (const Error& error) {
    const nb::module_ errors = nb::module_::import_("piton.errors");
    const nb::object type =
        errors.attr(dynamic_cast<const OutOfTime*>(&error) != nullptr ? "TimeLimitError"
                                                                      : class_name(error.fault));
    const nb::object raised = type(text(error.what()));
    if (!error.loc.file.empty()) {
      raised.attr("file") = text(std::string(error.loc.file));
      raised.attr("line") = error.loc.line;
    }
    if (const auto* overflow = dynamic_cast<const Overflow*>(&error)) {
      nb::list tiles;
      for (const LiveTile& tile : overflow->tiles) {
        tiles.append(errors.attr("LiveTile")(tile.what, tile.bytes, tile.copies,
                                             text(std::string(tile.loc.file)), tile.loc.line));
      }
      raised.attr("memory") = overflow->memory;
      raised.attr("needed") = overflow->needed;
      raised.attr("available") = overflow->available;
      raised.attr("tiles") = tiles;
    }
    PyErr_SetObject(type.ptr(), raised.ptr());
  }
}

}  // namespace

void bind_errors() { nb::register_exception_translator(translate); }

}  // namespace piton::bindings
