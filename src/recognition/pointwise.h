#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "recognition/elements.h"

namespace graft {

/// An integer or boolean in terms of sizes and index variables, or a real number.
using Scalar = std::variant<Dim, double>;

/// Works out one element of a tensor that is computed from sizes, ranges and constants.
/// A subclass can supply the elements of inputs, and settle comparisons that sizes leave open.
class Pointwise {
 public:
  explicit Pointwise(Analysis& analysis) : analysis_(analysis) {}
  virtual ~Pointwise() = default;

  std::optional<Scalar> evaluate(const Element& element);
  /// After a failure: the value that could not be interpreted.
  const Value* obstacle() const { return obstacle_; }

 protected:
  virtual std::optional<Dim> input_element(const Element& /*element*/) { return std::nullopt; }
  /// The sum of `element` and all that precede it on `axis`.
  virtual std::optional<Dim> running_sum(const Element& /*element*/, size_t /*axis*/) {
    return std::nullopt;
  }
  /// Whether `number >= 0`.
  virtual std::optional<bool> is_nonnegative(const Dim& number);

  /// Results are remembered under this key, which must change with what the hooks answer.
  void enter_world(std::string key) { memory_ = &memories_[std::move(key)]; }
  Analysis& analysis() const { return analysis_; }

 private:
  using Memory = std::unordered_multimap<const Value*, std::pair<Shape, Scalar>>;
  /// A constant along one axis or diagonal: each run of equal elements, by where it starts.
  using Runs = std::vector<std::pair<int64_t, double>>;

  std::optional<Scalar> compute(const Element& element);
  std::optional<Scalar> of_constant(const Element& element, const Tensor& tensor);
  std::optional<Scalar> of_gather(const Element& element);
  std::optional<Scalar> of_scatter(const Element& element);
  std::optional<Scalar> of_elementwise(const Element& element);
  std::optional<Scalar> converted(const Scalar& scalar, DType to);
  std::optional<Dim> integer(const std::optional<Element>& element);

  Analysis& analysis_;
  std::map<std::string, Memory> memories_;
  Memory* memory_ = &memories_[""];
  std::map<std::pair<const Value*, std::vector<size_t>>, std::optional<Runs>> tables_;
  const Value* obstacle_ = nullptr;
  int depth_ = 0;
};

}  // namespace graft
