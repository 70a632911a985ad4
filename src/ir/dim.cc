// Polynomial arithmetic in canonical form.
#include "graft/dim.h"

#include <algorithm>

#include "base/strings.h"
#include "graft/text.h"
#include "ir/symbolic.h"

namespace graft {
namespace {

// Arithmetic wraps, as it does at run time.
int64_t plus(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t times(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

template <class T>
int three_way(const T& a, const T& b) {
  if (a == b) return 0;
  return a < b ? -1 : 1;
}

template <class T, class Compare>
int compare_lists(const std::vector<T>& a, const std::vector<T>& b, Compare compare) {
  if (a.size() != b.size()) return three_way(a.size(), b.size());
  for (size_t i = 0; i < a.size(); ++i)
    if (const int order = compare(a[i], b[i])) return order;
  return 0;
}

int compare_factors(const Term& a, const Term& b) {
  return compare_lists(a.factors, b.factors, [](const SymbolPtr& x, const SymbolPtr& y) {
    return Polynomial::compare(*x, *y);
  });
}

std::string spelled(const Symbol& symbol) {
  using Kind = Symbol::Kind;
  const auto call = [&](std::string_view name) {
    return text("{}({}, {})", name, symbol.args[0], symbol.args[1]);
  };
  switch (symbol.kind) {
    case Kind::named:
    case Kind::index:
      return printable(symbol.name);
    case Kind::floor_div:
      return call("floordiv");
    case Kind::min:
      return call("min");
    case Kind::max:
      return call("max");
    case Kind::broadcast:
      return call("broadcast");
    default:
      return "?";
  }
}

}  // namespace

const std::vector<Term>& Polynomial::terms(const Dim& dim) {
  static const std::vector<Term> none;
  return dim.terms_ ? *dim.terms_ : none;
}

Dim Polynomial::make(int64_t offset, std::vector<Term> terms) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset = plus(offset, term.coefficient);
    } else if (!merged.empty() && compare_factors(merged.back(), term) == 0) {
      merged.back().coefficient = plus(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  Dim result(offset);
  if (!merged.empty()) result.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  return result;
}

Dim Polynomial::make(Symbol symbol) {
  return make(0, {{1, {std::make_shared<const Symbol>(std::move(symbol))}}});
}

int Polynomial::compare(const Symbol& a, const Symbol& b) {
  if (&a == &b) return 0;
  if (a.kind != b.kind) return three_way(a.kind, b.kind);
  if (const int order = a.name.compare(b.name)) return order;
  return compare_lists(a.args, b.args, [](const Dim& x, const Dim& y) { return compare(x, y); });
}

int Polynomial::compare(const Dim& a, const Dim& b) {
  if (a.offset_ != b.offset_) return three_way(a.offset_, b.offset_);
  if (a.terms_ == b.terms_) return 0;
  return compare_lists(terms(a), terms(b), [](const Term& x, const Term& y) {
    const int order = compare_factors(x, y);
    return order ? order : three_way(x.coefficient, y.coefficient);
  });
}

Dim Dim::named(std::string_view name) {
  return Polynomial::make({Symbol::Kind::named, std::string(name), {}});
}

Dim Dim::blank() { return Polynomial::make({Symbol::Kind::blank, {}, {}}); }

bool operator==(const Dim& a, const Dim& b) { return Polynomial::compare(a, b) == 0; }

Dim operator+(const Dim& a, const Dim& b) {
  if (!a.terms_ || !b.terms_) {
    Dim sum = a.terms_ ? a : b;
    sum.offset_ = plus(a.offset_, b.offset_);
    return sum;
  }
  std::vector<Term> terms = *a.terms_;
  terms.insert(terms.end(), b.terms_->begin(), b.terms_->end());
  return Polynomial::make(plus(a.offset_, b.offset_), std::move(terms));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (!a.terms_ && !b.terms_) return times(a.offset_, b.offset_);
  if (a.value() == 1) return b;
  if (b.value() == 1) return a;
  std::vector<Term> terms;
  for (const Term& y : Polynomial::terms(b))
    terms.push_back({times(a.offset_, y.coefficient), y.factors});
  for (const Term& x : Polynomial::terms(a)) {
    terms.push_back({times(x.coefficient, b.offset_), x.factors});
    for (const Term& y : Polynomial::terms(b)) {
      Term& term = terms.emplace_back(Term{times(x.coefficient, y.coefficient), {}});
      std::ranges::merge(
          x.factors, y.factors, std::back_inserter(term.factors),
          [](const SymbolPtr& p, const SymbolPtr& q) { return Polynomial::compare(*p, *q) < 0; });
    }
  }
  return Polynomial::make(times(a.offset_, b.offset_), std::move(terms));
}

std::string to_string(const Dim& dim) {
  std::string result;
  const auto append = [&](int64_t coefficient, std::vector<std::string> factors) {
    if (coefficient < 0) result += result.empty() ? "-" : " - ";
    if (coefficient > 0 && !result.empty()) result += " + ";
    const std::string digits = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    if (factors.empty() || digits != "1") factors.insert(factors.begin(), digits);
    result += join(factors, "*");
  };
  for (const Term& term : Polynomial::terms(dim)) {
    std::vector<std::string> factors;
    factors.reserve(term.factors.size());
    for (const SymbolPtr& factor : term.factors) factors.push_back(spelled(*factor));
    append(term.coefficient, std::move(factors));
  }
  if (result.empty() || Polynomial::offset(dim) != 0) append(Polynomial::offset(dim), {});
  return result;
}

std::string to_string(const Shape& shape) {
  std::vector<std::string> sizes;
  sizes.reserve(shape.size());
  for (const Dim& dim : shape) sizes.push_back(to_string(dim));
  return "[" + join(sizes, ",") + "]";
}

}  // namespace graft
