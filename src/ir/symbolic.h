#pragma once

#include <functional>
#include <optional>

#include "graft/dim.h"
#include "graft/tensor.h"

namespace graft {

/// An indivisible factor of a `Dim`.
struct Symbol {
  enum class Kind : uint8_t {
    named,      ///< A size that the model names.
    fresh,      ///< A size that nothing is known of, equal only to itself.
    blank,      ///< A size that the model leaves out, equal to nothing.
    index,      ///< A position along an axis: at least 0 and below `args[0]`.
    floor_div,  ///< The rest are functions of two `args` that did not simplify.
    min,
    max,
    broadcast,
  };

  Kind kind;
  std::string name;
  std::vector<Dim> args;
};

using SymbolPtr = std::shared_ptr<const Symbol>;

struct Term {
  int64_t coefficient;
  std::vector<SymbolPtr> factors;  ///< Sorted, and never empty.
};

/// The representation of a `Dim`: an offset plus sorted terms.
struct Polynomial {
  static int64_t offset(const Dim& dim) { return dim.offset_; }
  static const std::vector<Term>& terms(const Dim& dim);
  /// Brings any terms into canonical form.
  static Dim make(int64_t offset, std::vector<Term> terms);
  static Dim make(Symbol symbol);
  /// A total order on spellings.
  static int compare(const Dim& a, const Dim& b);
  static int compare(const Symbol& a, const Symbol& b);
};

Dim fresh_dim(std::string name);
Dim index_below(std::string name, const Dim& extent);

/// The symbol, if `dim` is exactly one.
const Symbol* as_symbol(const Dim& dim);
/// Whether any symbol in `dim`, at any depth, passes the test.
bool mentions(const Dim& dim, const std::function<bool(const Symbol&)>& test);
bool mentions(const Dim& dim, Symbol::Kind kind);
/// Whether `dim` is a polynomial in named sizes alone.
bool is_plain(const Dim& dim);

/// A parsed expression, with `value_of` each name in place of that name.
Dim substitute(const Dim& expression, const std::function<Dim(const Symbol&)>& value_of);

/// Proves `a <= b` for every value of the symbols. False means "not proved".
bool proved_at_most(const Dim& a, const Dim& b);
/// Proves `0 <= index < extent`.
bool proved_within(const Dim& index, const Dim& extent);

std::optional<Dim> exact_div(const Dim& dividend, const Dim& divisor);
/// The divisor is taken to be positive.
Dim floor_div(const Dim& dividend, const Dim& divisor);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// The size that results where two axes meet under numpy's rule.
Dim broadcast(const Dim& a, const Dim& b);

/// The product of the sizes of axes `[first, last)`.
Dim product(const Shape& shape, size_t first = 0, size_t last = SIZE_MAX);
Shape to_shape(const Ints& sizes);
std::optional<Ints> to_ints(const Shape& shape);
Truth equal(const Shape& a, const Shape& b);

/// Reads an expression such as "past + 2*seq". Null if the text is not one.
std::optional<Dim> parse_dim(std::string_view expression);

}  // namespace graft
