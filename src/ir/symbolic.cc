// Bounds, division and the functions that simplify by them.
#include "ir/symbolic.h"

#include <algorithm>

namespace graft {
namespace {

using Kind = Symbol::Kind;

// Each level replaces one symbol by a bound, and real shapes need two or three.
constexpr int kProofDepth = 6;
constexpr int kDivisionSteps = 64;

bool nonnegative(const Dim& dim, int depth);

bool nonnegative(const Symbol& symbol, int depth) {
  const auto holds = [&](const Dim& argument) { return nonnegative(argument, depth); };
  if (symbol.kind == Kind::min) return std::ranges::all_of(symbol.args, holds);
  if (symbol.kind == Kind::max) return std::ranges::any_of(symbol.args, holds);
  return symbol.kind != Kind::floor_div || holds(symbol.args[0]);
}

// The largest value that `dim` takes as its indices run, if it grows with each of them.
Dim at_last_index(const Dim& dim) {
  Dim result = Polynomial::offset(dim);
  for (const Term& term : Polynomial::terms(dim)) {
    Dim bound = term.coefficient;
    for (const SymbolPtr& factor : term.factors) {
      const bool grows = factor->kind == Kind::index && term.coefficient > 0;
      bound = bound * (grows ? factor->args[0] - 1 : Polynomial::make(0, {{1, {factor}}}));
    }
    result = result + bound;
  }
  return result;
}

std::vector<Dim> upper_bounds(const Symbol& symbol) {
  if (symbol.kind == Kind::index) return {symbol.args[0] - 1};
  if (symbol.kind == Kind::min) return symbol.args;
  if (symbol.kind == Kind::floor_div && nonnegative(symbol.args[0], kProofDepth)) {
    if (mentions(symbol.args[0], Kind::index))
      return {floor_div(at_last_index(symbol.args[0]), symbol.args[1])};
    return {symbol.args[0]};
  }
  return {};
}

bool nonnegative(const Dim& dim, int depth) {
  if (const auto number = dim.value()) return *number >= 0;
  if (depth == 0) return false;
  const std::vector<Term>& terms = Polynomial::terms(dim);
  const auto factors_nonnegative = [&](const Term& term) {
    return std::ranges::all_of(term.factors,
                               [&](const SymbolPtr& f) { return nonnegative(*f, depth - 1); });
  };
  if (Polynomial::offset(dim) >= 0 && std::ranges::all_of(terms, [&](const Term& term) {
        return term.coefficient > 0 && factors_nonnegative(term);
      }))
    return true;

  // Otherwise weaken one term by a bound of one of its factors, and try again.
  for (const Term& term : terms) {
    if (term.factors.size() > 1 && !factors_nonnegative(term)) continue;
    for (size_t i = 0; i < term.factors.size(); ++i) {
      const Symbol& symbol = *term.factors[i];
      const auto holds_with = [&](const Dim& bound) {
        Term others = term;
        others.factors.erase(others.factors.begin() + static_cast<ptrdiff_t>(i));
        return nonnegative(
            dim - Polynomial::make(0, {term}) + Polynomial::make(0, {others}) * bound, depth - 1);
      };
      if (term.coefficient < 0) {
        if (const std::vector<Dim> bounds = upper_bounds(symbol); !bounds.empty())
          return std::ranges::any_of(bounds, holds_with);
      } else if (symbol.kind == Kind::max && std::ranges::any_of(symbol.args, holds_with)) {
        return true;
      }
    }
  }
  return false;
}

std::optional<Term> divide_term(Term term, const Term& by) {
  if (by.coefficient <= 0 || term.coefficient % by.coefficient != 0) return std::nullopt;
  term.coefficient /= by.coefficient;
  for (const SymbolPtr& factor : by.factors) {
    const auto found = std::ranges::find_if(
        term.factors, [&](const SymbolPtr& f) { return Polynomial::compare(*f, *factor) == 0; });
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

struct Division {
  Dim quotient;
  Dim remainder;
};

// Whatever it returns, dividend == quotient * divisor + remainder.
Division divide(const Dim& dividend, const Dim& divisor) {
  Division result{0, dividend};
  if (divisor == 0) return result;
  const Term lead =
      divisor.value() ? Term{*divisor.value(), {}} : Polynomial::terms(divisor).back();
  for (int step = 0; step < kDivisionSteps; ++step) {
    std::optional<Term> part;
    for (const Term& term : Polynomial::terms(result.remainder))
      if (auto found = divide_term(term, lead)) part = std::move(found);
    if (!part) break;
    const Dim taken = Polynomial::make(0, {*part});
    result = {result.quotient + taken, result.remainder - taken * divisor};
  }
  if (divisor.value() > 0) {
    const int64_t offset = Polynomial::offset(result.remainder);
    const int64_t whole = offset / lead.coefficient - (offset % lead.coefficient < 0 ? 1 : 0);
    result = {result.quotient + whole, result.remainder - divisor * whole};
  }
  return result;
}

Dim commutative(Kind kind, const Dim& a, const Dim& b) {
  const bool ordered = Polynomial::compare(a, b) < 0;
  return Polynomial::make({kind, {}, {ordered ? a : b, ordered ? b : a}});
}

// Whether broadcasting `whole` against `part` certainly gives `whole`.
bool absorbs(const Dim& whole, const Dim& part) {
  if (const Symbol* outer = as_symbol(whole); outer && outer->kind == Kind::broadcast)
    if (outer->args[0] == part || outer->args[1] == part) return true;
  const Symbol* cut = as_symbol(part);
  return cut && cut->kind == Kind::min &&
         ((cut->args[0] == whole && cut->args[1].value() > 0) ||
          (cut->args[1] == whole && cut->args[0].value() > 0));
}

}  // namespace

Dim fresh_dim(std::string name) { return Polynomial::make({Kind::fresh, std::move(name), {}}); }

Dim index_below(std::string name, const Dim& extent) {
  return extent == 1 ? Dim(0) : Polynomial::make({Kind::index, std::move(name), {extent}});
}

const Symbol* as_symbol(const Dim& dim) {
  const std::vector<Term>& terms = Polynomial::terms(dim);
  const bool single = Polynomial::offset(dim) == 0 && terms.size() == 1 &&
                      terms[0].coefficient == 1 && terms[0].factors.size() == 1;
  return single ? terms[0].factors[0].get() : nullptr;
}

bool mentions(const Dim& dim, const std::function<bool(const Symbol&)>& test) {
  for (const Term& term : Polynomial::terms(dim)) {
    for (const SymbolPtr& factor : term.factors) {
      if (test(*factor)) return true;
      for (const Dim& argument : factor->args)
        if (mentions(argument, test)) return true;
    }
  }
  return false;
}

bool mentions(const Dim& dim, Kind kind) {
  return mentions(dim, [kind](const Symbol& symbol) { return symbol.kind == kind; });
}

bool is_plain(const Dim& dim) {
  return !mentions(dim, [](const Symbol& symbol) { return symbol.kind != Kind::named; });
}

Dim substitute(const Dim& expression, const std::function<Dim(const Symbol&)>& value_of) {
  Dim sum = Polynomial::offset(expression);
  for (const Term& term : Polynomial::terms(expression)) {
    Dim part = term.coefficient;
    for (const SymbolPtr& factor : term.factors)
      part = part * (factor->kind == Kind::floor_div
                         ? floor_div(substitute(factor->args[0], value_of), factor->args[1])
                         : value_of(*factor));
    sum = sum + part;
  }
  return sum;
}

bool proved_at_most(const Dim& a, const Dim& b) {
  if (a.value() && b.value()) return *a.value() <= *b.value();
  return nonnegative(b - a, kProofDepth);
}

bool proved_within(const Dim& index, const Dim& extent) {
  return proved_at_most(0, index) && proved_at_most(index + 1, extent);
}

Truth equal(const Dim& a, const Dim& b) {
  if (a.value() && b.value()) return a.value() == b.value() ? Truth::yes : Truth::no;
  if (mentions(a, Kind::blank) || mentions(b, Kind::blank)) return Truth::unknown;
  if (a == b) return Truth::yes;
  const bool differ = (a - b).value() || proved_at_most(a + 1, b) || proved_at_most(b + 1, a);
  return differ ? Truth::no : Truth::unknown;
}

Truth equal(const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return Truth::no;
  Truth result = Truth::yes;
  for (size_t i = 0; i < a.size(); ++i) {
    const Truth same = equal(a[i], b[i]);
    if (same == Truth::no) return same;
    if (same == Truth::unknown) result = same;
  }
  return result;
}

std::optional<Dim> exact_div(const Dim& dividend, const Dim& divisor) {
  const Division division = divide(dividend, divisor);
  if (divisor == 0 || division.remainder != 0) return std::nullopt;
  return division.quotient;
}

Dim floor_div(const Dim& dividend, const Dim& divisor) {
  if (divisor == 1) return dividend;
  if (proved_within(dividend, divisor)) return 0;
  const auto [quotient, remainder] = divide(dividend, divisor);
  if (remainder == 0 || proved_within(remainder, divisor)) return quotient;
  return quotient + Polynomial::make({Kind::floor_div, {}, {remainder, divisor}});
}

Dim min(const Dim& a, const Dim& b) {
  if (proved_at_most(a, b)) return a;
  return proved_at_most(b, a) ? b : commutative(Kind::min, a, b);
}

Dim max(const Dim& a, const Dim& b) {
  if (proved_at_most(b, a)) return a;
  return proved_at_most(a, b) ? b : commutative(Kind::max, a, b);
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  // A symbol that meets a number other than 1 is that number or 1.
  if (a.value() || absorbs(a, b)) return a;
  if (b.value() || absorbs(b, a)) return b;
  return commutative(Kind::broadcast, a, b);
}

Dim product(const Shape& shape, size_t first, size_t last) {
  Dim result = 1;
  for (size_t axis = first; axis < std::min(last, shape.size()); ++axis)
    result = result * shape[axis];
  return result;
}

Shape to_shape(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }

std::optional<Ints> to_ints(const Shape& shape) {
  Ints sizes;
  sizes.reserve(shape.size());
  for (const Dim& dim : shape) {
    if (!dim.value()) return std::nullopt;
    sizes.push_back(*dim.value());
  }
  return sizes;
}

}  // namespace graft
