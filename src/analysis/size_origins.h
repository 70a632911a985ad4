#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "analysis/analysis.h"
#include "ir/symbolic.h"

namespace graft {

/// Which input of the model a size can be read from. Exporters often give one name to sizes that
/// differ, such as the lengths of a query and of a document. So one input stands in for another
/// only where an operator needs the two to agree.
class SizeOrigins {
 public:
  struct Source {
    const Value* input;
    size_t axis;
    size_t rank;
  };

  explicit SizeOrigins(Analysis& analysis);
  static SizeOrigins& of(Analysis& analysis) {
    return analysis.cached([&] { return SizeOrigins(analysis); });
  }

  /// The input of lowest rank that has `size` as one of its axes. `holder` is a value that has
  /// the size in its shape or its contents. Null if there is none.
  const Source* source_of(const Dim& size, const Value* holder);

 private:
  /// A name that several axes of the inputs have, and one of those axes, both by number.
  using Origin = std::pair<size_t, size_t>;
  using Origins = std::vector<Origin>;
  struct Less {
    bool operator()(const Dim& a, const Dim& b) const { return Polynomial::compare(a, b) < 0; }
  };

  template <class Visit>
  void for_each_shared_name(const Dim& size, Visit visit) const;
  size_t leader_of(size_t axis);
  /// The sole group of axes that the name comes from, if there is just one.
  std::optional<size_t> group_of(const Value* value, size_t name);
  const Origins& origins_of(const Value* value);
  Origins unknown_origins(const Origins& known);
  void settle(const Node& node);
  void tie_operands(const Node& node);
  void tie(const Value* a, const Value* b, const Dim& size);

  Analysis& analysis_;
  std::map<Dim, std::vector<Source>, Less> sources_;
  std::map<std::string, size_t, std::less<>> shared_names_;
  /// A union-find forest of the axes that have to agree.
  std::vector<size_t> leaders_;
  std::vector<std::optional<Origins>> origins_;
};

}  // namespace graft
